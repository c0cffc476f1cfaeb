"""Comparing a compressed model with its source by a `Metric`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.bundle import Accuracy, Estimate
from edgekit.calibration.running import Values
from edgekit.export.metrics import Metric
from edgekit.export.trials import Trials
from edgekit.export.verdict import Verdict, drop_finding
from edgekit.tasks.classification import Z_95

_JACKKNIFE_GROUPS = 20


class MetricJudge:
    def __init__(self, trials: Trials, metric: Metric, max_drop: float) -> None:
        self._trials, self._metric, self._max_drop = trials, metric, max_drop
        self._expected = trials.of_source(metric.digest)
        self.why_unusable = metric.why_unusable(self._expected)
        count = len(self._expected)
        # Neighbours stay together, since frames of a video and steps of a sequence are not independent.
        groups = np.array_split(np.arange(count), min(count, _JACKKNIFE_GROUPS)) if count > 1 else []
        self._subsets = [list(range(count)), *(np.delete(np.arange(count), g).tolist() for g in groups)]
        self._source_scores = self._scores(self._expected)

    def judge(self, model: ir.Model, stage: str) -> Verdict:
        def digest(outputs: Values) -> Any:
            return None if any(np.isnan(a).any() for a in outputs.values()) else self._metric.digest(outputs)

        actual = self._trials.of(model, stage, digest)
        scores = [math.nan] if any(item is None for item in actual) else self._scores(actual)
        if not math.isfinite(scores[0]):
            return Verdict(None, math.inf, f"the outputs or the {self._metric.name} are NaN or infinite")
        drop, metric = _with_interval(np.subtract(self._source_scores, scores)), self._metric
        accuracy = Accuracy(
            samples=len(actual),
            sources=len(set(self._trials.data.sources)),
            metric=metric.name,
            labelled=metric.labelled,
            drop=drop,
            max_drop=self._max_drop,
            source_score=self._source_scores[0] if metric.labelled else None,
            bundle_score=scores[0] if metric.labelled else None,
        )
        return Verdict(accuracy, *drop_finding(metric.name, drop, metric.labelled, self._max_drop))

    def _scores(self, digests: Sequence[Any]) -> list[float]:
        return list(map(self._metric.scorer(self._expected, digests), self._subsets))


def _with_interval(drops: Array) -> Estimate:
    """By the jackknife: the first figure is of all the samples, and each other leaves one group out."""
    partial = drops[1:][np.isfinite(drops[1:])]
    reach = Z_95 * math.sqrt((len(partial) - 1) * partial.var()) if len(partial) else 0.0
    return Estimate(value=float(drops[0]), low=float(drops[0] - reach), high=float(drops[0] + reach))

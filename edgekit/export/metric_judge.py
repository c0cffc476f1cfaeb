"""Comparing a compressed model with its source by a `Metric`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from edgekit.bundle import Accuracy
from edgekit.calibration.running import Values
from edgekit.export.metrics import Metric
from edgekit.export.trials import Trials
from edgekit.export.verdict import Verdict, drop_finding
from edgekit.tasks.jackknife import subsets, with_interval


class MetricJudge:
    def __init__(self, trials: Trials, metric: Metric, max_drop: float) -> None:
        self._trials, self._metric, self._max_drop = trials, metric, max_drop
        self._expected = trials.of_source(metric.digest)
        self.why_unusable = metric.why_unusable(self._expected)
        self._subsets = subsets(len(self._expected))
        self._source_scores = self._scores(self._expected)

    def judge(self, model: ir.Model, stage: str) -> Verdict:
        def digest(outputs: Values) -> Any:
            return None if any(np.isnan(a).any() for a in outputs.values()) else self._metric.digest(outputs)

        actual = self._trials.of(model, stage, digest)
        scores = [math.nan] if any(item is None for item in actual) else self._scores(actual)
        if not math.isfinite(scores[0]):
            return Verdict(None, math.inf, f"the outputs or the {self._metric.name} are NaN or infinite")
        drop, metric = with_interval(np.subtract(self._source_scores, scores).tolist()), self._metric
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

"""Comparing a compressed model with its source by a `Metric`, or by its task's `Exam`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from edgekit.bundle import Accuracy
from edgekit.calibration.running import Values, in_parallel
from edgekit.errors import DataError
from edgekit.export.metrics import Metric
from edgekit.export.trials import Trials, trial_engine
from edgekit.export.verdict import Verdict, drop_finding
from edgekit.tasks.jackknife import subsets, with_interval
from edgekit.tasks.task import Exam, Run


class _Standard:
    """The source's scores, which every candidate is held to."""

    def __init__(
        self, metric: Metric | Exam, expected: Sequence[Any], sources: int, labelled: bool, max_drop: float
    ) -> None:
        self._metric, self._expected, self._sources = metric, expected, sources
        self._labelled, self._max_drop = labelled, max_drop
        self._subsets = subsets(len(expected))
        self.scores = self._scores(expected)

    def verdict(self, actual: Sequence[Any] | None) -> Verdict:
        """`actual` is None if an output was NaN."""
        name, labelled = self._metric.name, self._labelled
        scores = [math.nan] if actual is None else self._scores(actual)
        if not math.isfinite(scores[0]):
            return Verdict(None, math.inf, f"the outputs or the {name} are NaN or infinite")
        drop = with_interval(np.subtract(self.scores, scores).tolist())
        accuracy = Accuracy(
            samples=len(self._expected),
            sources=self._sources,
            metric=name,
            labelled=labelled,
            drop=drop,
            max_drop=self._max_drop,
            source_score=self.scores[0] if labelled else None,
            bundle_score=scores[0] if labelled else None,
        )
        return Verdict(accuracy, *drop_finding(name, drop, labelled, self._max_drop))

    def _scores(self, digests: Sequence[Any]) -> list[float]:
        return list(map(self._metric.scorer(self._expected, digests), self._subsets))


class MetricJudge:
    def __init__(self, trials: Trials, metric: Metric, max_drop: float) -> None:
        self._trials, self._metric = trials, metric
        expected = trials.of_source(metric.digest)
        self.why_unusable = metric.why_unusable(expected)
        self._standard = _Standard(metric, expected, len(set(trials.data.sources)), metric.labelled, max_drop)

    def judge(self, model: ir.Model, stage: str) -> Verdict:
        def digest(outputs: Values) -> Any:
            return None if _has_nan(outputs) else self._metric.digest(outputs)

        actual = self._trials.of(model, stage, digest)
        return self._standard.verdict(None if any(item is None for item in actual) else actual)


class ExamJudge:
    def __init__(self, trials: Trials, exam: Exam, max_drop: float) -> None:
        self._progress, self._exam = trials.progress, exam
        expected = self._attempts(trials.source.runner(), "Running the source model")
        if expected is None:
            raise DataError("the source model gives NaN on the held-out data; check its weights and the data")
        self._standard = _Standard(exam, expected, len(expected), True, max_drop)
        if not math.isfinite(self._standard.scores[0]):
            raise DataError(f"the source model's {exam.name} is NaN or infinite; give other held-out data")

    def judge(self, model: ir.Model, stage: str) -> Verdict:
        with trial_engine(model) as engine:
            return self._standard.verdict(self._attempts(engine.run, stage))

    def _attempts(self, run: Run, stage: str) -> list[Any] | None:
        def checked(inputs: Values) -> Values:
            if _has_nan(outputs := run(inputs)):
                raise FloatingPointError
            return outputs

        cases = range(len(self._exam))
        attempts = in_parallel(lambda case: self._exam.attempt(checked, case), cases)
        try:
            return list(self._progress.track(stage, attempts, len(cases)))
        except FloatingPointError:
            return None


def _has_nan(outputs: Values) -> bool:
    return any(np.isnan(array).any() for array in outputs.values())

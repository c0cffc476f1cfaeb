"""Comparing a compressed model with its source, by top-1 and by the relative error of each output."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.bundle import Accuracy, Difference, compare_runs
from edgekit.calibration.running import Values
from edgekit.export.drop import as_logits, estimate_drop, rival_disturbance
from edgekit.export.harm import Measure
from edgekit.export.trials import Trials
from edgekit.export.verdict import Verdict, drop_finding, share
from edgekit.tasks.classification import class_scores, paired_drop, top_k_hits

_WORST_HARM = 1e12
_MOST_WINS = 1 / 3


@dataclass(frozen=True)
class Budget:
    max_drop: float | None
    """None unless the first output is judged by top-1."""
    max_error: float
    is_guess: bool = False
    """Whether only its shape says that the first output is class scores."""


def harm_measure(has_classes: bool) -> Measure:
    """A smooth measure for ranking layers. Independent changes add up in it."""

    def measure(expected: Sequence[Values], actual: Sequence[Values]) -> float:
        harm = sum(found.error**2 for found in _differences(expected, actual, has_classes).values())
        if has_classes:
            source = as_logits(_scores(expected))
            harm += rival_disturbance(source, as_logits(_scores(actual))) / max(source.var(), 1e-30)
        return harm if harm < _WORST_HARM else _WORST_HARM

    return measure


def _differences(
    expected: Sequence[Values], actual: Sequence[Values], has_classes: bool
) -> dict[str, Difference]:
    """Of every output but the class scores."""
    names = list(expected[0])[has_classes:]
    return compare_runs([{name: run[name] for name in names} for run in expected], actual)


class Judge:
    def __init__(
        self, trials: Trials, budget: Budget, labels: Array | None, others: Sequence[Array] = ()
    ) -> None:
        """`others` are the source's scores for further files, which steady an estimate of top-1."""
        self._others = others
        self._trials = trials
        self._labels = labels
        self._budget = budget
        self._expected: list[Values] = trials.of_source(dict)
        self.doubts_classes = budget.is_guess and _has_usual_winner(_scores(self._expected))
        """Top-1 is blind to the errors of keypoints, of which one is always far the greatest."""

    def judge(self, model: ir.Model, stage: str) -> Verdict:
        return self._verdict(self._trials.of(model, stage, dict))

    def _verdict(self, actual: list[Values]) -> Verdict:
        max_drop, max_error = self._budget.max_drop, self._budget.max_error
        errors = _differences(self._expected, actual, max_drop is not None and not self.doubts_classes)
        findings = [
            (
                share(found.error, max_error) ** 2,
                f"output '{name}' is off by {found}, and --max-error is {max_error:g}",
            )
            for name, found in errors.items()
        ]
        if max_drop is not None and not np.isfinite(_scores(actual)).all():
            findings.append((math.inf, "the class scores are NaN or infinite"))
        if findings and max(findings)[0] == math.inf:
            return Verdict(None, *max(findings))

        accuracy = Accuracy(
            samples=len(self._trials.data),
            sources=len(set(self._trials.data.sources)),
            output_errors={name: found.error for name, found in errors.items()},
            max_error=max_error if errors else None,
        )
        if max_drop is not None:
            accuracy = self._with_top1(accuracy, _scores(self._expected), _scores(actual))
            assert accuracy.drop is not None
            findings.append(drop_finding("top-1", accuracy.drop, accuracy.labelled, max_drop))
        return Verdict(accuracy, *max(findings))

    def _with_top1(self, accuracy: Accuracy, source: Array, other: Array) -> Accuracy:
        fields: dict[str, object] = {
            "metric": "top-1",
            "max_drop": self._budget.max_drop,
            "agreement": 100 * float(np.mean(source.argmax(axis=1) == other.argmax(axis=1))),
        }
        if self._labels is None:
            fields["drop"] = estimate_drop(as_logits(np.vstack([source, *self._others])), as_logits(other))
        else:
            before, after = top_k_hits(source, self._labels), top_k_hits(other, self._labels)
            fields["labelled"], fields["drop"] = True, paired_drop(before, after)
            fields["source_score"] = 100 * float(before.mean())
            fields["bundle_score"] = 100 * float(after.mean())
        return accuracy.model_copy(update=fields)


def _has_usual_winner(scores: Array) -> bool:
    return bool(np.bincount(scores.argmax(axis=1)).max() > _MOST_WINS * len(scores))


def _scores(runs: Sequence[Values]) -> Array:
    return np.stack([class_scores(run) for run in runs])

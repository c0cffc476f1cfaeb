"""Comparing a compressed model with its source, on samples that the solver did not see."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.bundle import Accuracy, Estimate, compare_runs
from edgekit.bundle.plain import bundle_of
from edgekit.calibration.running import Slice, Values, in_parallel
from edgekit.data import Dataset
from edgekit.errors import DataError
from edgekit.export.drop import as_logits, estimate_drop, rival_disturbance
from edgekit.graph.nodes import names_of
from edgekit.progress import ProgressDisplay
from edgekit.runtime import open_engine
from edgekit.tasks.classification import Z_95, class_scores, paired_drop, top_k_hits

_WORST_HARM = 1e12
_MAX_OUTPUT_BYTES = 256 << 20


@dataclass(frozen=True)
class Budget:
    max_drop: float | None
    """None unless the first output is judged by top-1."""
    max_error: float


@dataclass(frozen=True)
class Verdict:
    accuracy: Accuracy | None
    load: float
    """The share of the budget that is used, on a scale that grows in step with the variance of the error."""
    summary: str
    """The figure that is nearest to its limit, or furthest past it."""

    @property
    def passes(self) -> bool:
        return self.load <= 1


class Judge:
    def __init__(
        self, source: ir.Model, data: Dataset, budget: Budget, labels: Array | None, progress: ProgressDisplay
    ) -> None:
        run = Slice(source, names_of(source.graph.inputs), names_of(source.graph.outputs))
        # Large outputs are compared on fewer samples, to bound the memory.
        sample_bytes = sum(array.nbytes for array in run(data[0].inputs).values())
        count = min(len(data), max(_MAX_OUTPUT_BYTES // max(sample_bytes, 1), 2))
        self._data = data.select(range(count))
        self._labels = None if labels is None else labels[:count]
        self._budget = budget
        self._progress = progress
        self._expected = self._outputs(run, "Running the source model")
        for origin, outputs in zip(self._data.sources, self._expected, strict=True):
            for name, array in outputs.items():
                if np.isnan(array).any():
                    raise DataError(
                        f"the source model gives NaN in '{name}' for {origin}; "
                        "check the sample's preprocessing and the model's weights"
                    )

    def judge(self, model: ir.Model, stage: str) -> Verdict:
        bundle = bundle_of(ir.serde.serialize_model(model))
        with open_engine(bundle, "onnxruntime", threads=1) as engine:
            return self._verdict(self._outputs(engine.run, stage))

    def harm(self, expected: Sequence[Values], actual: Sequence[Values]) -> float:
        """A smooth measure for ranking layers. Independent changes add up in it."""
        errors = self._errors(expected, actual)
        harm = sum(error**2 for error, _ in errors.values())
        if self._budget.max_drop is not None:
            source = as_logits(_scores(expected))
            harm += rival_disturbance(source, as_logits(_scores(actual))) / max(source.var(), 1e-30)
        return harm if harm < _WORST_HARM else _WORST_HARM

    def _outputs(self, run: Callable[[Values], Values], stage: str) -> list[Values]:
        results = in_parallel(lambda position: run(self._data[position].inputs), range(len(self._data)))
        return list(self._progress.track(stage, results, len(self._data)))

    def _errors(self, expected: Sequence[Values], actual: Sequence[Values]) -> dict[str, tuple[float, str]]:
        names = list(expected[0])[self._budget.max_drop is not None :]
        differences = compare_runs([{name: run[name] for name in names} for run in expected], actual)
        return {name: (found.error, str(found)) for name, found in differences.items()}

    def _verdict(self, actual: list[Values]) -> Verdict:
        max_drop, max_error = self._budget.max_drop, self._budget.max_error
        errors = self._errors(self._expected, actual)
        findings = [
            (
                _share(error, max_error) ** 2,
                f"output '{name}' is off by {text}, and --max-error is {max_error:g}",
            )
            for name, (error, text) in errors.items()
        ]
        if max_drop is not None and not np.isfinite(_scores(actual)).all():
            findings.append((math.inf, "the class scores are NaN or infinite"))
        if findings and max(findings)[0] == math.inf:
            return Verdict(None, *max(findings))

        accuracy = Accuracy(
            samples=len(self._data),
            sources=len(set(self._data.sources)),
            output_errors={name: error for name, (error, _) in errors.items()},
            max_error=max_error if errors else None,
        )
        if max_drop is not None:
            accuracy = self._with_top1(accuracy, _scores(self._expected), _scores(actual))
            assert accuracy.drop is not None
            findings.append(_drop_finding(accuracy.drop, accuracy.labelled, max_drop))
        return Verdict(accuracy, *max(findings))

    def _with_top1(self, accuracy: Accuracy, source: Array, other: Array) -> Accuracy:
        fields: dict[str, object] = {
            "metric": "top-1",
            "max_drop": self._budget.max_drop,
            "agreement": 100 * float(np.mean(source.argmax(axis=1) == other.argmax(axis=1))),
        }
        if self._labels is None:
            fields["drop"] = estimate_drop(as_logits(source), as_logits(other))
        else:
            before, after = top_k_hits(source, self._labels), top_k_hits(other, self._labels)
            fields["labelled"], fields["drop"] = True, paired_drop(before, after)
            fields["source_score"] = 100 * float(before.mean())
            fields["bundle_score"] = 100 * float(after.mean())
        return accuracy.model_copy(update=fields)


def _drop_finding(drop: Estimate, labelled: bool, max_drop: float) -> tuple[float, str]:
    if labelled:
        return _share(drop.value, max_drop), f"top-1 falls by {drop} points, and --max-drop is {max_drop:g}"
    # An estimate that only just fits would be over the budget half the time.
    cautious = drop.value + (drop.high - drop.value) / Z_95
    return _share(cautious, max_drop), (
        f"top-1 falls by an estimated {drop} points, {cautious:.2f} with one standard error added, "
        f"and --max-drop is {max_drop:g}"
    )


def _scores(runs: Sequence[Values]) -> Array:
    return np.stack([class_scores(run) for run in runs])


def _share(used: float, allowed: float) -> float:
    return max(used, 0) / max(allowed, 1e-12)

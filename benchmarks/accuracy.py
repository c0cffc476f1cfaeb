"""Each contender's outputs against the float model's, on the same samples."""

from collections.abc import Mapping

import numpy as np

from benchmarks.peers import Runner
from edgekit.arrays import Array
from edgekit.data import Dataset
from edgekit.progress import ProgressDisplay
from edgekit.tasks.classification import paired_drop, top_k_hits


def accuracies(runners: Mapping[str, Runner], data: Dataset) -> dict[str, str]:
    """The first runner is the float model. Top-1 if the data has labels, or else the outputs' error."""
    outputs: dict[str, list[list[Array]]] = {name: [] for name in runners}
    with ProgressDisplay() as progress:
        for sample in progress.track("Measuring accuracy", data, len(data)):
            for name, run in runners.items():
                outputs[name].append([np.array(output) for output in run(sample.inputs)])
    stacked = {
        name: [np.concatenate(part) for part in zip(*rows, strict=True)] for name, rows in outputs.items()
    }
    reference = next(iter(stacked.values()))
    if data.reader.labels is None or reference[0].ndim != 2:
        return {name: _errors(results, reference) for name, results in stacked.items()}
    labels = data.labels(reference[0].shape[1])
    return {name: _top1(results[0], reference[0], labels) for name, results in stacked.items()}


def _top1(scores: Array, reference: Array, labels: Array) -> str:
    hits = top_k_hits(scores, labels)
    if scores is reference:
        return f"top-1 {hits.mean():.1%} of {len(hits)}"
    drop = paired_drop(top_k_hits(reference, labels), hits)
    return f"top-1 {hits.mean():.1%}, loses {drop.value:.1f} ({drop.low:.1f} to {drop.high:.1f})"


def _errors(results: list[Array], reference: list[Array]) -> str:
    errors = (np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(results, reference, strict=True))
    return "relative error " + ", ".join(f"{error:.2g}" for error in errors)

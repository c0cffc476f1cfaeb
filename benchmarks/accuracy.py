"""Each contender's outputs against the float model's, on the same samples."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from benchmarks.peers import Runner
from edgekit.arrays import Array
from edgekit.data import Dataset
from edgekit.files import write_atomically
from edgekit.runtime import Engine
from edgekit.tasks.classification import paired_drop, top_k_hits


def as_runner(engine: Engine) -> Runner:
    return lambda feed: list(engine.run(feed).values())


def outputs_on(data: Dataset, run: Runner) -> list[Array]:
    rows = [[np.array(output) for output in run(sample.inputs)] for sample in data]
    return [np.concatenate(column) for column in zip(*rows, strict=True)]


def kept_outputs(path: Path, data: Dataset, run: Runner) -> list[Array]:
    """A peer's outputs do not change, so they are computed once."""
    if not path.exists():
        outputs = outputs_on(data, run)
        with write_atomically(path) as file:
            np.savez(file, *outputs)
    with np.load(path) as stored:
        return list(stored.values())


def accuracies(outputs: Mapping[str, list[Array]], data: Dataset) -> dict[str, str]:
    """The first outputs are the float model's. Top-1 if the data has labels, or else the outputs' error."""
    reference = next(iter(outputs.values()))
    if data.reader.labels is None or reference[0].ndim != 2:
        return {name: _errors(results, reference) for name, results in outputs.items()}
    labels = data.labels(reference[0].shape[1])
    return {name: _top1(results[0], reference[0], labels) for name, results in outputs.items()}


def _top1(scores: Array, reference: Array, labels: Array) -> str:
    hits = top_k_hits(scores, labels)
    if scores is reference:
        return f"top-1 {hits.mean():.1%} of {len(hits)}"
    drop = paired_drop(top_k_hits(reference, labels), hits)
    return f"top-1 {hits.mean():.1%}, loses {drop.value:.1f} ({drop.low:.1f} to {drop.high:.1f})"


def _errors(results: list[Array], reference: list[Array]) -> str:
    errors = (np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(results, reference, strict=True))
    return "relative error " + ", ".join(f"{error:.2g}" for error in errors)

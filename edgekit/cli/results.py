"""The outputs of `edgekit run`, gathered for a file or shortened for a reader."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from edgekit.arrays import Array
from edgekit.bundle.record import Record
from edgekit.cli.drawing import save_drawing
from edgekit.data import Sample, open_inputs, read_image
from edgekit.data.images import is_image_name
from edgekit.errors import DataError
from edgekit.progress import ProgressDisplay
from edgekit.runtime import Engine
from edgekit.tasks.box_formats import decode
from edgekit.tasks.classification import best_classes, is_classifier
from edgekit.tasks.detection import MIN_SCORE, in_frame
from edgekit.tasks.task import Result, options_of

CLASSES_SHOWN = 5
MOST_VALUES_SHOWN = 32

Classes: TypeAlias = list[tuple[int, str | None, float]]
Boxes: TypeAlias = list[tuple[int, str | None, float, list[float]]]


def plain_results(
    engine: Engine,
    inputs: Sequence[Path],
    options: Mapping[str, str],
    progress: ProgressDisplay,
    described: bool,
) -> Iterator[Result]:
    """For a model whose task has no results of its own. Unless `described`, they hold only arrays."""
    options_of(options, Record)
    datasets = open_inputs(inputs, engine.inputs, engine.manifest.preprocessing)
    for sample in progress.track("Running", chain(*datasets), sum(map(len, datasets))):
        outputs = _run_sample(engine, sample)
        if not described:
            yield Result(sample.source, outputs)
            continue
        boxes, classes = _boxes(engine, sample.source, outputs), _classes(engine, outputs)
        yield Result(sample.source, outputs, _text(outputs, boxes, classes), _fields(outputs, boxes, classes))


def drawn(results: Iterable[Result], folder: Path) -> Iterator[Result]:
    """The number keeps inputs of one name apart, and keeps a picture from replacing its own input."""
    for number, result in enumerate(results):
        save_drawing(folder / f"{number:04d}-{Path(result.source).stem}.png", result.draw)
        yield result


def _run_sample(engine: Engine, sample: Sample) -> dict[str, Array]:
    """Without the rows that only fill a fixed batch."""
    outputs = engine.run(sample.inputs)
    return {
        name: array[:1] if array.shape[:1] == (sample.copies,) else array for name, array in outputs.items()
    }


def joined(calls: Sequence[dict[str, Array]]) -> dict[str, Array]:
    """Along the first axis, in the order of the calls."""
    if len(calls) == 1:
        return calls[0]
    for name in calls[0]:
        if len({outputs[name].shape[1:] for outputs in calls}) > 1:
            raise DataError(
                f"output '{name}' changes its shape from call to call, so one array cannot hold it; "
                "run one input at a time"
            )
    return {name: np.concatenate([np.atleast_1d(outputs[name]) for outputs in calls]) for name in calls[0]}


def _fields(outputs: dict[str, Array], boxes: Boxes | None, classes: Classes) -> dict[str, Any]:
    fields: dict[str, Any] = {"outputs": {name: _array_fields(array) for name, array in outputs.items()}}
    if boxes is not None:
        fields["boxes"] = [
            {"index": index, "name": name, "score": score, "box": list(map(_finite, box))}
            for index, name, score, box in boxes
        ]
    if classes:
        fields["classes"] = [
            {"index": index, "name": name, "score": _finite(score)} for index, name, score in classes
        ]
    return fields


def _text(outputs: dict[str, Array], boxes: Boxes | None, classes: Classes) -> str:
    if boxes is not None:
        texts = (
            f"{name or f'class {index}'} ({score:.2f}) at {' '.join(f'{edge:.0f}' for edge in box)}"
            for index, name, score, box in boxes
        )
        return ", ".join(texts) or "nothing found"
    if classes:
        return ", ".join(f"{name or f'class {index}'} ({score:.3g})" for index, name, score in classes)
    return "; ".join(f"{name} {list(array.shape)} {_values_text(array)}" for name, array in outputs.items())


def _classes(engine: Engine, outputs: dict[str, Array]) -> Classes:
    """Empty unless the outputs are one sample's class scores."""
    if not is_classifier(engine) or len(next(iter(outputs.values()))) != 1:
        return []
    names = dict(enumerate(engine.manifest.class_names))
    return [(index, names.get(index), score) for index, score in best_classes(outputs, CLASSES_SHOWN)]


def _boxes(engine: Engine, source: str, outputs: dict[str, Array]) -> Boxes | None:
    """None unless the outputs are a detector's, for one sample. A picture gets them in its own pixels."""
    manifest, steps = engine.manifest, engine.manifest.preprocessing
    if manifest.box_format is None or steps is None or len(next(iter(outputs.values()))) != 1:
        return None
    found = decode(manifest.box_format, list(outputs.values()), steps, MIN_SCORE)
    is_picture = is_image_name(Path(source))
    boxes = in_frame(found.boxes, read_image(source).size, steps) if is_picture else found.boxes
    names = dict(enumerate(manifest.class_names))
    rows = zip(found.classes.tolist(), found.scores.tolist(), boxes.tolist(), strict=True)
    return [(index, names.get(index), score, box) for index, score, box in rows]


def _array_fields(array: Array) -> dict[str, Any]:
    fields = {"dtype": array.dtype.name, "shape": array.shape}
    if array.size <= MOST_VALUES_SHOWN:
        return fields | {"values": [_finite(value) for value in array.ravel().tolist()]}
    return fields | {name: _finite(value) for name, value in _statistics(array).items()}


def _values_text(array: Array) -> str:
    if array.size <= MOST_VALUES_SHOWN:
        values = array.ravel().tolist()
        return "= " + " ".join(f"{value:.4g}" if isinstance(value, float) else str(value) for value in values)
    return ", ".join(f"{name} {value:.4g}" for name, value in _statistics(array).items())


def _statistics(array: Array) -> dict[str, float]:
    return {"min": float(array.min()), "mean": float(array.mean(dtype=np.float64)), "max": float(array.max())}


def _finite(value: float) -> float | None:
    """JSON has no NaN and no infinity."""
    return value if np.isfinite(value) else None

"""Reading boxes from the outputs of each family of detectors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.arrays import Array, Shape
from edgekit.bundle.manifest import BoxFormat, Preprocessing
from edgekit.errors import ModelError
from edgekit.tasks.boxes import Detections, corners, suppress

MAX_OVERLAP = 0.5
MOST_BOXES = 300


@dataclass(frozen=True)
class _Format:
    outputs: str
    fits: Callable[[list[Shape]], bool]
    read: Callable[[list[Array]], Detections]
    """From one picture's outputs."""
    is_relative: bool
    """Whether coordinates are shares of the input's size, and not pixels."""
    has_duplicates: bool


def _likeliest(boxes: Array, scores: Array, first_class: int = 0) -> Detections:
    return Detections(boxes, scores.max(axis=1), scores.argmax(axis=1) + first_class)


def _yolo(outputs: list[Array]) -> Detections:
    rows = outputs[0].T
    return _likeliest(corners(rows[:, :4]), rows[:, 4:])


def _yolov5(outputs: list[Array]) -> Detections:
    rows = outputs[0]
    return _likeliest(corners(rows[:, :4]), rows[:, 4:5] * rows[:, 5:])


def _end_to_end(outputs: list[Array]) -> Detections:
    rows = outputs[0]
    return Detections(rows[:, :4], rows[:, 4], np.rint(rows[:, 5]).astype(int))


def _ssd(outputs: list[Array]) -> Detections:
    scores, boxes = _scores_and_boxes(outputs)
    return _likeliest(boxes, scores[:, 1:], first_class=1)


def _detr(outputs: list[Array]) -> Detections:
    logits, boxes = _scores_and_boxes(outputs)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return _likeliest(corners(boxes), odds[:, :-1] / odds.sum(axis=1, keepdims=True))


def _rtdetr(outputs: list[Array]) -> Detections:
    logits, boxes = _scores_and_boxes(outputs)
    return _likeliest(corners(boxes), (1 + np.tanh(logits / 2)) / 2)


def _scores_and_boxes(outputs: list[Array]) -> tuple[Array, Array]:
    """With four scores the shapes do not tell, and scores are taken to come first."""
    first, second = outputs[:2]
    return (first, second) if second.shape[1] == 4 else (second, first)


def _is_pair(shapes: list[Shape]) -> bool:
    return len(shapes) > 1 and shapes[0][0] == shapes[1][0] and 4 in (shapes[0][1], shapes[1][1])


_PAIR = "[batch, boxes, classes] and [batch, boxes, 4]"
_FORMATS: dict[BoxFormat, _Format] = {
    "yolo": _Format("[batch, 4 + classes, boxes]", lambda s: 4 < s[0][0] < s[0][1], _yolo, False, True),
    "yolov5": _Format("[batch, boxes, 5 + classes]", lambda s: 5 < s[0][1] < s[0][0], _yolov5, False, True),
    "end2end": _Format("[batch, boxes, 6]", lambda s: s[0][1] == 6, _end_to_end, False, False),
    "ssd": _Format(_PAIR, _is_pair, _ssd, is_relative=True, has_duplicates=True),
    "detr": _Format(_PAIR, _is_pair, _detr, is_relative=True, has_duplicates=False),
    "rtdetr": _Format(_PAIR, _is_pair, _rtdetr, is_relative=True, has_duplicates=False),
}


def check_outputs(box_format: BoxFormat, shapes: Sequence[Shape]) -> None:
    if box_format not in _FORMATS:
        raise ModelError(f"the detector is {box_format!r}, expected one of {', '.join(_FORMATS)}")
    layout = _FORMATS[box_format]
    read = shapes[: 2 if layout.fits is _is_pair else 1]
    if any(len(shape) != 3 for shape in read) or not layout.fits([shape[1:] for shape in read]):
        raise ModelError(
            f"a '{box_format}' detector gives {layout.outputs}, and this model gives "
            f"{[list(shape) for shape in shapes]}; choose another --detector"
        )


def decode(
    box_format: BoxFormat,
    outputs: Sequence[Array],
    steps: Preprocessing,
    min_score: float,
    max_overlap: float = MAX_OVERLAP,
) -> Detections:
    """Those of a call's first picture, the best first, in the pixels of the model's input."""
    layout = _FORMATS[box_format]
    found = layout.read([np.asarray(output[0], np.float32) for output in outputs])
    found = found.select((found.scores >= min_score) & np.isfinite(found.boxes).all(axis=1))
    found = suppress(found, max_overlap, MOST_BOXES) if layout.has_duplicates else found.best(MOST_BOXES)
    size = np.array([steps.width, steps.height] * 2 if layout.is_relative else 1, np.float32)
    return Detections(found.boxes * size, found.scores, found.classes)

"""Scoring a detector on labelled pictures."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgekit.bundle import Estimate, Preprocessing
from edgekit.data import Dataset, Sample, read_image
from edgekit.errors import DataError
from edgekit.runtime import Engine
from edgekit.tasks.average_precision import COCO_OVERLAPS, Matches, match, mean_average_precision
from edgekit.tasks.box_formats import decode
from edgekit.tasks.box_labels import TrueBoxes, read_box_labels
from edgekit.tasks.boxes import Detections
from edgekit.tasks.detection import in_frame
from edgekit.tasks.jackknife import subsets, with_interval

LEAST_RANKED_SCORE = 0.01


@dataclass(frozen=True)
class LabelledPicture:
    truth: TrueBoxes
    size: tuple[int, int]

    def match(self, found: Detections, steps: Preprocessing) -> Matches:
        """`found` is in the pixels of the model's input."""
        boxes, classes = self.truth.shares * np.tile(self.size, 2), self.truth.classes
        framed = replace(found, boxes=in_frame(found.boxes, self.size, steps))
        return match(
            framed, Detections(boxes, np.ones(len(classes)), classes), self.truth.is_crowd, COCO_OVERLAPS
        )


def labelled_pictures(data: Dataset, class_names: Sequence[str]) -> list[LabelledPicture] | None:
    pictures = [Path(source) for source in data.sources]
    labels = read_box_labels(Path(data.reader.name), pictures, class_names) if data.reader.has_views else None
    if labels is None:
        return None
    return [
        LabelledPicture(truth, read_image(path).size) for truth, path in zip(labels, pictures, strict=True)
    ]


def evaluate(engine: Engine, data: Dataset, samples: Iterable[Sample]) -> tuple[Estimate, Estimate]:
    """mAP50-95 and mAP50, in percent. `samples` goes through `data`, perhaps showing progress."""
    box_format, steps = engine.manifest.box_format, engine.manifest.preprocessing
    assert box_format is not None
    assert steps is not None
    pictures = labelled_pictures(data, engine.manifest.class_names)
    if pictures is None:
        raise DataError(f"{data.reader.name} has no boxes; give pictures with COCO's or YOLO's label files")
    if not any(len(picture.truth.classes) for picture in pictures):
        raise DataError(
            f"the labels of {data.reader.name} have no box of any class that the model knows; "
            "name their classes as the model does"
        )
    outputs = (list(engine.run(sample.inputs).values()) for sample in samples)
    matches = [
        picture.match(decode(box_format, output, steps, LEAST_RANKED_SCORE), steps)
        for picture, output in zip(pictures, outputs, strict=True)
    ]
    return _score(matches), _score([replace(one, outcomes=one.outcomes[:1]) for one in matches])


def _score(matches: Sequence[Matches]) -> Estimate:
    return with_interval(
        [mean_average_precision([matches[at] for at in part]) for part in subsets(len(matches))]
    )

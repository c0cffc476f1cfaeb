"""From a camera frame to boxes in that frame's own pixels."""

import numpy as np

from edgekit.arrays import Array
from edgekit.bundle import Preprocessing
from edgekit.data.preprocessing import ColorOrder, Picture, as_image, placement
from edgekit.errors import InputError, ModelError
from edgekit.tasks.box_formats import MAX_OVERLAP, decode
from edgekit.tasks.boxes import Detections
from edgekit.tasks.holder import EngineHolder, Model

MIN_SCORE = 0.25


class Detector(EngineHolder):
    """Any thread may call it."""

    def __init__(
        self,
        bundle: Model,
        *,
        min_score: float = MIN_SCORE,
        max_overlap: float = MAX_OVERLAP,
    ) -> None:
        if not (0 <= min_score <= 1 and 0 <= max_overlap <= 1):
            raise InputError(
                f"min_score and max_overlap go from 0 to 1, and are {min_score} and {max_overlap}"
            )
        with self._opening(bundle) as manifest:
            if manifest.box_format is None or manifest.preprocessing is None:
                raise ModelError(
                    f"{manifest.source} does not say how to read its boxes; export it with --detector"
                )
        self.class_names = manifest.class_names
        self._format, self._steps = manifest.box_format, manifest.preprocessing
        self._min_score, self._max_overlap = min_score, max_overlap

    def __call__(self, picture: Picture, *, order: ColorOrder = "bgr") -> Detections:
        """Takes what `Engine.preprocess` takes. The best box comes first."""
        image, (spec,) = as_image(picture, order), self.engine.inputs
        batch = self.engine.preprocess(image).repeat(spec.usual_shape[0], axis=0)
        outputs = list(self.engine.run({spec.name: batch}).values())
        found = decode(self._format, outputs, self._steps, self._min_score, self._max_overlap)
        return Detections(in_frame(found.boxes, image.size, self._steps), found.scores, found.classes)


def in_frame(boxes: Array, frame_size: tuple[int, int], steps: Preprocessing) -> Array:
    """From the input's pixels to those of a frame of this width and height."""
    size, corner = placement(frame_size, steps)
    limits = np.tile(frame_size, 2)
    return np.asarray(((boxes - np.tile(corner, 2)) * limits / np.tile(size, 2)).clip(0, limits), np.float32)

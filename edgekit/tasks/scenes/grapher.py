"""From a camera frame to (subject, predicate, object) triplets."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from edgekit.arrays import Array
from edgekit.data.preprocessing import ColorOrder, Picture, as_image
from edgekit.errors import InputError
from edgekit.tasks.holder import EngineHolder, Model
from edgekit.tasks.scenes.graph import SceneGraph
from edgekit.tasks.scenes.interface import Interface

TOP, MIN_SCORE = 20, 0.02


class SceneGrapher(EngineHolder):
    """Any thread may call it."""

    def __init__(self, bundle: Model, *, top: int = TOP, min_score: float = MIN_SCORE) -> None:
        if top < 1 or not 0 <= min_score <= 1:
            raise InputError(
                f"top is at least 1 and min_score from 0 to 1, and they are {top} and {min_score}"
            )
        with self._opening(bundle) as manifest:
            self._interface = Interface.of(manifest)
        self.vocabulary = self._interface.vocabulary
        self._top, self._min_score = top, min_score

    def __call__(
        self,
        picture: "Picture | None" = None,
        *,
        boxes: ArrayLike | None = None,
        labels: "Sequence[str | int] | Array | None" = None,
        order: ColorOrder = "bgr",
    ) -> SceneGraph:
        """Takes what `Engine.preprocess` takes. Your own `boxes`, in its pixels, replace the detector's."""
        mode = "SGDet" if boxes is None else "SGCls" if labels is None else "PredCls"
        if labels is not None and boxes is None:
            raise InputError("labels go with boxes; give both, or leave the labels out")
        if mode not in self._interface.modes:
            raise InputError(
                "this model finds its own boxes; give only the picture"
                if self._interface.steps
                else "this model was trained without pictures; give boxes and labels"
            )
        if picture is None and self._interface.steps:
            raise InputError("this model was trained on pictures; give one")
        corners = None if boxes is None else self._checked_boxes(boxes)
        indices = None if labels is None or corners is None else self._checked_labels(labels, len(corners))
        image = None if picture is None else as_image(picture, order)
        return self._interface.find(self.engine.run, image, corners, indices).best(self._top, self._min_score)

    def _checked_boxes(self, boxes: ArrayLike) -> Array:
        expected = "expected a [left, top, right, bottom] for each object, with a width and a height"
        try:
            corners = np.asarray(boxes, np.float32)
        except (TypeError, ValueError) as error:
            raise InputError(f"the boxes are not an array of numbers; {expected}") from error
        if corners.shape == (0,):
            return corners.reshape(0, 4)
        if corners.shape[1:] != (4,) or not (
            np.isfinite(corners).all() and (corners[:, 2:] > corners[:, :2]).all()
        ):
            raise InputError(f"the boxes, of the shape {list(corners.shape)}, are wrong; {expected}")
        if len(corners) > self._interface.slots:
            raise InputError(
                f"there are {len(corners)} boxes and the model takes {self._interface.slots}; "
                "give the best ones, or train with a larger --objects"
            )
        return corners

    def _checked_labels(self, labels: "Sequence[str | int] | Array", count: int) -> Array:
        names = self.vocabulary.objects
        known = {key: index for index, name in enumerate(names) for key in (index, name)}
        if len(labels) != count:
            raise InputError(f"there are {count} boxes and {len(labels)} labels; give one for each")
        if strange := [label for label in labels if label not in known]:
            raise InputError(
                f"the model has no object {strange[0]!r}; give a name or index from its vocabulary"
            )
        return np.array([known[label] for label in labels], np.int32)

"""From a camera frame of any size to a count and a density map."""

import math

from edgekit.bundle import Manifest, Preprocessing, TensorSpec
from edgekit.bundle.record import Record
from edgekit.data import image_input
from edgekit.data.preprocessing import ColorOrder, Picture, as_image
from edgekit.errors import InputError, ModelError
from edgekit.tasks.crowd.density import Crowd
from edgekit.tasks.crowd.tiling import find_crowd
from edgekit.tasks.holder import EngineHolder, Model
from edgekit.tasks.task import settings_of

TASK = "crowd"


class CrowdCounter(EngineHolder):
    """Any thread may call it, and it can be a step of a camera loop."""

    def __init__(self, bundle: Model, *, least_scale: float = 0.0) -> None:
        """A frame is resized to fit the model's input. One that would shrink below `least_scale` is tiled."""
        if not 0 <= least_scale < math.inf:
            raise InputError(f"least_scale is {least_scale}, expected 0 or more; 1 never shrinks a frame")
        with self._opening(bundle) as manifest:
            self._spec, self._steps = crowd_input(manifest)
        self._least_scale = least_scale

    def __call__(self, picture: Picture, *, order: ColorOrder = "bgr") -> Crowd:
        """Takes what `Engine.preprocess` takes."""
        image = as_image(picture, order)
        return find_crowd(self.engine.run, image, self._spec, self._steps, self._least_scale)


def crowd_input(manifest: Manifest) -> tuple[TensorSpec, Preprocessing]:
    """Raises unless the model counts crowds."""
    settings_of(manifest, TASK, Record)
    spec, steps = image_input(manifest.inputs, manifest.preprocessing)
    if steps.fit == "crop":
        raise ModelError("a crop would leave people out of the count; export the model without --fit")
    return spec, steps

"""How a scene graph model is called. Training, the export gate, `eval` and `SceneGrapher` all use this."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
from PIL import Image

from edgekit.arrays import Array
from edgekit.bundle import Manifest, Preprocessing
from edgekit.data import preprocess, read_image
from edgekit.errors import ModelError
from edgekit.tasks.scenes.annotations import Scene, Vocabulary
from edgekit.tasks.scenes.decoding import OUTPUTS, decode
from edgekit.tasks.scenes.framing import Framing
from edgekit.tasks.scenes.graph import SceneGraph
from edgekit.tasks.task import Run, settings_of

TASK = "scenes"
UNKNOWN = -1
Mode: TypeAlias = Literal["PredCls", "SGCls", "SGDet"]


@dataclass(frozen=True)
class Interface:
    vocabulary: Vocabulary
    steps: Preprocessing | None
    """None for a model that was trained without pictures."""
    slots: int
    """How many objects the model takes or detects."""
    inputs: tuple[str, ...]

    @classmethod
    def of(cls, manifest: Manifest) -> "Interface":
        vocabulary = settings_of(manifest, TASK, Vocabulary)
        inputs = {spec.name: spec.usual_shape for spec in manifest.inputs}
        widths = {spec.name: spec.usual_shape[-1:] for spec in manifest.outputs}
        expected = [(4,), (len(vocabulary.objects),), (len(vocabulary.predicates),)]
        takes_pictures = manifest.preprocessing is not None
        if list(map(widths.get, OUTPUTS)) != expected or ("image" in inputs) != takes_pictures:
            raise ModelError(
                f"the inputs and outputs of {manifest.source} do not fit its scene graph settings; "
                "make it again with `edgekit train`"
            )
        return cls(vocabulary, manifest.preprocessing, inputs.get("boxes", (0, 0))[1], tuple(inputs))

    @property
    def modes(self) -> tuple[Mode, ...]:
        """From the most given to the least."""
        if self.steps is None:
            return ("PredCls",)
        return ("PredCls", "SGCls", "SGDet") if "labels" in self.inputs else ("SGDet",)

    def feed(
        self, image: Image.Image | None, boxes: Array | None, labels: Array | None
    ) -> tuple[dict[str, Array], Framing]:
        """Without boxes the model detects its own. Those past the last slot are left out."""
        boxes = np.zeros((0, 4)) if boxes is None else boxes
        arrays: dict[str, Array] = {
            "boxes": np.zeros((1, self.slots, 4), np.float32),
            "labels": np.full((1, self.slots), UNKNOWN, np.int32),
        }
        if image is None or self.steps is None:
            framing = Framing.of_boxes(boxes)
        else:
            framing = Framing.of_picture(image.size, self.steps)
            arrays["image"] = preprocess(image, self.steps)
        arrays["boxes"][0, : len(boxes)] = framing.shares(boxes[: self.slots])
        if labels is not None:
            arrays["labels"][0, : len(labels)] = labels[: self.slots]
        return {name: arrays[name] for name in self.inputs}, framing

    def find(
        self, run: Run, image: Image.Image | None, boxes: Array | None, labels: Array | None
    ) -> SceneGraph:
        if boxes is not None and not len(boxes):  # To the model, no boxes would mean "detect".
            empty = [np.zeros((1, 0, 4)), np.zeros((1, 0, 1)), np.zeros((1, 0, 0, 1))]
            return decode(dict(zip(OUTPUTS, empty, strict=True)), self.vocabulary)
        inputs, framing = self.feed(image, boxes, labels)
        graph = decode(run(inputs), self.vocabulary)
        pixels = framing.pixels(graph.objects.boxes)
        if image is not None:
            pixels = pixels.clip(0, np.tile(np.array(image.size, np.float32), 2))
        return replace(graph, objects=replace(graph.objects, boxes=pixels))

    def given(self, scene: Scene, mode: Mode) -> tuple[Image.Image | None, Array | None, Array | None]:
        """What `find` is told of a labelled scene."""
        image = read_image(scene.picture) if self.steps and scene.picture else None
        return image, None if mode == "SGDet" else scene.boxes, scene.labels if mode == "PredCls" else None

"""What the heads train on: the frozen detector's features, and slots filled in each of the three modes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from edgekit.arrays import Array
from edgekit.models.scenes.detector import detect
from edgekit.models.scenes.detector_training import jittered, mirrored
from edgekit.models.scenes.geometry import overlap
from edgekit.models.scenes.head import IGNORED, Truth
from edgekit.models.scenes.network import SceneNetwork
from edgekit.models.scenes.pyramid import Pyramid
from edgekit.tasks.scenes.annotations import Scene
from edgekit.tasks.scenes.interface import UNKNOWN
from edgekit.tasks.scenes.recall import LEAST_OVERLAP
from edgekit.training.loop import has_bfloat16

_CACHE_BYTES = 3 << 29
_SORTED_BATCHES = 4
_JITTER = 0.04


def mirrored_predicates(names: Sequence[str]) -> Array | None:
    """What each predicate becomes in a mirror. None if "left" or "right" has no counterpart."""
    other = {"left": "right", "right": "left"}
    swapped = [re.sub("left|right", lambda side: other[side[0]], name.lower()) for name in names]
    known = [name.lower() for name in names]
    return np.array([known.index(name) for name in swapped]) if set(swapped) <= set(known) else None


@dataclass(frozen=True)
class View:
    """A scene as the detector saw it."""

    boxes: Tensor
    """The true ones, in shares."""
    pyramid: Pyramid | None = None
    detected: tuple[Tensor, Tensor] | None = None


class Views:
    """Remembers the first 1.5 GiB. A larger data set runs the detector on the rest at each use."""

    def __init__(self, network: SceneNetwork, device: torch.device) -> None:
        self._network, self._device, self._room = network, device, _CACHE_BYTES
        self._kept: dict[tuple[Scene, bool], View] = {}

    def __call__(self, scene: Scene, is_mirrored: bool = False) -> View:
        view = self._kept.get((scene, is_mirrored)) or self._look(scene, is_mirrored)
        if self._room > 0 and (scene, is_mirrored) not in self._kept:
            self._kept[scene, is_mirrored] = view
            self._room -= view.pyramid.table.nbytes if view.pyramid else 0
        return view

    @torch.no_grad()
    def _look(self, scene: Scene, is_mirrored: bool) -> View:
        detector, interface = self._network.detector, self._network.interface
        inputs, framing = interface.feed(*interface.given(scene, "SGCls"))
        boxes = torch.from_numpy(framing.shares(scene.boxes))
        if is_mirrored:
            boxes = mirrored(boxes, 1 if detector else float(boxes[:, 2].max()))
        if detector is None:
            return View(boxes)
        image = torch.from_numpy(inputs["image"]).to(self._device)
        image = (image.flip(3) if is_mirrored else image).contiguous(memory_format=torch.channels_last)
        with torch.autocast(self._device.type, torch.bfloat16, has_bfloat16(self._device)):
            pyramid, proposals = detector(image)
        found, scores = detect(proposals, interface.slots)
        return View(
            boxes, replace(pyramid, table=pyramid.table.bfloat16().cpu()), (found.cpu(), scores.cpu())
        )


class Batches:
    def __init__(self, network: SceneNetwork, scenes: Sequence[Scene], views: Views, batch_size: int) -> None:
        self._network, self._views, self._batch_size = network, views, batch_size
        self._scenes = [scene for scene in scenes if len(scene.relations)]
        self._mirror = mirrored_predicates(network.interface.vocabulary.predicates)
        pyramid = views(self._scenes[0]).pyramid
        self._shapes = pyramid and pyramid.shapes

    def __call__(self, random: np.random.Generator) -> list[Tensor]:
        """Scenes of like size go together, since the work grows with the square of the padded count."""
        drawn = random.integers(len(self._scenes), size=_SORTED_BATCHES * self._batch_size)
        scenes = sorted((self._scenes[index] for index in drawn), key=lambda scene: len(scene.labels))
        start = self._batch_size * random.integers(_SORTED_BATCHES)
        columns = zip(
            *(self._sample(s, random) for s in scenes[start : start + self._batch_size]), strict=True
        )
        paddings = 0, 0, UNKNOWN, 0, IGNORED, 0, IGNORED, 0
        return [_padded(column, value) for column, value in zip(columns, paddings, strict=False)]

    def loss(self, boxes: Tensor, scores: Tensor, labels: Tensor, *rest: Tensor) -> Tensor:
        """Of a batch that this made."""
        pyramid = Pyramid(rest[4], self._shapes) if self._shapes else None
        return self._network.head.loss(
            self._network.objects(pyramid, boxes, scores, labels), Truth(*rest[:4])
        )

    def _sample(self, scene: Scene, random: np.random.Generator) -> list[Tensor]:
        interface, relations = self._network.interface, random.permutation(scene.relations)
        is_mirrored = self._mirror is not None and random.random() < 0.5
        if self._mirror is not None and is_mirrored:
            relations[:, 1] = self._mirror[relations[:, 1]]
        view, labels = self._views(scene, is_mirrored), torch.from_numpy(scene.labels)
        predicates = np.zeros((len(labels),) * 2, np.int64)
        predicates[relations[:, 0], relations[:, 2]] = relations[:, 1] + 1  # Of several for a pair, any one.

        mode = interface.modes[random.integers(len(interface.modes))]
        if mode == "SGDet":
            assert view.detected is not None
            boxes, scores = (
                part[0, : max(int(view.detected[1].count_nonzero()), 2)] for part in view.detected
            )
            overlaps, matches = overlap(boxes.unsqueeze(1), view.boxes).max(1)
            matches = matches.masked_fill(overlaps < LEAST_OVERLAP, IGNORED)
        else:
            matches = torch.from_numpy(random.permutation(len(labels))[: interface.slots])
            boxes, scores = view.boxes[matches], torch.ones(len(matches))
        given = labels[matches] if mode == "PredCls" else torch.full_like(matches, UNKNOWN)
        sample = [
            jittered(boxes, _JITTER),
            scores,
            given,
            view.boxes,
            labels,
            torch.from_numpy(predicates),
            matches,
        ]
        return sample if view.pyramid is None else [*sample, view.pyramid.table[0]]


def _padded(parts: Sequence[Tensor], value: int) -> Tensor:
    shape = [max(sizes) for sizes in zip(*(part.shape for part in parts), strict=True)]
    batch = parts[0].new_empty(len(parts), *shape)
    for row, part in zip(batch, parts, strict=True):
        if row.shape != part.shape:
            row.fill_(value)
        row[tuple(map(slice, part.shape))] = part
    return batch

"""The first stage of training: the detector, on crops round the labelled objects."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from edgekit.arrays import Array
from edgekit.bundle import Preprocessing
from edgekit.data import preprocess, read_image
from edgekit.models.scenes.detector import Detector, boxes_at, cell_centres, detect
from edgekit.models.scenes.geometry import areas, centres, generalised_overlap, sides, take
from edgekit.models.scenes.layers import wide_weights
from edgekit.tasks.average_precision import COCO_OVERLAPS, match, mean_average_precision
from edgekit.tasks.boxes import Detections
from edgekit.tasks.scenes.annotations import Scene
from edgekit.tasks.scenes.framing import Framing
from edgekit.training import Task

_SPREAD = 0.1
"""The deviation of the bump round a centre, as a share of the box's side."""
_BOX_WEIGHT = 3.0
_CELLS_PER_BOX = 9
_REMEMBERED_PICTURES = 600


def jittered(boxes: Tensor, amount: float) -> Tensor:
    return boxes + amount * sides(boxes).tile(2) * torch.randn_like(boxes).clamp(-2, 2)


def detector_loss(detector: Detector, images: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
    """CenterNet's focal loss, GIoU near each centre, and the classes. Padding has the label -1."""
    pyramid, proposals = detector(images.contiguous(memory_format=torch.channels_last))
    is_there, cell = labels >= 0, 1 / boxes.new_tensor(proposals.shape[:1:-1])
    count = is_there.sum().clamp(min=1)
    spreads = (_SPREAD * sides(boxes)).maximum(cell / 2)
    distances = (
        ((cell_centres(proposals) - centres(boxes).unsqueeze(2)) / spreads.unsqueeze(2)).square().sum(-1)
    )
    bumps = ((distances.amin(2, keepdim=True) - distances) / 2).clamp(min=-30).exp() * is_there.unsqueeze(-1)

    heat, logits = bumps.amax(1), proposals[:, 0].flatten(1)
    missed = (-logits).sigmoid().square() * nn.functional.softplus(-logits)
    false = (1 - heat) ** 4 * logits.sigmoid().square() * nn.functional.softplus(logits)
    centre_loss = torch.where(heat == 1, missed, false).sum()

    weights, cells = bumps.topk(_CELLS_PER_BOX)
    weights = weights * (weights >= take(heat.unsqueeze(-1), cells).squeeze(-1))
    misfits = 1 - generalised_overlap(boxes_at(proposals, cells), boxes.unsqueeze(2))
    box_loss = ((weights * misfits).sum(-1) / weights.sum(-1).clamp(min=1)).sum()

    classes = detector.classify(pyramid, jittered(boxes, 0.08)).flatten(0, 1)
    class_loss = nn.functional.cross_entropy(
        classes, labels.flatten(), ignore_index=-1, reduction="sum", label_smoothing=0.02
    )
    return (centre_loss + _BOX_WEIGHT * box_loss + class_loss) / count


class Crops:
    """Batches of zoomed, mirrored and relit squares. Most are near an object, since most pixels are not."""

    def __init__(self, scenes: Sequence[Scene], steps: Preprocessing, side: int, batch_size: int) -> None:
        self._scenes, self._steps, self._side, self._batch_size = scenes, steps, side, batch_size
        self._crop_steps = steps.model_copy(update={"height": side, "width": side})
        self._read = lru_cache(_REMEMBERED_PICTURES)(self._fitted)

    def __call__(self, random: np.random.Generator) -> list[Tensor]:
        drawn = random.integers(len(self._scenes), size=self._batch_size)
        images, boxes, labels = zip(*(self._crop(int(index), random) for index in drawn), strict=True)
        pad = nn.utils.rnn.pad_sequence
        return [torch.cat(images), pad(list(boxes), True), pad(list(labels), True, -1)]

    def _fitted(self, index: int) -> tuple[Image.Image, Array]:
        """The picture and its boxes at the scale at which the model will meet them."""
        scene = self._scenes[index]
        assert scene.picture is not None
        image = read_image(scene.picture)
        zoom = Framing.of_picture(image.size, self._steps).scale[:2] * (self._steps.width, self._steps.height)
        width, height = (zoom * image.size).round().astype(int).tolist()
        return image.resize((width, height), Image.Resampling.BILINEAR), scene.boxes * np.tile(zoom, 2)

    def _crop(self, index: int, random: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
        (image, boxes), side = self._read(index), self._side
        extent = side * np.exp(random.uniform(-0.45, 0.4) + random.uniform(-0.1, 0.1, 2))
        middle = random.uniform(0, image.size)
        if len(boxes) and random.random() < 0.75:
            middle = random.choice(boxes).reshape(2, 2).mean(0) + extent * random.uniform(-0.4, 0.4, 2)
        room = image.size - extent
        corner = (middle - extent / 2).clip(np.minimum(room, 0) - 4, np.maximum(room, 0) + 4)
        window, fill = (*corner, *(corner + extent)), (self._steps.letterbox_fill,) * 3
        crop = image.transform(
            (side, side), Image.Transform.EXTENT, window, Image.Resampling.BILINEAR, fillcolor=fill
        )
        gain, gamma = np.exp(random.uniform(-0.3, 0.3, 2))
        tones = (255 * gain * np.linspace(0, 1, 256) ** gamma).clip(0, 255).round().astype(int)
        pixels = torch.from_numpy(preprocess(crop.point(tones.tolist() * 3), self._crop_steps))

        # An empty box goes first, so that a crop without objects still has a row.
        whole = torch.tensor(
            np.vstack([np.zeros(4), (boxes - np.tile(corner, 2)) / np.tile(extent, 2)])
        ).float()
        labels, shown = torch.tensor([-1, *self._scenes[index].labels]), whole.clamp(0, 1)
        if random.random() < 0.5:
            pixels, shown = pixels.flip(3), mirrored(shown)
        is_kept = areas(shown) >= 0.3 * areas(whole)
        return pixels, shown[is_kept], labels[is_kept]


def mirrored(boxes: Tensor, width: float = 1) -> Tensor:
    left, top, right, bottom = boxes.unbind(-1)
    return torch.stack([width - right, top, width - left, bottom], -1)


@torch.no_grad()
def detector_map50(detector: Detector, scenes: Sequence[Scene], steps: Preprocessing, slots: int) -> float:
    matches, device = [], detector.proposals.weight.device
    for scene in scenes:
        assert scene.picture is not None
        image = read_image(scene.picture)
        pyramid, proposals = detector(torch.from_numpy(preprocess(image, steps)).to(device))
        boxes, scores = detect(proposals, slots)
        sureness, labels = detector.classify(pyramid, boxes).softmax(-1).max(-1)
        found = Detections(*(part[scores > 0].cpu().numpy() for part in (boxes, scores * sureness, labels)))
        shares, count = Framing.of_picture(image.size, steps).shares(scene.boxes), len(scene.labels)
        truth = Detections(shares, np.ones(count), scene.labels)
        matches.append(match(found, truth, np.zeros(count, bool), COCO_OVERLAPS[:1]))
    return mean_average_precision(matches)


def detector_task(
    detector: Detector, crops: Crops, held_out: Sequence[Scene], steps: Preprocessing, slots: int, data: str
) -> Task:
    """`data` is a digest of the scenes."""
    return Task(
        detector.to(memory_format=torch.channels_last),
        crops,
        lambda *batch: detector_loss(detector, *batch),
        lambda: detector_map50(detector, held_out, steps, slots),
        sparse_weights=wide_weights(detector),
        settings={"data": data, "detector": str(detector.size), "input": f"{steps.height}x{steps.width}"},
    )

"""The detector under every model: a timm backbone, a feature pyramid, proposals and a box classifier."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from edgekit.errors import ModelError
from edgekit.export.frontends.timm_models import create_timm
from edgekit.models.scenes.geometry import grid, overlap, take
from edgekit.models.scenes.layers import perceptron
from edgekit.models.scenes.pyramid import Pyramid

STRIDE = 4
_CANDIDATES_PER_SLOT = 2
_MAX_OVERLAP = 0.6
_MIN_SCORE = 0.1
_USUAL_REACH = 12
"""In pixels, from a cell to its box's edge when the network says 0."""


@dataclass(frozen=True)
class DetectorSize:
    backbone: str
    levels: int
    channels: int
    cells: int
    """Along each side of a box."""
    width: int


def _convolution(inputs: int, outputs: int, size: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class Detector(nn.Module):
    def __init__(self, size: DetectorSize, classes: int, pretrained: bool) -> None:
        super().__init__()
        self.size = size
        indices = tuple(range(1, size.levels + 1))
        self.backbone = create_timm(
            size.backbone, pretrained=pretrained, features_only=True, out_indices=indices
        )
        stages: Any = self.backbone.feature_info
        if stages.reduction() != [STRIDE << level for level in range(size.levels)]:
            raise ModelError(
                f"timm:{size.backbone} has features at the strides {stages.reduction()}, and the detector "
                "needs 4, 8, 16 and so on; choose a ResNet, MobileNet or EfficientNet"
            )
        self.laterals = nn.ModuleList(nn.Conv2d(count, size.channels, 1) for count in stages.channels())
        self.blends = nn.ModuleList(_convolution(size.channels, size.channels, 3) for _ in indices)
        self.proposer = _convolution(size.channels, size.channels, 3)
        self.proposals = nn.Conv2d(size.channels, 5, 1)
        self.classifier = perceptron(size.cells**2 * size.channels, size.width, size.width, classes)
        nn.init.normal_(self.proposals.weight, std=0.01)
        self.proposals.bias = nn.Parameter(torch.tensor([math.log(0.01), 0, 0, 0, 0]))

    def forward(self, image: Tensor) -> tuple[Pyramid, Tensor]:
        """Also gives, at each cell of the finest level, the logit of a centre and four log distances."""
        levels: list[Tensor] = []
        stages = zip(self.backbone(image), self.laterals, self.blends, strict=True)
        for features, lateral, blend in reversed(list(stages)):
            merged = lateral(features)
            if levels:
                merged = merged + nn.functional.interpolate(levels[0], scale_factor=2.0)
            levels.insert(0, blend(merged))
        return Pyramid.of(levels), self.proposals(self.proposer(levels[0])).float()

    def classify(self, pyramid: Pyramid, boxes: Tensor) -> Tensor:
        logits: Tensor = self.classifier(pyramid.pool(boxes, self.size.cells).flatten(-2))
        return logits.float()


def cell_centres(proposals: Tensor) -> Tensor:
    """[cells, 2], in shares."""
    ys, xs = ((torch.arange(count, device=proposals.device) + 0.5) / count for count in proposals.shape[2:])
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1).flatten(0, 1)


def boxes_at(proposals: Tensor, cells: Tensor) -> Tensor:
    """The boxes that the cells at [batch, count] propose."""
    height, width = (STRIDE * count for count in proposals.shape[2:])
    reaches = take(proposals.flatten(2).transpose(1, 2), cells)[..., 1:].clamp(max=6).exp()
    signed = proposals.new_tensor([-1 / width, -1 / height, 1 / width, 1 / height]) * _USUAL_REACH
    return nn.functional.embedding(cells, cell_centres(proposals).repeat(1, 2)) + reaches * signed


def detect(proposals: Tensor, slots: int) -> tuple[Tensor, Tensor]:
    """Boxes and their scores, the best first. An empty slot scores 0. Every shape is static."""
    logits = proposals[:, :1]
    is_peak = logits >= nn.functional.max_pool2d(logits, 3, 1, 1)
    scores, cells = (logits.sigmoid() * is_peak).flatten(1).topk(_CANDIDATES_PER_SLOT * slots)
    boxes = boxes_at(proposals, cells).clamp(0, 1)
    is_earlier = scores.new_ones(scores.shape[1], scores.shape[1]).triu(1)
    is_kept = ((overlap(*grid(boxes)) * is_earlier).amax(1) <= _MAX_OVERLAP) & (scores >= _MIN_SCORE)
    scores, best = (scores * is_kept).topk(slots)
    return take(boxes, best), scores

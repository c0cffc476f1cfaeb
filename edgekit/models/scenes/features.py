"""Features of objects and of pairs, which the three relation heads share."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from edgekit.models.scenes.geometry import PAIR_FEATURES, grid, pair_features, sides, union
from edgekit.models.scenes.head import Objects
from edgekit.models.scenes.layers import perceptron

_MASK_PATCH = 4
_DROPOUT = 0.2


@dataclass(frozen=True)
class FeatureSize:
    width: int
    cells: int
    """Along each side of an object."""
    union_cells: int
    spatial: int = 64


class BoxFeatures(nn.Module):
    """Each object's region, through two layers."""

    def __init__(self, size: FeatureSize, channels: int) -> None:
        super().__init__()
        self.cells, self.dropout = size.cells, nn.Dropout(_DROPOUT)
        self.layers = perceptron(size.cells**2 * channels, size.width, size.width, last=True)

    def forward(self, objects: Objects) -> Tensor:
        assert objects.pyramid is not None
        features: Tensor = self.layers(
            self.dropout(objects.pyramid.pool(objects.boxes, self.cells).flatten(-2))
        )
        return features


class UnionFeatures(nn.Module):
    """The region round both objects, plus a code of where each lies in it, through two layers."""

    def __init__(self, size: FeatureSize, channels: int, masks: bool = True) -> None:
        super().__init__()
        self.cells = size.union_cells
        self.masks = perceptron(2 * _MASK_PATCH**2, channels // 2, channels) if masks else None
        self.layers = perceptron(self.cells**2 * channels, size.width, size.width, last=True)

    def forward(self, objects: Objects) -> Tensor:
        """[batch, subject, object, width]"""
        ends = grid(objects.boxes)
        both, parts = union(*ends), []
        if objects.pyramid is not None:
            parts.append(objects.pyramid.pool(both, self.cells).flatten(-2))
        if self.masks is not None:
            patches = torch.cat([box_masks(end, both, self.cells) for end in ends], -1)
            parts.append(self.masks(patches.flatten(1, 3)).view(*both.shape[:3], -1))
        features: Tensor = self.layers(sum(parts[1:], parts[0]).flatten(1, 2))
        return features.view(*both.shape[:3], -1)


def box_masks(boxes: Tensor, frames: Tensor, cells: int) -> Tensor:
    """The share of each pixel of a frame that a box covers, as [..., cells * cells, pixels of a cell]."""
    count = cells * _MASK_PATCH
    start, end = (count * (corner - frames[..., :2]) / sides(frames) for corner in boxes.chunk(2, -1))
    edges = torch.arange(count, dtype=boxes.dtype, device=boxes.device)
    covered = (end.unsqueeze(-1) - edges).clamp(0, 1) - (start.unsqueeze(-1) - edges).clamp(0, 1)
    cell = torch.arange(cells**2, device=boxes.device)
    pixel = torch.arange(_MASK_PATCH**2, device=boxes.device)
    columns = (cell % cells * _MASK_PATCH).unsqueeze(1) + pixel % _MASK_PATCH
    rows = (cell // cells * _MASK_PATCH).unsqueeze(1) + pixel // _MASK_PATCH
    across, down = covered.unbind(-2)
    masks = across.index_select(-1, columns.flatten()) * down.index_select(-1, rows.flatten())
    return torch.unflatten(masks, -1, columns.shape)


class SpatialFeatures(nn.Module):
    def __init__(self, size: FeatureSize) -> None:
        super().__init__()
        self.layers = perceptron(PAIR_FEATURES, size.spatial, size.spatial, activation=leaky, last=True)

    def forward(self, objects: Objects) -> Tensor:
        features: Tensor = self.layers(pair_features(*grid(objects.boxes)))
        return features


def leaky() -> nn.Module:
    return nn.LeakyReLU(0.1)


class PairLinear(nn.Module):
    """A linear layer on [subject, object], with each half worked out once for each object."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.subject, self.object = nn.Linear(inputs, outputs), nn.Linear(inputs, outputs, bias=False)

    def forward(self, subjects: Tensor, objects: Tensor) -> Tensor:
        pairs: Tensor = self.subject(subjects).unsqueeze(2) + self.object(objects).unsqueeze(1)
        return pairs

"""One stage of Structured Sparse R-CNN."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from edgekit.models.scenes.detector import STRIDE
from edgekit.models.scenes.geometry import PAIR_FEATURES, around, centres, pair_features, sides, union
from edgekit.models.scenes.layers import Attention
from edgekit.models.scenes.pyramid import Pyramid
from edgekit.models.scenes.relation_head import Setting

_PIXELS_PER_POSITION = 16
_DEPTHWISE_OUTPUTS = 8
_MOST_LOG_GROWTH = 4.0


@dataclass(frozen=True)
class SparseSize:
    queries: int
    object_queries: int
    """Of the Siamese detector, unless they are seeded."""
    stages: int
    object_width: int
    width: int
    """Of relations, and of the hidden layers of the heads."""
    heads: int
    hidden: int
    cells: int
    dynamic: int
    """The channels between the two dynamic products."""
    position: int
    """Sinusoids for each coordinate."""
    seeded: bool = False
    """Whether queries start from pairs of the detector's boxes, and not from learned ones."""
    pair_geometry: bool = False
    """Whether relations also read RelDN's spatial features."""


def _normed(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.ReLU()]


def _bottleneck(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(*_normed(inputs, hidden), nn.Linear(hidden, outputs))


def _classifier(inputs: int, hidden: int, classes: int) -> nn.Sequential:
    layers = _bottleneck(inputs, hidden, classes)
    nn.init.constant_(layers.get_parameter("3.bias"), math.log(0.01 / 0.99))
    return layers


def moved(boxes: Tensor, deltas: Tensor) -> Tensor:
    """By R-CNN's deltas, with those of the centre halved."""
    shift, growth = deltas.float().chunk(2, -1)
    return around(
        centres(boxes) + sides(boxes) * shift / 2, sides(boxes) * growth.clamp(max=_MOST_LOG_GROWTH).exp()
    )


class DynamicConvolution(nn.Module):
    """Each query makes two 1x1 convolutions for its own region."""

    def __init__(self, width: int, channels: int, dynamic: int, cells: int) -> None:
        super().__init__()
        self.kernels = _bottleneck(width, width // 4, 2 * channels * dynamic)
        self.norms = nn.ModuleList(nn.LayerNorm(count) for count in (dynamic, channels, width))
        self.depthwise = nn.Parameter(torch.randn(channels, cells, _DEPTHWISE_OUTPUTS) / math.sqrt(cells))
        self.out = nn.Sequential(nn.SiLU(), *_normed(channels * _DEPTHWISE_OUTPUTS, width))

    def forward(self, queries: Tensor, regions: Tensor) -> Tensor:
        """`regions` is [batch, queries, cells, channels]."""
        regions = regions.flatten(0, 1)
        for kernel, norm in zip(self.kernels(queries).flatten(0, 1).chunk(2, -1), self.norms, strict=False):
            regions = norm(regions @ kernel.unflatten(-1, (regions.shape[-1], -1))).relu()
        pooled = (regions.permute(2, 0, 1) @ self.depthwise).transpose(0, 1).reshape(*queries.shape[:2], -1)
        result: Tensor = self.norms[2](queries + self.out(pooled))
        return result


class _Block(nn.Module):
    """Attention, a dynamic convolution and a feed-forward layer, which objects and relations both have."""

    def __init__(self, size: SparseSize, width: int, channels: int, cells: int) -> None:
        super().__init__()
        self.attention = Attention(width, size.heads)
        self.convolution = DynamicConvolution(width, channels, size.dynamic, cells)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, size.hidden), nn.ReLU(), nn.Linear(size.hidden, width)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def look(self, keyed: Tensor, values: Tensor, regions: Tensor, bias: Tensor) -> Tensor:
        seen: Tensor = self.convolution(self.norms[0](keyed + self.attention(keyed, values, bias)), regions)
        return seen

    def digest(self, vectors: Tensor) -> Tensor:
        result: Tensor = self.norms[1](vectors + self.feed_forward(vectors))
        return result


@dataclass(frozen=True)
class Entities:
    """Object queries. Of triplet queries, every subject comes first and then every object."""

    vectors: Tensor
    boxes: Tensor


class Stage(nn.Module):
    def __init__(self, size: SparseSize, setting: Setting) -> None:
        super().__init__()
        wide, width, positions = size.object_width, size.width, 8 * size.position
        self.size, predicates = size, setting.predicates - 1
        self.pair_fusion = _bottleneck(2 * wide, wide // 2, 2 * wide)
        self.pair_places = nn.Linear(positions, 2 * wide)
        self.objects = _Block(size, wide, setting.channels, size.cells**2)
        self.classes = _classifier(wide, width, setting.classes)
        last = nn.Linear(width, 4)
        for parameter in last.parameters():
            nn.init.zeros_(parameter)
        self.deltas = nn.Sequential(
            *_normed(wide, width), *_normed(width, width), *_normed(width, width), last
        )

        self.relations = _Block(size, width, setting.channels, 3 * size.cells**2)
        self.places = _bottleneck(positions + PAIR_FEATURES * size.pair_geometry, width, width)
        self.ends = nn.ModuleList(_bottleneck(wide, width, width) for _ in range(2))
        self.fused = nn.LayerNorm(width)
        self.predicates = _classifier(width, width, predicates)
        self.end_codes = nn.ModuleList(
            nn.Sequential(nn.Linear(wide, width), nn.LayerNorm(width)) for _ in range(2)
        )
        self.end_predicates = nn.Linear(width, predicates, bias=False)

    def detect(
        self, pyramid: Pyramid, entities: Entities, bias: Tensor, keyed: Tensor | None = None
    ) -> tuple[Entities, Tensor]:
        """The refined objects and their class logits. The Siamese detector is this alone."""
        vectors, boxes = entities.vectors, entities.boxes
        regions = pyramid.pool(boxes, self.size.cells)
        vectors = self.objects.digest(
            self.objects.look(vectors if keyed is None else keyed, vectors, regions, bias)
        )
        return Entities(vectors, moved(boxes, self.deltas(vectors))), self.classes(vectors).float()

    def forward(
        self, pyramid: Pyramid, entities: Entities, relations: Tensor, bias: Tensor
    ) -> tuple[Entities, Tensor, Tensor, Tensor]:
        """The entities and their class logits; the relations and their predicate logits."""
        pairs = torch.cat(entities.vectors.chunk(2, 1), -1)
        pairs = pairs + self.pair_fusion(pairs)
        pairs = pairs + self.pair_places(self._positions(pyramid, entities.boxes.detach()))
        entities, classes = self.detect(pyramid, entities, bias.tile(2), torch.cat(pairs.chunk(2, -1), 1))

        ends, boxes = entities.vectors.detach().chunk(2, 1), entities.boxes.detach()
        subjects, targets = boxes.chunk(2, 1)
        regions = pyramid.pool(torch.stack([subjects, targets, union(subjects, targets)], 2), self.size.cells)
        relations = self.relations.look(relations, relations, regions.flatten(2, 3), bias)
        places = self._positions(pyramid, boxes)
        if self.size.pair_geometry:
            places = torch.cat([places, pair_features(subjects, targets)], -1)
        relations = relations + self.places(places) + self.ends[0](ends[0]) + self.ends[1](ends[1])
        relations = self.relations.digest(self.fused(relations))
        first, second = (code(end) for code, end in zip(self.end_codes, ends, strict=True))
        agreement = ((first + second).relu() - (first - second) * (first - second)).relu()
        predicates = self.predicates(relations) + self.end_predicates(agreement)
        return entities, classes, relations, predicates.float()

    def _positions(self, pyramid: Pyramid, boxes: Tensor) -> Tensor:
        """[batch, queries, 8 * position]: sinusoids of the subject's and the object's corners."""
        (height, width), count = pyramid.shapes[0], self.size.position // 2
        places = boxes * boxes.new_tensor([width, height] * 2) * (STRIDE / _PIXELS_PER_POSITION)
        rates = boxes.new_tensor([100 ** (-step / count) for step in range(count)])
        angles = (torch.cat(places.chunk(2, 1), -1).unsqueeze(-1) * rates).flatten(2)
        return torch.cat([angles.sin(), angles.cos()], -1)

"""HL-Net (Lin et al., 2022): message passing that does not assume that neighbours are alike."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from edgekit.models.scenes.features import (
    BoxFeatures,
    FeatureSize,
    PairLinear,
    SpatialFeatures,
    UnionFeatures,
)
from edgekit.models.scenes.geometry import BOX_FEATURES, box_features, grid, overlap
from edgekit.models.scenes.head import IGNORED, Objects
from edgekit.models.scenes.layers import MASKED, perceptron
from edgekit.models.scenes.prior import PairTable, frequency_prior
from edgekit.models.scenes.relation_head import Logits, RelationHead, Setting, classified

_TAU, _BETA = 0.5, -0.5
_SIGNED_OVERLAP = 0.5
_OBJECT_SIGN_WEIGHT = 0.5


@dataclass(frozen=True)
class HlNetSize:
    features: FeatureSize
    width: int
    layers: int
    """Relations propagate for one step fewer."""
    embedding: int
    geometry: int


def high_pass_filter(layers: int) -> Tensor:
    """The first weights of the input and of each layer's result."""
    weights = (-_TAU) ** torch.arange(layers + 1)
    return weights / weights.abs().sum()


def propagate(
    first: Tensor, attentions: list[Tensor], signs: tuple[Tensor, Tensor], is_pair: Tensor
) -> Tensor:
    """Relationship feature propagation, on logits of [batch, subject, object, predicate].

    A pair's neighbours share its subject or its object, and are weighed by the attention between the ends
    that differ. `signs` is [batch, shared end, own end, neighbour's end], for a shared subject and object.
    """
    mask = is_pair.unsqueeze(-1)
    logits = first = first * mask
    for attention in attentions:
        same_subject = (attention.unsqueeze(1) * signs[0]) @ logits
        same_object = (attention.unsqueeze(1) * signs[1]) @ logits.transpose(1, 2)
        neighbours = (same_subject + same_object.transpose(1, 2)) / 2
        logits = (_BETA * (logits + neighbours) + (1 - _BETA) * first) * mask
    return logits


class _Layer(nn.Module):
    """One layer of the adaptive reweighting transformer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.subject, self.object = nn.Linear(width, width), nn.Linear(width, width)
        self.weight = nn.Parameter(torch.randn(width) / math.sqrt(width))
        self.message = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU())
        self.feed_forward = nn.Sequential(nn.LayerNorm(width), *perceptron(width, 2 * width, width))

    def forward(self, nodes: Tensor, edges: Tensor, signs: Tensor, is_pair: Tensor) -> tuple[Tensor, Tensor]:
        keys = edges * self.object(nodes).unsqueeze(1)
        logits = (keys @ (self.subject(nodes) * self.weight).unsqueeze(-1)).squeeze(-1)
        attention = torch.where(is_pair, logits.float(), MASKED).softmax(-1) * is_pair
        nodes = nodes + (signs * attention) @ self.message(nodes)
        return (nodes + self.feed_forward(nodes)).relu(), attention


class _Signs(nn.Module):
    """Heterophily-aware message passing: logits of whether two objects, or two relations, are of a kind."""

    def __init__(self, size: HlNetSize, inputs: int) -> None:
        super().__init__()
        visual, width = size.features.width, size.width
        self.ends, self.union = PairLinear(inputs, width), nn.Linear(visual, width, bias=False)
        self.alike = nn.Linear(width, 1)
        self.shared = nn.Linear(inputs, width)
        self.own = nn.Linear(visual, width)
        self.other = nn.Linear(visual, width)

    def forward(self, nodes: Tensor, unions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        objects = self.alike((self.ends(nodes, nodes) + self.union(unions)).relu()).squeeze(-1)
        shared, own, other = self.shared(nodes).unsqueeze(2), self.own(unions), self.other(unions)
        same_subject = (shared * own) @ other.mT
        same_object = (shared * own.transpose(1, 2)) @ other.permute(0, 2, 3, 1)
        return (objects + objects.mT) / 2, same_subject, same_object


class HlNet(RelationHead):
    code: Tensor

    def __init__(self, size: HlNetSize, setting: Setting) -> None:
        super().__init__()
        visual, width, looks = size.features.width, size.width, size.features.width * setting.has_pictures
        self.visual = BoxFeatures(size.features, setting.channels) if setting.has_pictures else None
        self.unions = UnionFeatures(size.features, setting.channels)
        self.spatial = SpatialFeatures(size.features)
        self.embedding = nn.Linear(setting.classes, size.embedding, bias=False)
        nn.init.normal_(self.embedding.weight, std=0.4)
        self.geometry = perceptron(BOX_FEATURES, size.geometry, last=True)
        self.nodes = nn.Linear(looks + size.embedding + size.geometry, width)
        self.edges = nn.Linear(visual, width)
        self.signs = None if "signs" in setting.without else _Signs(size, width)
        self.layers = nn.ModuleList(_Layer(width) for _ in range(size.layers))
        self.filter = None if "filter" in setting.without else nn.Parameter(high_pass_filter(size.layers))
        self.norm, self.classes = nn.LayerNorm(width), nn.Linear(width, setting.classes)

        angles = torch.arange(1, setting.classes + 1).outer(torch.linspace(-math.pi, math.pi, size.embedding))
        self.register_buffer("code", angles.sin() + angles.cos(), persistent=False)
        self.described = nn.Linear(looks + size.embedding + size.geometry + width, visual)
        self.subject, self.object = nn.Linear(visual, visual), nn.Linear(visual, visual)
        self.predicates, self.gate = (
            nn.Linear(visual + size.features.spatial, setting.predicates) for _ in range(2)
        )
        self.prior = PairTable(frequency_prior(setting.counts), trainable=True)
        self.steps = 0 if "propagation" in setting.without else size.layers - 1

    def logits(self, objects: Objects) -> Logits:
        is_pair, unions = objects.is_pair, self.unions(objects)
        parts = [
            self.geometry(box_features(objects.boxes)),
            *([] if self.visual is None else [self.visual(objects)]),
        ]
        states = [self.nodes(torch.cat([*parts, self.embedding(objects.chances)], -1))]
        is_close, edges, attentions = _is_close(objects), self.edges(unions), []
        alike = () if self.signs is None else self.signs(states[0], unions)
        gates = is_close, is_close.unsqueeze(1), is_close.unsqueeze(1)
        signs = [torch.where(gate, logits.tanh(), 1) for gate, logits in zip(gates, alike, strict=False)]
        signs = signs or [edges.new_ones(())] * 3
        for layer in self.layers:
            state, attention = layer(states[-1], edges, signs[0], is_pair)
            states.append(state)
            attentions.append(attention)
        refined = self.norm(
            states[-1] if self.filter is None else (torch.stack(states, -1) * self.filter).sum(-1)
        )
        classes, labels = classified(objects, self.classes(refined))

        described = self.described(
            torch.cat([*parts, nn.functional.embedding(labels, self.code), refined], -1)
        )
        joint = self.subject(described).unsqueeze(2) * self.object(described).unsqueeze(1) * unions
        relations = torch.cat([joint, self.spatial(objects)], -1)
        predicates = propagate(
            self.predicates(relations), attentions[: self.steps], (signs[1], signs[2]), is_pair
        )
        return Logits(classes, predicates + self.gate(relations).sigmoid() * self.prior(labels), alike)

    def predicate_loss(self, objects: Objects, logits: Logits, labels: Tensor, targets: Tensor) -> Tensor:
        loss = super().predicate_loss(objects, logits, labels, targets)
        if not logits.signs:
            return loss
        is_close = _is_close(objects)
        loss = loss + _OBJECT_SIGN_WEIGHT * sign_loss(logits.signs[0], labels, is_close)
        relations = torch.stack(logits.signs[1:], 1), torch.stack([targets, targets.mT], 1)
        return loss + sign_loss(*relations, is_close[:, None, None])


def _is_close(objects: Objects) -> Tensor:
    """Only messages between objects that overlap this much get a sign."""
    return (overlap(*grid(objects.boxes)) >= _SIGNED_OVERLAP) & objects.is_pair


def sign_loss(logits: Tensor, labels: Tensor, is_close: Tensor) -> Tensor:
    """`logits[..., a, b]` should say whether `labels[..., a]` and `labels[..., b]` are the same."""
    first, second = labels.unsqueeze(-1), labels.unsqueeze(-2)
    counted = is_close & (first != IGNORED) & (second != IGNORED)
    # The sign is tanh(t), and (tanh(t) + 1) / 2 is sigmoid(2t).
    losses = nn.functional.softplus(2 * torch.where(first == second, -logits, logits).float())
    return (losses * counted).sum() / counted.sum().clamp(min=1)

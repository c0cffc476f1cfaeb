"""RTPB (Chen et al., 2022): the Dual-Transformer, trained against a resistance bias."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

import torch
from torch import Tensor, nn

from edgekit.models.scenes.features import BoxFeatures, FeatureSize, PairLinear, UnionFeatures
from edgekit.models.scenes.geometry import BOX_FEATURES, box_features
from edgekit.models.scenes.head import Objects
from edgekit.models.scenes.layers import Attention, key_bias, perceptron
from edgekit.models.scenes.prior import EPSILON, PairTable, frequency_prior
from edgekit.models.scenes.relation_head import Logits, RelationHead, Setting, classified, cross_entropy

Bias: TypeAlias = Literal["cb", "vb", "pb", "eb", "none"]

_BACKGROUND_SHARE = 0.02
_DROPOUT = 0.1


@dataclass(frozen=True)
class EncoderSize:
    layers: int
    width: int
    heads: int
    head_width: int
    hidden: int


@dataclass(frozen=True)
class RtpbSize:
    features: FeatureSize
    embedding: int
    geometry: int
    objects: EncoderSize
    relations: EncoderSize


def resistance_bias(counts: Tensor, kind: Bias) -> Tensor:
    """By class pair, like `counts`. Training subtracts it from the logits, so rare predicates must rise."""
    if kind == "none":
        return torch.zeros_like(counts)
    seen = counts[..., 1:]
    weights = {
        "cb": seen.sum((0, 1)),
        "vb": (seen > 0).sum((0, 1)),
        "pb": seen,
        "eb": (seen.sum(1, keepdim=True) * seen.sum(0, keepdim=True)).sqrt(),
    }[kind].expand_as(seen)
    bias = -(weights / weights.sum(-1, keepdim=True).clamp(min=1) + EPSILON).log()
    if kind in ("pb", "eb"):
        bias = bias.masked_fill(weights == 0, 0)
    return nn.functional.pad(bias, (1, 0), value=-math.log(_BACKGROUND_SHARE))


def shared_objects(slots: int, device: torch.device) -> Tensor:
    """[pair, pair]: how many objects two pairs have in common, and 1 for a pair with itself."""
    ends = torch.eye(slots, device=device)
    members = (ends.unsqueeze(1) + ends).flatten(0, 1).clamp(max=1)
    return torch.where(torch.eye(slots**2, device=device) > 0, 1, members @ members.T)


class _Layer(nn.Module):
    def __init__(self, size: EncoderSize) -> None:
        super().__init__()
        self.attention = Attention(size.width, size.heads, size.heads * size.head_width)
        self.feed_forward = perceptron(size.width, size.hidden, size.width)
        self.dropout = nn.Dropout(_DROPOUT)
        self.norms = nn.ModuleList(nn.LayerNorm(size.width) for _ in range(2))

    def forward(self, tokens: Tensor, bias: Tensor) -> Tensor:
        tokens = self.norms[0](tokens + self.dropout(self.attention(tokens, tokens, bias)))
        result: Tensor = self.norms[1](tokens + self.dropout(self.feed_forward(tokens)))
        return result


class _Encoder(nn.Module):
    def __init__(self, inputs: int, size: EncoderSize) -> None:
        super().__init__()
        self.entry = nn.Linear(inputs, size.width)
        self.layers = nn.ModuleList(_Layer(size) for _ in range(size.layers))

    def forward(self, parts: list[Tensor], bias: Tensor) -> Tensor:
        tokens: Tensor = self.entry(torch.cat(parts, -1))
        for layer in self.layers:
            tokens = layer(tokens, bias)
        return tokens


class DualTransformer(RelationHead):
    def __init__(self, size: RtpbSize, setting: Setting, bias: Bias) -> None:
        super().__init__()
        visual, width = size.features.width, size.objects.width
        self.visual = BoxFeatures(size.features, setting.channels) if setting.has_pictures else None
        self.unions = UnionFeatures(size.features, setting.channels)
        self.embedding = nn.Linear(setting.classes, size.embedding, bias=False)
        nn.init.normal_(self.embedding.weight, std=0.4)
        self.geometry = perceptron(BOX_FEATURES, 32, size.geometry, last=True)
        self.objects = _Encoder(visual * setting.has_pictures + size.embedding + size.geometry, size.objects)
        self.classes = nn.Linear(width, setting.classes)
        self.halves, self.pairs = nn.Linear(width, 2 * width), PairLinear(width, visual)
        self.relations = _Encoder(2 * visual, size.relations)
        self.gate = nn.Linear(size.relations.width, visual)
        self.direct, self.gated = (nn.Linear(n, setting.predicates) for n in (size.relations.width, visual))
        self.prior = PairTable(frequency_prior(setting.counts), trainable=True)
        self.resistance = PairTable(resistance_bias(setting.counts, bias))

    def logits(self, objects: Objects) -> Logits:
        parts = [self.embedding(objects.chances), self.geometry(box_features(objects.boxes))]
        parts += [] if self.visual is None else [self.visual(objects)]
        tokens = self.objects(parts, key_bias(objects.is_there))
        classes, labels = classified(objects, self.classes(tokens))

        slots, unions = tokens.shape[1], self.unions(objects).flatten(1, 2)
        pairs = self.pairs(*self.halves(tokens).chunk(2, -1)).flatten(1, 2)
        bias = shared_objects(slots, tokens.device) + key_bias(objects.is_pair.flatten(1))
        relations = self.relations([pairs, unions], bias)
        predicates = self.direct(relations) + self.gated(self.gate(relations) * unions)
        return Logits(classes, predicates.unflatten(1, (slots, slots)) + self.prior(labels))

    def predicate_loss(self, objects: Objects, logits: Logits, labels: Tensor, targets: Tensor) -> Tensor:
        known = torch.where(labels >= 0, labels, logits.classes.argmax(-1))
        return cross_entropy(logits.predicates - self.resistance(known), targets)

"""The base of the heads that score every ordered pair of the given objects."""

from abc import abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from edgekit.models.scenes.geometry import grid
from edgekit.models.scenes.head import IGNORED, Head, Objects, Truth
from edgekit.models.scenes.prior import EPSILON


@dataclass(frozen=True)
class Setting:
    """What a head knows of its data and its detector."""

    counts: Tensor
    """As `count_triplets` gives them."""
    channels: int
    has_pictures: bool
    without: frozenset[str] = frozenset()

    @property
    def classes(self) -> int:
        return len(self.counts)

    @property
    def predicates(self) -> int:
        """With the background."""
        return self.counts.shape[2]


@dataclass(frozen=True)
class Logits:
    classes: Tensor
    predicates: Tensor
    """[batch, subject, object, 1 + predicates]"""
    signs: tuple[Tensor, ...] = ()
    """HL-Net's."""


class RelationHead(Head):
    @abstractmethod
    def logits(self, objects: Objects) -> Logits: ...

    def predicate_loss(self, objects: Objects, logits: Logits, labels: Tensor, targets: Tensor) -> Tensor:
        """`labels` is for each slot and `targets` for each pair of them."""
        return cross_entropy(logits.predicates, targets)

    def forward(self, objects: Objects) -> tuple[Tensor, Tensor, Tensor]:
        logits = self.logits(objects)
        chances = torch.where(objects.is_known.unsqueeze(-1), objects.chances, logits.classes.softmax(-1))
        predicates = logits.predicates.log_softmax(-1)[..., 1:] * objects.is_pair.unsqueeze(-1)
        return objects.boxes, chances * objects.scores.unsqueeze(-1), predicates

    def loss(self, objects: Objects, truth: Truth) -> Tensor:
        logits, (labels, targets) = self.logits(objects), slot_targets(objects, truth)
        class_loss = cross_entropy(logits.classes, labels.masked_fill(objects.is_known, IGNORED))
        return class_loss + self.predicate_loss(objects, logits, labels, targets)


def slot_targets(objects: Objects, truth: Truth) -> tuple[Tensor, Tensor]:
    """A false detection has no class to learn, and is related to nothing."""
    is_true, matches = (truth.matches != IGNORED) & objects.is_there, truth.matches.clamp(min=0)
    scenes = torch.arange(len(matches), device=matches.device).view(-1, 1, 1)
    targets = truth.predicates[(scenes, *grid(matches))] * torch.logical_and(*grid(is_true))
    labels = truth.labels.gather(1, matches)
    return labels.masked_fill(~is_true, IGNORED), targets.masked_fill(~objects.is_pair, IGNORED)


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Unlike torch's mean, it is 0 when every target is ignored."""
    total = nn.functional.cross_entropy(
        logits.flatten(0, -2).float(), targets.flatten(), ignore_index=IGNORED, reduction="sum"
    )
    return total / (targets != IGNORED).sum().clamp(min=1)


def classified(objects: Objects, correction: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
    """The detector's class logits with a head's correction, and the label that each slot then has."""
    logits = (objects.chances + EPSILON).log() + correction
    return logits, torch.where(objects.is_known.unsqueeze(-1), objects.chances, logits).argmax(-1)

"""Structured Sparse R-CNN's label assignment and losses, for one stage of one scene."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from edgekit.models.scenes.geometry import generalised_overlap
from edgekit.models.scenes.head import IGNORED

_ALPHA, _GAMMA, _MU = 0.25, 2.0, 4
_PREDICATE_WEIGHT, _CLASS_WEIGHT, _SIAMESE_CLASS_WEIGHT = 1.334, 1.333, 2.0
_L1_WEIGHT, _GIOU_WEIGHT, _PSEUDO_WEIGHT = 5.0, 2.0, 0.25


class Found(NamedTuple):
    boxes: Tensor
    logits: Tensor


class Labelled(NamedTuple):
    boxes: Tensor
    labels: Tensor
    """IGNORED for the background."""

    def at(self, positions: Tensor) -> "Labelled":
        return Labelled(self.boxes[positions], self.labels[positions])


Pseudo: TypeAlias = tuple[Labelled, Tensor]
"""The Siamese detector's objects, and the [2, pairs] of them that are not related."""


@dataclass(frozen=True)
class Assignment:
    """What each triplet query should give. Ends are [2, queries], the subjects first."""

    ends: Labelled
    predicates: Tensor
    """IGNORED for a query without a true triplet."""


def adaptive_focus(frequencies: Tensor) -> Tensor:
    """The focal loss's exponent for each class. Rare ones are focused less."""
    return (3 - (1 - frequencies) ** _MU * (-frequencies.log()) ** (1 / _MU)).clamp(0, _GAMMA)


def _focal_terms(logits: Tensor, gamma: Tensor | float) -> tuple[Tensor, Tensor]:
    """The loss of each logit if its target is 1, and if it is 0."""
    log_yes, log_no = nn.functional.logsigmoid(logits), nn.functional.logsigmoid(-logits)
    return -_ALPHA * (gamma * log_no).exp() * log_yes, -(1 - _ALPHA) * (gamma * log_yes).exp() * log_no


def focal_loss(logits: Tensor, labels: Tensor, gamma: Tensor | float = _GAMMA) -> Tensor:
    """For each row. The label IGNORED makes every target 0."""
    is_label = labels.unsqueeze(-1) == torch.arange(logits.shape[-1], device=logits.device)
    return torch.where(is_label, *_focal_terms(logits, gamma)).sum(-1)


def focal_cost(logits: Tensor, labels: Tensor) -> Tensor:
    """[..., rows, labels]. The background costs nothing."""
    return torch.sub(*_focal_terms(logits, _GAMMA))[..., labels] * (labels != IGNORED)


def box_loss(found: Tensor, wanted: Tensor) -> Tensor:
    return _L1_WEIGHT * (found - wanted).abs().sum(-1) + _GIOU_WEIGHT * (
        1 - generalised_overlap(found, wanted)
    )


def _object_cost(found: Found, wanted: Labelled, class_weight: float) -> Tensor:
    boxes = box_loss(found.boxes.unsqueeze(-2), wanted.boxes)
    return class_weight * focal_cost(found.logits, wanted.labels) + boxes


def _cheapest(costs: Tensor) -> tuple[Tensor, Tensor]:
    """NaN is left for the training loop to report, from the loss."""
    rows, columns = linear_sum_assignment(costs.nan_to_num(0, 0, 0).cpu().numpy())
    return torch.as_tensor(rows, device=costs.device), torch.as_tensor(columns, device=costs.device)


@torch.no_grad()
def match_detections(found: Found, truth: Labelled) -> tuple[Labelled, Tensor]:
    """A matched detection takes its true object's class and box, and any other keeps its own box.

    Also gives the true object of each, or IGNORED.
    """
    rows, columns = _cheapest(_object_cost(found, truth, _SIAMESE_CLASS_WEIGHT))
    matches = truth.labels.new_full((len(found.boxes),), IGNORED)
    targets = Labelled(found.boxes.clone(), matches.clone())
    matches[rows], targets.boxes[rows], targets.labels[rows] = columns, *truth.at(columns)
    return targets, matches


def pseudo_pairs(matches: Tensor, predicates: Tensor) -> Tensor:
    """[2, pairs]: every ordered pair of detections that is not a labelled relation."""
    is_related = nn.functional.pad(predicates, (0, 1, 0, 1))[matches.unsqueeze(1), matches] > 0
    return (~is_related).fill_diagonal_(False).nonzero().T


@torch.no_grad()
def assign(
    ends: Found, predicates: Tensor, truth: Labelled, triplets: Tensor, pseudo: Pseudo | None
) -> Assignment:
    """Queries go to the true `triplets` first, and those left to the pairs of `pseudo` objects."""
    count = len(predicates)
    targets = Labelled(ends.boxes.clone(), triplets.new_full((2, count), IGNORED))
    wanted = triplets.new_full((count,), IGNORED)

    def cost_of(objects: Labelled, pairs: Tensor) -> Tensor:
        costs = _object_cost(ends, objects, _CLASS_WEIGHT)
        return costs[0][:, pairs[0]] + costs[1][:, pairs[1]]

    pairs = triplets[:, ::2].T
    rows, columns = _cheapest(
        cost_of(truth, pairs) + _PREDICATE_WEIGHT * focal_cost(predicates, triplets[:, 1])
    )
    targets.boxes[:, rows], targets.labels[:, rows] = truth.at(pairs[:, columns])
    wanted[rows] = triplets[columns, 1]
    if pseudo is not None:
        (objects, pairs), left = pseudo, (wanted == IGNORED).nonzero().squeeze(1)
        rows, columns = _cheapest(cost_of(objects, pairs)[left])
        targets.boxes[:, left[rows]], targets.labels[:, left[rows]] = objects.at(pairs[:, columns])
    return Assignment(targets, wanted)


def _object_losses(found: Found, wanted: Labelled, class_weight: float, gamma: Tensor | float) -> Tensor:
    boxes = box_loss(found.boxes, wanted.boxes) * (wanted.labels != IGNORED)
    return class_weight * focal_loss(found.logits, wanted.labels, gamma) + boxes


def siamese_loss(found: Found, wanted: Labelled) -> Tensor:
    count = (wanted.labels != IGNORED).sum().clamp(min=1)
    return _object_losses(found, wanted, _SIAMESE_CLASS_WEIGHT, _GAMMA).sum() / count


def triplet_loss(ends: Found, predicates: Tensor, wanted: Assignment, gamma: Tensor | float) -> Tensor:
    """Of any number of scenes' queries, joined."""
    is_true = wanted.predicates != IGNORED
    triplets, pseudo_objects = is_true.sum(), (wanted.ends.labels[:, ~is_true] != IGNORED).sum()
    objects = _object_losses(ends, wanted.ends, _CLASS_WEIGHT, gamma).sum(0)
    first = (
        _PREDICATE_WEIGHT * focal_loss(predicates, wanted.predicates).sum() + (objects * is_true).sum() / 2
    )
    second = _PSEUDO_WEIGHT * (objects * ~is_true).sum()
    return first / triplets.clamp(min=1) + second / (2 * triplets + pseudo_objects + 1)

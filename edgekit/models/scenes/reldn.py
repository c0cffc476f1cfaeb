"""RelDN (Zhang et al., 2019): visual, spatial and semantic logits, and the graphical contrastive losses."""

import torch
from torch import Tensor, nn

from edgekit.models.scenes.features import (
    BoxFeatures,
    FeatureSize,
    PairLinear,
    SpatialFeatures,
    UnionFeatures,
    leaky,
)
from edgekit.models.scenes.geometry import grid
from edgekit.models.scenes.head import Objects
from edgekit.models.scenes.layers import perceptron
from edgekit.models.scenes.prior import PairTable, frequency_prior
from edgekit.models.scenes.relation_head import Logits, RelationHead, Setting, classified

MARGIN = 0.2
_LOSS_WEIGHTS = (1.0, 0.5, 0.1)


class _Visual(nn.Module):
    def __init__(self, size: FeatureSize, setting: Setting) -> None:
        super().__init__()
        width, hidden = size.width, 3 * size.width // 2
        self.subjects, self.objects = (BoxFeatures(size, setting.channels) for _ in range(2))
        self.unions = UnionFeatures(size, setting.channels, masks=False)
        self.from_ends, self.from_union = PairLinear(width, hidden), nn.Linear(width, hidden, bias=False)
        self.joint = nn.Sequential(leaky(), *perceptron(hidden, width, setting.predicates, activation=leaky))
        self.skip = PairLinear(width, setting.predicates)

    def forward(self, objects: Objects) -> Tensor:
        ends = self.subjects(objects), self.objects(objects)
        logits: Tensor = self.joint(
            self.from_ends(*ends) + self.from_union(self.unions(objects))
        ) + self.skip(*ends)
        return logits


class RelDN(RelationHead):
    def __init__(self, size: FeatureSize, setting: Setting) -> None:
        super().__init__()
        self.visual = _Visual(size, setting) if setting.has_pictures else None
        self.spatial = nn.Sequential(SpatialFeatures(size), nn.Linear(size.spatial, setting.predicates))
        self.semantic = PairTable(frequency_prior(setting.counts))
        self.is_contrastive = "contrastive" not in setting.without

    def logits(self, objects: Objects) -> Logits:
        classes, labels = classified(objects)
        predicates = self.spatial(objects) + self.semantic(labels)
        return Logits(classes, predicates if self.visual is None else predicates + self.visual(objects))

    def predicate_loss(self, objects: Objects, logits: Logits, labels: Tensor, targets: Tensor) -> Tensor:
        loss = super().predicate_loss(objects, logits, labels, targets)
        if self.is_contrastive:
            known = torch.where(labels >= 0, labels, logits.classes.argmax(-1))
            terms = contrastive_losses(logits.predicates.float().softmax(-1), known, targets)
            loss = loss + terms @ terms.new_tensor(_LOSS_WEIGHTS)
        return loss


def contrastive_losses(chances: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
    """The class-agnostic, entity-class-aware and predicate-aware losses.

    `chances` is [batch, subject, object, 1 + predicates]; `targets` is 0 for an unrelated pair.
    """
    affinities = 1 - chances[..., 0]
    predicates = torch.where(targets > 0, targets, 1 + chances[..., 1:].argmax(-1))
    others = grid(labels)[1].expand_as(targets)
    as_subject, as_object = (affinities, targets), (affinities.mT, targets.mT)
    groupings = [(torch.zeros_like(targets),) * 2, (others, others), (predicates, predicates.mT)]
    return torch.stack(
        [_hinge(*as_subject, first) + _hinge(*as_object, second) for first, second in groupings]
    )


def _hinge(affinities: Tensor, targets: Tensor, groups: Tensor) -> Tensor:
    """Each row is an anchor. In each group, its worst related partner should beat its best unrelated one."""
    blank = affinities.new_full((*groups.shape[:2], int(groups.max()) + 1), 2.0)
    worst = blank.scatter_reduce(2, groups, affinities.masked_fill(targets <= 0, 2), "amin")
    best = (-blank).scatter_reduce(2, groups, affinities.masked_fill(targets != 0, -2), "amax")
    has_both = (worst < 2) & (best > -2)
    return ((MARGIN - worst + best).relu() * has_both).sum() / (has_both.sum() + 1)

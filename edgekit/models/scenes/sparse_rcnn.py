"""Structured Sparse R-CNN (Teng and Wang, 2022): a fixed set of triplet queries, refined in stages."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from edgekit.models.scenes import sparse_losses as losses
from edgekit.models.scenes.geometry import around, centres, overlap, sides, take
from edgekit.models.scenes.head import IGNORED, Head, Objects, Truth
from edgekit.models.scenes.layers import key_bias
from edgekit.models.scenes.relation_head import Setting
from edgekit.models.scenes.sparse_losses import Assignment, Found, Labelled, Pseudo
from edgekit.models.scenes.sparse_stage import Entities, SparseSize, Stage

_ADJUSTMENT = 0.3
_REACHABLE_OVERLAP = 0.3


def logit_adjustment(counts: Tensor) -> Tensor:
    """What is added to each predicate's logit. One that was never seen gains nothing."""
    return (-_ADJUSTMENT * (counts / counts.sum()).log()).masked_fill(counts == 0, 0)


def seed_pairs(objects: Objects, queries: int) -> tuple[Tensor, Tensor]:
    """The slots of the surest and closest pairs, each both ways round, and whether each is there."""
    slots = objects.scores.shape[1]
    pairs = objects.scores.new_tensor([[a, b] for a in range(slots) for b in range(a)], dtype=torch.long)
    first, second = (objects.boxes[:, end] for end in pairs.T)
    apart = (centres(first) - centres(second)).abs()
    gaps = (apart - (sides(first) + sides(second)) / 2).relu().sum(-1) + 0.2 * apart.sum(-1)
    sureness = objects.scores[:, pairs[:, 0]] * objects.scores[:, pairs[:, 1]]
    # The small slope breaks ties alike on every backend.
    slope = torch.linspace(1e-4, 0, len(pairs), device=pairs.device)
    best = (sureness / (0.05 + gaps) + slope).topk(min(queries // 2, len(pairs))).indices
    ends = nn.functional.embedding(best, pairs)
    is_there = sureness.gather(1, best) > 0
    subjects_then_objects = torch.cat([ends[..., 0], ends[..., 1], ends[..., 1], ends[..., 0]], 1)
    return subjects_then_objects, torch.cat([is_there] * 2, 1)


class _LearnedQueries(nn.Module):
    """Vectors, and boxes that start as the whole picture."""

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.vectors = nn.Parameter(torch.randn(count, width))
        self.boxes = nn.Parameter(torch.tensor([0.5, 0.5, 1, 1]).repeat(count, 1))

    def forward(self, batch: int) -> Entities:
        return Entities(
            self.vectors.expand(batch, -1, -1), around(*self.boxes.chunk(2, -1)).expand(batch, -1, -1)
        )


class StructuredSparseRcnn(Head):
    focus: Tensor
    adjustment: Tensor

    def __init__(self, size: SparseSize, setting: Setting) -> None:
        super().__init__()
        self.size, self.is_siamese = size, "siamese" not in setting.without
        self.is_seeded = size.seeded and "seeding" not in setting.without
        if self.is_seeded:
            self.seeds = nn.Linear(setting.classes + 1, size.object_width)
            nn.init.normal_(self.seeds.weight)
        else:
            self.triplets = _LearnedQueries(2 * size.queries, size.object_width)
            self.singles = _LearnedQueries(size.object_queries, size.object_width)
        self.relations = nn.Parameter(torch.randn(1 if self.is_seeded else size.queries, size.width))
        self.stages = nn.ModuleList(Stage(size, setting) for _ in range(size.stages))

        seen = setting.counts[..., 1:]
        ends = (seen.sum((0, 2)) + seen.sum((1, 2))).clamp(min=1)
        frequencies = torch.ones_like(ends) if "focusing" in setting.without else ends / ends.sum()
        self.register_buffer("focus", losses.adaptive_focus(frequencies))
        self.register_buffer(
            "adjustment", logit_adjustment(seen.sum((0, 1))) * ("adjustment" not in setting.without)
        )

    def _single_queries(self, objects: Objects) -> tuple[Entities, Tensor]:
        if not self.is_seeded:
            batch = len(objects.scores)
            return self.singles(batch), objects.is_there.new_ones(batch, self.size.object_queries)
        vectors = self.seeds(torch.cat([objects.chances, objects.scores.unsqueeze(-1)], -1))
        return Entities(vectors, objects.boxes), objects.is_there

    def _triplet_queries(self, objects: Objects) -> tuple[Entities, Tensor]:
        if not self.is_seeded:
            batch = len(objects.scores)
            return self.triplets(batch), objects.is_there.new_ones(batch, self.size.queries)
        singles, _ = self._single_queries(objects)
        slots, is_there = seed_pairs(objects, self.size.queries)
        return Entities(take(singles.vectors, slots), take(singles.boxes, slots)), is_there

    def _refine(
        self, objects: Objects, entities: Entities, is_there: Tensor
    ) -> Iterator[tuple[Found, Tensor]]:
        """Each stage's ends and predicate logits."""
        relations, bias = self.relations.expand(*is_there.shape, -1), key_bias(is_there)
        for stage in self.stages:
            entities, classes, relations, predicates = stage(objects.pyramid, entities, relations, bias)
            yield Found(entities.boxes, classes), predicates
            entities = Entities(entities.vectors, entities.boxes.detach())

    def _detect(self, objects: Objects, entities: Entities, is_there: Tensor) -> Iterator[Found]:
        assert objects.pyramid is not None
        for stage in self.stages:
            assert isinstance(stage, Stage)
            entities, classes = stage.detect(objects.pyramid, entities, key_bias(is_there))
            yield Found(entities.boxes, classes)
            entities = Entities(entities.vectors, entities.boxes.detach())

    def forward(self, objects: Objects) -> tuple[Tensor, Tensor, Tensor]:
        entities, is_there = self._triplet_queries(objects)
        *_, (ends, predicates) = self._refine(objects, entities, is_there)
        mask = is_there.unsqueeze(-1).float()
        scores = ends.logits.sigmoid() * torch.cat([mask, mask], 1)
        log_chances = -nn.functional.softplus(-(predicates + self.adjustment))
        return ends.boxes.clamp(0, 1), scores, log_chances * mask

    def loss(self, objects: Objects, truth: Truth) -> Tensor:
        """Summed over the stages, each of which has an assignment of its own."""
        entities, is_there = self._triplet_queries(objects)
        singles, is_single = self._single_queries(objects)
        starts = torch.unflatten(entities.boxes.detach(), 1, (2, -1))
        scenes, triplets = [], []
        for at, labels in enumerate(truth.labels):
            scenes.append(Labelled(truth.boxes[at], labels).at(labels != IGNORED))
            triplets.append(
                self._triplets(truth.boxes[at], truth.predicates[at], starts[at][:, is_there[at]])
            )

        detections, total = self._detect(objects, singles, is_single), starts.new_zeros(())
        for found, predicates in self._refine(objects, entities, is_there):
            pseudo: Sequence[Pseudo | None] = [None] * len(scenes)
            if self.is_siamese:
                siamese_loss, pseudo = _siamese(next(detections), is_single, scenes, truth.predicates)
                total = total + siamese_loss
            # Every scene's queries are joined, as [2, queries, ...] with the subjects first.
            ends = Found(*(torch.unflatten(part, 1, (2, -1)).transpose(0, 1)[:, is_there] for part in found))
            by_scene = (logits[there] for logits, there in zip(predicates, is_there, strict=True))
            each = list(map(losses.assign, _by_scene(ends, is_there), by_scene, scenes, triplets, pseudo))
            wanted = Assignment(
                _joined([one.ends for one in each], 1), torch.cat([one.predicates for one in each])
            )
            total = total + losses.triplet_loss(ends, predicates[is_there], wanted, self.focus)
        return total

    def _triplets(self, boxes: Tensor, predicates: Tensor, starts: Tensor) -> Tensor:
        """Leaves out those that no seeded query starts near, which would take another pair's query."""
        if self.is_seeded:
            subjects, targets = (overlap(starts.unsqueeze(2), boxes) >= _REACHABLE_OVERLAP).unbind()
            predicates = predicates * (subjects.unsqueeze(2) & targets.unsqueeze(1)).any(0)
        first, second = predicates.nonzero().T
        return torch.stack([first, predicates[first, second] - 1, second], 1)


def _siamese(
    found: Found, is_there: Tensor, scenes: Sequence[Labelled], predicates: Tensor
) -> tuple[Tensor, list[Pseudo]]:
    """The loss of one stage of the Siamese detector, and the pseudo-labels that it gives each scene."""
    detected, pseudo = Found(found.boxes[is_there], found.logits[is_there]), []
    for own, truth, related in zip(_by_scene(detected, is_there), scenes, predicates, strict=True):
        targets, matches = losses.match_detections(own, truth)
        pseudo.append((targets, losses.pseudo_pairs(matches, related)))
    return losses.siamese_loss(detected, _joined([targets for targets, _ in pseudo], 0)), pseudo


def _by_scene(found: Found, is_there: Tensor) -> Iterator[Found]:
    counts = is_there.sum(1).tolist()
    return map(Found, torch.split(found.boxes, counts, -2), torch.split(found.logits, counts, -2))


def _joined(parts: list[Labelled], axis: int) -> Labelled:
    return Labelled(
        torch.cat([part.boxes for part in parts], axis), torch.cat([part.labels for part in parts], axis)
    )

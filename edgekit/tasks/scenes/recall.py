"""R@K and mR@K."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.arrays import Array
from edgekit.bundle import Estimate
from edgekit.tasks.boxes import overlaps
from edgekit.tasks.jackknife import subsets, with_interval
from edgekit.tasks.scenes.annotations import Scene
from edgekit.tasks.scenes.graph import SceneGraph

RANKS = (20, 50, 100)
LEAST_OVERLAP = 0.5


@dataclass(frozen=True, eq=False)
class Hits:
    """For each true triplet of one scene."""

    ranks: Array
    """Of the first triplet that matches it, from 0. Infinite if none does."""
    predicates: Array


def find_hits(graph: SceneGraph, truth: Scene) -> Hits:
    """A match has the same three labels, and overlaps both boxes by half."""
    found, wanted = graph.relations, truth.relations
    is_same = overlaps(truth.boxes, graph.objects.boxes) >= LEAST_OVERLAP
    is_same &= truth.labels[:, None] == graph.objects.classes
    matches = wanted[:, 1, None] == found[:, 1]
    for end in (0, 2):
        matches &= is_same[np.ix_(wanted[:, end], found[:, end])]
    return Hits(np.where(matches, np.arange(len(found)), np.inf).min(1, initial=np.inf), wanted[:, 1])


class Recall:
    """In points, of the scenes at some positions. Scenes without relations count neither way."""

    def __init__(self, hits: Sequence[Hits], rank: int, predicate_count: int) -> None:
        self._wanted, self._found = np.zeros((2, len(hits), predicate_count))
        for row, scene in enumerate(hits):
            np.add.at(self._wanted[row], scene.predicates, 1)
            np.add.at(self._found[row], scene.predicates, scene.ranks < rank)

    def plain(self, positions: Sequence[int]) -> float:
        """R@K: the mean over scenes of the share that is hit."""
        found, wanted = self._found[list(positions)], self._wanted[list(positions)]
        return float(_mean_share(found.sum(1), wanted.sum(1)))

    def mean(self, positions: Sequence[int]) -> float:
        """mR@K: R@K for each predicate, and then the mean. One that no scene has counts as 0."""
        return float(_mean_share(self._found[list(positions)], self._wanted[list(positions)]).mean())


def _mean_share(found: Array, wanted: Array) -> Array:
    return np.asarray(100 * (found / wanted.clip(1)).sum(0) / np.count_nonzero(wanted, axis=0).clip(1))


def recalls(hits: Sequence[Hits], predicate_count: int) -> dict[str, Estimate]:
    """By "R@20" to "mR@100"."""
    tables = {rank: Recall(hits, rank, predicate_count) for rank in RANKS}
    scorers: dict[str, Callable[[Sequence[int]], float]] = {f"R@{k}": t.plain for k, t in tables.items()}
    scorers |= {f"mR@{rank}": table.mean for rank, table in tables.items()}
    return {name: with_interval(list(map(score, subsets(len(hits))))) for name, score in scorers.items()}

"""Boxes as [left, top, right, bottom], their overlap, and non-maximum suppression."""

from dataclasses import dataclass

import numpy as np

from edgekit.arrays import Array

_MOST_CANDIDATES = 3000


@dataclass(frozen=True, eq=False)
class Detections:
    boxes: Array
    """[count, 4]"""
    scores: Array
    classes: Array

    def __len__(self) -> int:
        return len(self.scores)

    def select(self, which: Array) -> "Detections":
        return Detections(self.boxes[which], self.scores[which], self.classes[which])

    def best(self, count: int) -> "Detections":
        """In falling order of score."""
        return self.select(np.argsort(-self.scores, kind="stable")[:count])


def corners(centred: Array) -> Array:
    """From [centre x, centre y, width, height]."""
    centres, halves = centred[:, :2], centred[:, 2:] / 2
    return np.concatenate([centres - halves, centres + halves], axis=1)


def overlaps(first: Array, second: Array) -> Array:
    """The intersection over union of every pair: [len(first), len(second)]."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared = sides.clip(0).prod(axis=2)
    areas = [(boxes[:, 2:] - boxes[:, :2]).clip(0).prod(axis=1) for boxes in (first, second)]
    return np.asarray(shared / np.maximum(areas[0][:, None] + areas[1] - shared, 1e-12))


def suppress(found: Detections, max_overlap: float, most: int) -> Detections:
    """Drops each box that overlaps a better one of its class by more than `max_overlap`."""
    found = found.best(_MOST_CANDIDATES)
    remaining, kept = np.arange(len(found)), list[int]()
    while len(remaining) and len(kept) < most:
        best, rest = remaining[0], remaining[1:]
        kept.append(best)
        is_close = overlaps(found.boxes[best, None], found.boxes[rest])[0] > max_overlap
        remaining = rest[~(is_close & (found.classes[rest] == found.classes[best]))]
    return found.select(np.array(kept, int))

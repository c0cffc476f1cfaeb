"""Mean average precision, by COCO's rules: greedy matching, and precision at 101 levels of recall."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.arrays import Array
from edgekit.tasks.boxes import Detections, overlaps

COCO_OVERLAPS = tuple(np.linspace(0.5, 0.95, 10).tolist())
_RECALLS = np.linspace(0, 1, 101)

_MISS, _HIT, _IGNORED = 0, 1, 2


@dataclass(frozen=True, eq=False)
class Matches:
    """One picture's detections against its truth."""

    scores: Array
    classes: Array
    outcomes: Array
    """[least overlaps, detections]"""
    true_classes: Array


def match(
    found: Detections, truth: Detections, is_optional: Array, least_overlaps: Sequence[float]
) -> Matches:
    """An optional true box counts for nothing, whether it is found or not."""
    found = found.best(len(found))
    closeness = overlaps(found.boxes, truth.boxes) * (found.classes[:, None] == truth.classes)
    outcomes = np.full((len(least_overlaps), len(found)), _MISS, np.int8)
    for row, least in zip(outcomes, least_overlaps, strict=True):
        is_open = ~is_optional
        for index in np.flatnonzero((closeness >= least).any(axis=1)):
            nearest = np.argmax(closeness[index] * is_open)
            if is_open[nearest] and closeness[index, nearest] >= least:
                row[index], is_open[nearest] = _HIT, False
            elif (closeness[index, is_optional] >= least).any():
                row[index] = _IGNORED
    return Matches(found.scores, found.classes, outcomes, truth.classes[~is_optional])


def mean_average_precision(pictures: Sequence[Matches]) -> float:
    """In percent, over the classes that have a true box."""
    order = np.argsort(-np.concatenate([picture.scores for picture in pictures]), kind="stable")
    classes = np.concatenate([picture.classes for picture in pictures])[order]
    outcomes = np.concatenate([picture.outcomes for picture in pictures], axis=1)[:, order]
    present = np.unique(np.concatenate([picture.true_classes for picture in pictures]), return_counts=True)
    precisions = [
        _average_precision(row[row != _IGNORED] == _HIT, count)
        for label, count in zip(*present, strict=True)
        for row in outcomes[:, classes == label]
    ]
    return 100 * float(np.mean(precisions)) if precisions else 0.0


def _average_precision(hits: Array, true_count: int) -> float:
    found = np.cumsum(hits)
    precision = np.append(found / np.arange(1, len(hits) + 1), 0)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return float(envelope[np.searchsorted(found / true_count, _RECALLS)].mean())

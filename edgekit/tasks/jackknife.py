"""A 95% interval for a score that is not a mean over samples, such as mAP."""

import math
from collections.abc import Sequence

import numpy as np

from edgekit.bundle import Estimate
from edgekit.tasks.classification import Z_95

_GROUPS = 20


def subsets(count: int) -> list[list[int]]:
    """The positions to score: all of them, and then all but each group in turn."""
    # Neighbours stay together, since frames of a video and steps of a sequence are not independent.
    groups = np.array_split(np.arange(count), min(count, _GROUPS)) if count > 1 else []
    return [list(range(count)), *(np.delete(np.arange(count), group).tolist() for group in groups)]


def with_interval(scores: Sequence[float]) -> Estimate:
    """From the score of each of the `subsets`."""
    whole, partial = float(scores[0]), [score for score in scores[1:] if math.isfinite(score)]
    reach = Z_95 * math.sqrt((len(partial) - 1) * np.var(partial)) if partial else 0.0
    return Estimate(value=whole, low=whole - reach, high=whole + reach)

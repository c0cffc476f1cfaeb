"""Ordering channels so that those which matter do not compete within a group of four.

A score is the squared error that dropping one weight would cause. Each round lifts one channel out of every
group and deals them back by an optimal assignment, so the total score that 2:4 keeps never falls.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from edgekit.arrays import Array
from edgekit.export.solver.masks import two_largest
from edgekit.graph.sparsity import GROUP

_ROUNDS = 16
_WORK_PER_ROUND = 1 << 27
_LEAST_ROWS = 64
# An order is sought in blocks of this many channels, which keeps the time linear in a layer's width.
_WIDEST = 2048


def best_order(read: Array, written: Array | None = None) -> Array:
    """`read` is [channels, weights that read each]. `written` is the rows that make them, if paired."""
    if len(read) > _WIDEST:
        blocks = (slice(start, start + _WIDEST) for start in range(0, len(read), _WIDEST))
        return np.concatenate(
            [at.start + best_order(read[at], None if written is None else written[at]) for at in blocks]
        )
    random, count = np.random.default_rng(0), len(read) // GROUP
    # To start with, the weakest and the strongest share a group, and a pair.
    quarters = np.argsort(read.sum(axis=1), kind="stable").reshape(GROUP, count)
    groups = np.stack([quarters[0], quarters[3][::-1], quarters[1][::-1], quarters[2]], axis=1)
    picked = random.permutation(read.shape[1])[: max(_WORK_PER_ROUND // count**2, _LEAST_ROWS)]
    read = np.ascontiguousarray(read[:, picked]) * (read.shape[1] / max(len(picked), 1))
    pair_gains = None if written is None else _pair_gains(written)
    for _ in range(_ROUNDS):
        # Slots 0 and 1 stay a pair, as do 2 and 3.
        slots = np.arange(GROUP) ^ random.integers(GROUP, size=(count, 1))
        groups = np.take_along_axis(groups, slots, axis=1)
        lifted, (a, b, c) = groups[:, 0], read[groups[:, 1:].T]
        # A newcomer x is kept if it beats m, the middle of the three; max(x, m) = (x + m + |x - m|) / 2.
        middle = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
        gains = cdist(middle, read[lifted], "cityblock") / 2
        if pair_gains is not None:
            gains += pair_gains[np.ix_(groups[:, 1], lifted)]
        groups[:, 0] = lifted[linear_sum_assignment(gains, maximize=True)[1]]
    return groups.ravel()


def _pair_gains(written: Array) -> Array:
    """About how much more than half of their scores two rows keep under one mask.

    That grows with how unequal the summed scores are in each group, which one product gives for all pairs.
    """
    grouped = written.reshape(len(written), -1, GROUP)
    contrast = (grouped - grouped.mean(axis=2, keepdims=True)).reshape(written.shape).astype(np.float64)
    products = contrast @ contrast.T
    own = np.diagonal(products)
    gain_per_contrast = np.sum(contrast * two_largest(written)) / max(np.sqrt(own).sum(), 1e-30)
    return np.asarray(gain_per_contrast * np.sqrt(np.maximum(own + own[:, None] + 2 * products, 0)))

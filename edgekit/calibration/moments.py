"""The means and covariances that a least-squares fit of a layer needs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from edgekit.arrays import Array

_BLOCK_VALUES = 1 << 24
_BLOCK_ROWS = 8192


@dataclass(frozen=True)
class Moments:
    """Of inputs x and wanted outputs y. The first axis is the convolution's group."""

    rows: int
    input_mean: Array
    """[groups, columns]"""
    output_mean: Array
    """[groups, outputs]"""
    covariance: Array
    """Of x with x: [groups, columns, columns]."""
    cross: Array
    """Of y with x: [groups, outputs, columns]."""

    def __add__(self, other: "Moments") -> "Moments":
        rows = self.rows + other.rows
        share = other.rows / rows
        x_gap, y_gap = other.input_mean - self.input_mean, other.output_mean - self.output_mean

        def pooled(own: Array, others: Array, gap: Array) -> Array:
            total = gap[:, :, None] * (share * (1 - share) * x_gap[:, None, :])
            total += (1 - share) * own
            total += share * others
            return np.asarray(total)

        means = self.input_mean + share * x_gap, self.output_mean + share * y_gap
        covariance = pooled(self.covariance, other.covariance, x_gap)
        return Moments(rows, *means, covariance, pooled(self.cross, other.cross, y_gap))


def gather_moments(samples: Iterable[tuple[Array, Array]]) -> Moments:
    """Each sample is inputs of shape [rows, groups, columns] and outputs of shape [rows, channels]."""
    rows, origins, sums = 0, None, None
    for inputs, outputs in _blocks(samples):
        # Sums about a point near the mean keep float32 accurate when the mean dwarfs the spread.
        origins = origins or (inputs.mean(axis=0), outputs.mean(axis=0))
        inputs -= origins[0]
        outputs -= origins[1]
        x, y = inputs.swapaxes(0, 1), outputs.swapaxes(0, 1)
        if len(x) > 1:
            x, y = np.ascontiguousarray(x), np.ascontiguousarray(y)
        terms = [x.sum(axis=1), y.sum(axis=1), x.swapaxes(1, 2) @ x, y.swapaxes(1, 2) @ x]
        sums = terms if sums is None else [np.add(a, b, out=a) for a, b in zip(sums, terms, strict=True)]
        rows += len(inputs)
    assert origins is not None, "there is at least one sample"
    assert sums is not None
    x_mean, y_mean, covariance, cross = (np.divide(total, rows, out=total) for total in sums)
    covariance -= x_mean[:, :, None] * x_mean[:, None, :]
    cross -= y_mean[:, :, None] * x_mean[:, None, :]
    return Moments(rows, x_mean + origins[0], y_mean + origins[1], covariance, cross)


def _blocks(samples: Iterable[tuple[Array, Array]]) -> Iterator[tuple[Array, Array]]:
    """Joins samples, because a product of few rows is bound by memory and not by arithmetic."""
    pending: list[tuple[Array, Array]] = []
    rows = 0
    for inputs, outputs in samples:
        pending.append((inputs, outputs.reshape(*inputs.shape[:2], -1)))
        rows += len(inputs)
        if rows >= _BLOCK_ROWS or rows * inputs[0].size >= _BLOCK_VALUES:
            yield _joined(pending)
            pending, rows = [], 0
    if pending:
        yield _joined(pending)


def _joined(samples: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    inputs, outputs = (np.concatenate(arrays, dtype=np.float32) for arrays in zip(*samples, strict=True))
    return inputs, outputs

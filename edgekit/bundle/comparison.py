"""How far one model's outputs are from another's. The accuracy gate and the new-engine check both use this.

One tensor can hold quantities of very different sizes. A detector's has boxes in pixels beside scores under
1, and zeroing every score changes it by 0.02%. So channels are grouped by magnitude, each group is judged on
its own scale, and the worst group counts.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.arrays import Array

GROUP_GAP = 8.0
"""Channels sorted by magnitude start a new group where the next is this many times smaller."""
MIN_GROUP_VALUES = 4
"""Fewer values than this can all be near zero by chance."""
FAINT_SCORE = 0.01
MIN_SPREAD = 0.05
"""A nearly constant group is judged against this share of its magnitude."""


@dataclass(frozen=True)
class Difference:
    error: float
    """Relative L2 error of the worst group; for indices and flags, the share of values that differ."""
    where: str = ""
    """Which part of the output that was, as words that can follow the figure."""

    def __str__(self) -> str:
        return f"{self.error:.3g} {self.where}".rstrip()


def compare_runs(
    expected: Sequence[Mapping[str, Array]], actual: Sequence[Mapping[str, Array]]
) -> dict[str, Difference]:
    """Compares several calls, each a mapping from output name to array. Calls of one shape are pooled."""
    differences = {}
    for name in expected[0]:
        pools: dict[object, list[tuple[Array, Array]]] = {}
        for wanted, got in zip(expected, actual, strict=True):
            pair = np.atleast_1d(wanted[name]), np.atleast_1d(got[name])
            pools.setdefault((pair[0].shape, pair[1].shape), []).append(pair)
        differences[name] = max(map(_compare_pool, pools.values()), key=lambda difference: difference.error)
    return differences


def _compare_pool(pairs: list[tuple[Array, Array]]) -> Difference:
    expected, actual = zip(*pairs, strict=True)
    if expected[0].shape != actual[0].shape:
        return compare_output(expected[0], actual[0])
    return compare_output(np.concatenate(expected), np.concatenate(actual))


def compare_output(expected: Array, actual: Array) -> Difference:
    """Compares one output, with samples along the first axis."""
    if expected.shape != actual.shape:
        return Difference(math.inf, f"(shape {list(actual.shape)} in place of {list(expected.shape)})")
    if expected.size == 0:
        return Difference(0.0)
    if expected.dtype in (np.bool_, np.int32, np.int64):
        return Difference(float(np.mean(expected != actual)), "of the values differ")

    finite = np.isfinite(expected)
    if np.any(finite != np.isfinite(actual)) or not np.array_equal(
        expected[~finite], actual[~finite], equal_nan=True
    ):
        return Difference(math.inf, "(NaN or infinite values)")
    expected, actual = (np.where(finite, array, 0).astype(np.float64) for array in (expected, actual))

    worst = Difference(_relative_error(expected, actual))
    for axis, channels in _channel_groups(expected):
        error = _relative_error(expected.take(channels, axis), actual.take(channels, axis))
        if error > worst.error:
            worst = Difference(error, f"in {_channels_text(channels)} of axis {axis}")
    return worst


def _relative_error(expected: Array, actual: Array) -> float:
    # Against the spread, since an offset that all values share (as logits do) carries no information.
    scale = max(_norm(expected - expected.mean()), MIN_SPREAD * _norm(expected))
    error = _norm(actual - expected)
    return error / scale if scale else error / math.sqrt(expected.size)


def _norm(values: Array) -> float:
    return math.sqrt(np.square(values).sum())


def _channel_groups(expected: Array) -> Iterator[tuple[int, Array]]:
    """Channels come first or last, and an output does not say which, so both are tried."""
    if expected.ndim < 2:
        return
    for axis in sorted({1, expected.ndim - 1}):
        channels = np.moveaxis(expected, axis, 0).reshape(expected.shape[axis], -1)
        is_distribution = channels.min() >= 0 and np.allclose(channels.sum(axis=0), 1, atol=0.01)
        groups = [] if is_distribution else _split_by_magnitude(channels)
        if len(groups) > 1:
            yield from ((axis, np.sort(group)) for group in groups)


def _split_by_magnitude(channels: Array) -> list[Array]:
    magnitudes = np.sqrt(np.square(channels).mean(axis=1))
    order = np.argsort(-magnitudes)
    live = magnitudes[order][: np.count_nonzero(magnitudes)]  # Dead channels join the smallest group.
    starts = [
        start
        for start in np.flatnonzero(live[:-1] > GROUP_GAP * live[1:]) + 1
        if (len(live) - start) * channels.shape[1] >= MIN_GROUP_VALUES
        and not _is_faint_score(channels[order[start - 1]])
    ]
    return np.split(order, starts)


def _is_faint_score(channel: Array) -> bool:
    """The scores of absent classes span many decades, yet they are all on the one scale of 0 to 1."""
    return bool(channel.min() >= 0 and channel.max() <= 1 and np.median(channel) < FAINT_SCORE)


def _channels_text(channels: Array) -> str:
    first, last = channels[0], channels[-1]
    if first == last:
        return f"channel {first}"
    if last - first + 1 == len(channels):
        return f"channels {first} to {last}"
    return f"{len(channels)} channels between {first} and {last}"

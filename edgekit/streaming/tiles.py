"""Cutting a frame into equal tiles that overlap, so that one program serves them all."""

import math
from collections.abc import Sequence
from typing import NamedTuple

STRIDE = 16
REACH = 128
"""No pixel of the edge network's output depends on one further than this beyond its block of `STRIDE`."""
STOCK_SIDES = (320, 448, 1024)
"""Of square tiles. Each more would be one more program to compile, and to hold."""


class Span(NamedTuple):
    """A tile along one axis."""

    read: slice
    """Of the frame. The last may run past its end, by less than the stride."""
    kept: slice
    """Of the tile's result."""
    written: slice
    """Of the frame."""


def fewest_spans(length: int, longest: int) -> list[Span]:
    """As few as will do, and as short. `longest` is a multiple of the stride, and over twice the reach."""
    if length <= longest:
        return [Span(*[slice(0, length)] * 3)]
    inner = _padded(length) - 2 * REACH
    count = math.ceil(inner / (longest - 2 * REACH))
    return spans(length, _padded(inner / count) + 2 * REACH)


def stock_spans(size: Sequence[int], longest: Sequence[int]) -> list[list[Span]]:
    """For each axis, so that frames of many sizes share a few sizes of tile."""
    # A tile cannot be larger than the frame, because each layer pads with zeros at the frame's own edge.
    if fitting := [side for side in STOCK_SIDES if side <= _padded(min(size))]:
        return [spans(length, max(fitting)) for length in size]
    return [
        spans(length, _padded(length)) if length <= most else fewest_spans(length, most)
        for length, most in zip(size, longest, strict=True)
    ]


def spans(length: int, side: int) -> list[Span]:
    """`side` is a multiple of the stride. It is the padded length, or less and over twice the reach."""
    last, found, done = _padded(length) - side, [], 0
    for start in (*range(0, last, max(side - 2 * REACH, STRIDE)), last):
        end = length if start == last else start + side - REACH
        found.append(Span(slice(start, start + side), slice(done - start, end - start), slice(done, end)))
        done = end
    return found


def _padded(length: float) -> int:
    return math.ceil(length / STRIDE) * STRIDE

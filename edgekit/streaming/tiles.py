"""Cutting a large frame into equal tiles that overlap, so that one program serves them all."""

from typing import NamedTuple

STRIDE = 16
REACH = 128
"""No pixel of the edge network's output depends on one further than this beyond its block of `STRIDE`."""


class Span(NamedTuple):
    """A tile along one axis."""

    read: slice
    """Of the frame. The last may run past its end, by less than the stride."""
    kept: slice
    """Of the tile's result."""
    written: slice
    """Of the frame."""


def spans(length: int, longest: int) -> list[Span]:
    """As few as will do. `longest` is a multiple of the stride, and well over twice the reach."""
    if length <= longest:
        return [Span(*[slice(0, length)] * 3)]
    blocks, margin = -(-length // STRIDE), REACH // STRIDE
    inner = blocks - 2 * margin
    count = -(-inner // (longest // STRIDE - 2 * margin))
    step = -(-inner // count)
    side, found, done = step * STRIDE + 2 * REACH, [], 0
    for index in range(count):
        start = min(index * step, inner - step) * STRIDE
        end = length if index == count - 1 else start + side - REACH
        found.append(Span(slice(start, start + side), slice(done - start, end - start), slice(done, end)))
        done = end
    return found

"""Lays INT8 weights out in the order that the product kernel reads them.

The kernel walks through an output pixel's inputs in spans: runs of up to 16 neighbouring bytes, each at a
fixed offset from the corner of the window. A byte in a span that is not an input gets a weight of zero.
"""

from enum import Enum

import numpy as np

from edgekit.arrays import Array

SPARSE_SPAN = 16
_GROUP = 8


class Pattern(Enum):
    DENSE = "dense"
    SPARSE = "2:4"
    """No more than four weights in each eight, which 2:4 implies."""
    PAIRED = "paired 2:4"
    """Sparse, and output channels 2k and 2k+1 keep the same positions."""

    @property
    def rows_per_mask(self) -> int:
        return 2 if self is Pattern.PAIRED else 1


def cover(offsets: Array, span: int) -> list[int]:
    """The starts of the fewest spans that hold all of the increasing `offsets`."""
    starts, position = [], 0
    while position < len(offsets):
        starts.append(int(offsets[position]))
        position = int(np.searchsorted(offsets, starts[-1] + span))
    return starts


def spread(matrix: Array, offsets: Array, starts: list[int], span: int) -> Array:
    """A (rows, offsets) matrix as (rows, spans, span)."""
    owner = np.searchsorted(starts, offsets, side="right") - 1
    if len(offsets) < len(starts) * span:
        matrix, source = np.zeros((len(matrix), len(starts) * span), np.int8), matrix
        matrix[:, owner * span + offsets - np.asarray(starts)[owner]] = source
    return matrix.reshape(len(matrix), len(starts), span)


def sparsest_pattern(spans: Array) -> Pattern:
    """For weights spread over spans of `SPARSE_SPAN`, with an even number of rows."""
    for pattern in (Pattern.PAIRED, Pattern.SPARSE):
        if _POPULATION[_masks(spans, pattern)].max() <= _GROUP // 2:
            return pattern
    return Pattern.DENSE


def pack(spans: Array, pattern: Pattern, lanes: int, vectors: int) -> Array:
    """Bytes for each block of `vectors` * `lanes` rows, span by span.

    A dense span is (step, vector, lane, 4 weights). A sparse one is (mask, lane, 4 index bytes), with the
    first step's index in the low half of each byte, then (2 steps, vector, lane, 4 weights). When masks
    are paired, even rows make one vector and odd rows the next.
    """
    rows, count, _ = spans.shape
    blocks = rows // (vectors * lanes)
    if pattern is Pattern.DENSE:
        steps = np.ascontiguousarray(spans).view(np.int32).reshape(blocks, vectors * lanes, -1)
        return np.ascontiguousarray(steps.transpose(0, 2, 1)).view(np.uint8).ravel()
    share = pattern.rows_per_mask
    kept = _KEPT[_masks(spans, pattern)]
    groups = np.ascontiguousarray(spans).view("<u8")[..., None]
    weights = (groups >> (np.repeat(kept, share, axis=0) * np.uint8(8))).astype(np.uint8)
    weights = weights.view(np.int32).reshape(blocks, vectors // share, lanes, share, count, 2)
    indices = (kept[:, :, 0] | kept[:, :, 1] << 4).view(np.int32).reshape(blocks, -1, count)
    parts = indices.transpose(0, 2, 1), weights.transpose(0, 4, 5, 1, 3, 2).reshape(blocks, count, -1)
    return np.ascontiguousarray(np.concatenate(parts, axis=2)).view(np.uint8).ravel()


def _masks(spans: Array, pattern: Pattern) -> Array:
    """A byte for each group of eight, with a bit set for each position in use."""
    masks = np.packbits(spans != 0, axis=-1, bitorder="little")
    return masks[0::2] | masks[1::2] if pattern is Pattern.PAIRED else masks


_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_POPULATION = _BITS.sum(axis=1, dtype=np.uint8)
_KEPT = np.argsort(1 - _BITS, axis=1, kind="stable")[:, : _GROUP // 2].astype(np.uint8)
"""For each mask, four positions that include all those in use."""

"""Lays weights out in the order that the product kernel reads them.

The kernel walks through an output pixel's inputs in spans: runs of up to 16 neighbouring bytes, each at a
fixed offset from the corner of the window. A byte in a span that is not an input gets a weight of zero.
"""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from edgekit.arrays import Array
from edgekit.kernels.layout import CACHE_LINE, round_up

SPARSE_SPAN = 16
MIRRORED_SPAN = 32
_GROUP = 8


class Pattern(Enum):
    FLOAT = "float"
    DENSE = "int8 dense"
    SPARSE = "int8 2:4"
    """No more than four weights in each eight, which 2:4 implies."""
    PAIRED = "int8 paired 2:4"
    """Sparse, and output channels 2k and 2k+1 keep the same positions."""

    @property
    def rows_per_mask(self) -> int:
        return 2 if self is Pattern.PAIRED else 1


@dataclass(frozen=True)
class Packing:
    """Weights lie in blocks of `vectors` * `lanes` rows: a header, then span after span.

    A dense span is (step, vector, lane, 4 weights). A sparse one is (mask, lane, 4 index bytes), with the
    first step's index in the low half of each byte, then (2 steps, vector, lane, 4 weights). When masks
    are paired, even rows make one vector and odd rows the next, in the order of `in_lane_order`.
    """

    pattern: Pattern
    span: int
    starts: tuple[int, ...]
    lanes: int
    vectors: int
    short_sums: bool = False
    """As for the instruction set."""
    folds_signs: bool = False
    """A negative weight is applied as its magnitude times the complement of the activation. Sparse weights
    are stored as magnitudes, and an index of 8 or more picks a complement."""
    sorts_spans: bool = False
    """Spans whose steps can be added two at a time in 16 bits come first in each block. The header says, in
    32-bit numbers, how many those are and then where each span starts."""

    @property
    def rows(self) -> int:
        return self.vectors * self.lanes

    @property
    def masks(self) -> int:
        return (
            self.vectors // self.pattern.rows_per_mask
            if self.pattern in (Pattern.SPARSE, Pattern.PAIRED)
            else 0
        )

    def mask_of(self, vector: int) -> int:
        return vector // self.pattern.rows_per_mask

    @property
    def steps(self) -> int:
        return 2 if self.masks else self.span // 4

    @property
    def mirrors(self) -> bool:
        """Whether the kernel reads its activations from a copy that has their complements too."""
        return self.folds_signs and self.masks > 0

    @property
    def mirrored_bytes(self) -> int:
        """For each pixel. The spare line keeps pixels from sharing cache sets."""
        return MIRRORED_SPAN * len(self.starts) + CACHE_LINE if self.mirrors else 0

    @property
    def read_starts(self) -> tuple[int, ...]:
        return (
            tuple(range(0, MIRRORED_SPAN * len(self.starts), MIRRORED_SPAN)) if self.mirrors else self.starts
        )

    @property
    def span_bytes(self) -> int:
        return 4 * self.lanes * (self.masks + self.steps * self.vectors)

    @property
    def header_bytes(self) -> int:
        return round_up(4 + 4 * len(self.starts), CACHE_LINE) if self.sorts_spans else 0

    @property
    def block_bytes(self) -> int:
        return self.header_bytes + self.span_bytes * len(self.starts)


def cover(offsets: Array, span: int) -> tuple[int, ...]:
    """The starts of the fewest spans that hold all of the increasing `offsets`."""
    starts, position = [], 0
    while position < len(offsets):
        starts.append(int(offsets[position]))
        position = int(np.searchsorted(offsets, starts[-1] + span))
    return tuple(starts)


def spread(matrix: Array, offsets: Array, starts: tuple[int, ...], span: int) -> Array:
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


def in_lane_order(rows: Array, packing: Packing) -> Array:
    """Moves pairs of rows to the lanes from which `Emitter.interleave` puts them back in order."""
    if packing.pattern is not Pattern.PAIRED:
        return rows
    return rows.reshape(-1, 2, packing.lanes // 4, 4, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


def pack(spans: Array, packing: Packing) -> Array:
    rows, count, _ = spans.shape
    blocks, share = rows // packing.rows, packing.pattern.rows_per_mask
    parts = []
    if not packing.masks:
        weights = np.ascontiguousarray(spans).reshape(rows, count, packing.steps, 4)
    else:
        weights, kept = _compress(spans, packing)
        indices = (kept[:, :, 0] | kept[:, :, 1] << 4).view(np.int32).reshape(blocks, -1, count)
        parts.append(indices.transpose(0, 2, 1))
    words = weights.view(np.int32).reshape(blocks, -1, packing.lanes, share, count, packing.steps)
    parts.append(words.transpose(0, 4, 5, 1, 3, 2).reshape(blocks, count, -1))
    body = np.concatenate(parts, axis=2)
    header = np.zeros((blocks, packing.header_bytes // 4), np.int32)
    if packing.sorts_spans:
        overflows = _may_overflow(weights, packing.folds_signs).reshape(blocks, -1, count).any(axis=1)
        order = np.argsort(overflows, axis=1, kind="stable")
        header[:, 0] = count - overflows.sum(axis=1)
        header[:, 1 : 1 + count] = np.array(packing.read_starts)[order]
        body = body[np.arange(blocks)[:, None], order]
    return np.concatenate([header, body.reshape(blocks, -1)], axis=1).view(np.uint8).ravel()


def _compress(spans: Array, packing: Packing) -> tuple[Array, Array]:
    """The four weights that are kept of each eight, and their indices."""
    kept = _KEPT[_masks(spans, packing.pattern)]
    groups = np.ascontiguousarray(spans).view("<u8")[..., None]
    shifts = np.repeat(kept, packing.pattern.rows_per_mask, axis=0) * np.uint8(8)
    weights = (groups >> shifts).astype(np.uint8).view(np.int8)
    if packing.folds_signs:
        return np.abs(weights), kept + (weights < 0) * np.uint8(_GROUP)
    return weights, kept


def _may_overflow(weights: Array, signed: bool) -> Array:
    """For each row and span, whether some activations would take a sum of two steps beyond 16 bits."""

    def largest_sum(magnitudes: Array) -> Array:
        pairs = magnitudes[..., 0::2].astype(np.int16) + magnitudes[..., 1::2]
        chains = pairs[:, :, :-1:2] + pairs[:, :, 1::2]
        return np.asarray(np.maximum(chains[..., 0], chains[..., 1]).max(axis=2, initial=0), np.int32)

    if signed:
        return 128 * largest_sum(np.abs(weights)) >= 2**15
    return (
        127 * np.maximum(largest_sum(np.maximum(weights, 0)), largest_sum(np.maximum(-weights, 0))) >= 2**15
    )


def _masks(spans: Array, pattern: Pattern) -> Array:
    """A byte for each group of eight, with a bit set for each position in use."""
    masks = np.packbits(spans != 0, axis=-1, bitorder="little")
    return masks[0::2] | masks[1::2] if pattern is Pattern.PAIRED else masks


_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_POPULATION = _BITS.sum(axis=1, dtype=np.uint8)
_KEPT = np.argsort(1 - _BITS, axis=1, kind="stable")[:, : _GROUP // 2].astype(np.uint8)
"""For each mask, four positions that include all those in use."""

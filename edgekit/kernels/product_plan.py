"""The ways to compute one product, best guess first, and the packed weights for each."""

import math
from dataclasses import replace

import numpy as np

from edgekit.arrays import Array
from edgekit.kernels.epilogue import Epilogue
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.layout import CHANNEL_UNIT, MOST_TILE_PIXELS, Encoding, Layout
from edgekit.kernels.packing import (
    SPARSE_SPAN,
    Packing,
    Pattern,
    cover,
    in_lane_order,
    pack,
    sparsest_pattern,
    spread,
)
from edgekit.kernels.product import Product, Tiling
from edgekit.kernels.window import Window

PANEL_BYTES = 128 * 1024
_LEAST_ITEMS = 16
_MOST_VECTORS = 8
_MOST_STACK_BYTES = 256 * 1024
_LEAST_SPANS_TO_SORT = 6
_SUMS_TO_HIDE_LATENCY = 8
_TIME_PER_STEP = {Pattern.FLOAT: 1.0, Pattern.DENSE: 1.0, Pattern.SPARSE: 1.4, Pattern.PAIRED: 1.15}


class ProductPlanner:
    """Takes ONNX's (out, in, height, width) weights: int8, or float32 for a float source."""

    def __init__(
        self,
        isa: InstructionSet,
        source: Layout,
        window: Window,
        epilogue: Epilogue,
        weights: Array,
        groups: int = 1,
    ) -> None:
        self._isa, self._source, self._window, self._epilogue = isa, source, window, epilogue
        self._matrix, self._groups = _as_matrix(weights, groups, epilogue.channels)
        group_bytes = source.channels // self._groups * source.encoding.size
        self._offsets = np.add.outer(window.taps(source), np.arange(group_bytes)).ravel()
        self._vectors = epilogue.channels // self._groups // isa.lanes
        self.macs = weights.size * epilogue.output.pixels

    def candidates(self) -> list[Product]:
        kernels = [
            self._kernel(replace(packing, vectors=vectors), pixels)
            for packing in self._packings()
            for vectors in range(packing.vectors, _MOST_VECTORS + 1, packing.vectors)
            for pixels in range(1, min(self._epilogue.output.pixels, MOST_TILE_PIXELS) + 1)
            if self._vectors % vectors == 0 and self._fits(replace(packing, vectors=vectors), pixels)
        ]
        return sorted(kernels, key=self._estimate)

    def constants(self, kernel: Product, share: float = 1.0) -> list[Array]:
        """The packed weights and the starting sums, for at least that share of the kernel's items."""
        packing, tiling = kernel.packing, kernel.tiling
        rows = math.ceil(share * tiling.panels) * tiling.blocks * packing.rows
        matrix = in_lane_order(self._matrix[:rows], packing)
        if packing.folds_signs:
            starting_sums = -np.minimum(matrix, 0).sum(axis=1, dtype=np.int32)
        else:
            starting_sums = -self._source.encoding.zero * matrix.sum(axis=1, dtype=np.int32)
        if packing.pattern is Pattern.PAIRED:
            starting_sums = starting_sums.reshape(-1, packing.lanes, 2).transpose(0, 2, 1).ravel()
        spans = spread(matrix, self._offsets, packing.starts, packing.span)
        return [pack(spans, packing), starting_sums]

    def _packings(self) -> list[Packing]:
        """One for each pattern that the weights allow, with the narrowest block."""
        isa, offsets = self._isa, self._offsets
        covers = {span: cover(offsets, span) for span in (16, 12, 8, 4)}
        if self._source.encoding is Encoding.FLOAT:
            # Bytes between the inputs could read as NaN, which no zero weight would cancel.
            span = next(span for span, starts in covers.items() if len(starts) * span == len(offsets))
            return [Packing(Pattern.FLOAT, span, covers[span], isa.lanes, 1)]
        span = min(covers, key=lambda span: len(covers[span]) * (span + 0.5))
        folds_signs = isa.short_sums and self._source.encoding is Encoding.SIGNED
        sorts = isa.short_sums and span > 4 and len(covers[SPARSE_SPAN]) >= _LEAST_SPANS_TO_SORT
        dense = Packing(Pattern.DENSE, span, covers[span], isa.lanes, 1, isa.short_sums, folds_signs, sorts)
        sparse = replace(dense, pattern=Pattern.SPARSE, span=SPARSE_SPAN, starts=covers[SPARSE_SPAN])
        sparsest = sparsest_pattern(spread(self._matrix, offsets, sparse.starts, SPARSE_SPAN))
        if sparsest is Pattern.PAIRED and not folds_signs:
            return [dense, sparse, replace(sparse, pattern=Pattern.PAIRED, vectors=2)]
        return [dense] if sparsest is Pattern.DENSE else [dense, sparse]

    def _fits(self, packing: Packing, pixels: int) -> bool:
        corners = self._window.corners(self._source, self._epilogue.output)
        if pixels > self._isa.pointer_registers and not corners.even_step(pixels, self._source.pixel_pitch):
            return False
        if pixels * packing.mirrored_bytes > _MOST_STACK_BYTES:
            return False
        if packing.short_sums:
            operands = 2 * packing.masks + 4 + 2 * (not packing.masks)
        elif packing.masks:
            operands = 2 * packing.masks + packing.vectors
        else:
            operands = (packing.vectors if pixels > 1 else 1) + (
                pixels + packing.vectors if self._isa.holds_spans else 1
            )
        return pixels * packing.vectors + operands <= self._isa.registers

    def _kernel(self, packing: Packing, pixels: int) -> Product:
        blocks, tiles = self._epilogue.channels // packing.rows, -(-self._epilogue.output.pixels // pixels)
        per_panel = max(
            count
            for count in range(1, blocks + 1)
            if blocks % count == 0
            and (
                count == 1
                or (count * packing.block_bytes <= PANEL_BYTES and blocks // count * tiles >= _LEAST_ITEMS)
            )
        )
        tiling = Tiling(pixels, per_panel, blocks // per_panel)
        return Product(self._source, self._window, self._epilogue, packing, tiling, self._groups)

    def _estimate(self, kernel: Product) -> float:
        """Counts what is wasted on loads, on latency and on the last tile."""
        packing, pixels = kernel.packing, kernel.tiling.pixels
        least_sums = 1 if packing.short_sums else _SUMS_TO_HIDE_LATENCY
        step = max(pixels * packing.vectors, least_sums) + 0.25 * pixels + 0.75 * packing.vectors
        steps = len(packing.starts) * packing.steps * _TIME_PER_STEP[packing.pattern]
        return -(-self._epilogue.output.pixels // pixels) * steps * step / packing.vectors


def _as_matrix(weights: Array, groups: int, padded_rows: int) -> tuple[Array, int]:
    """The bytes of rows of (height, width, in). Small groups are joined into whole vectors."""
    rows, inputs = len(weights) // groups, weights.shape[1]
    joined = CHANNEL_UNIT // math.gcd(rows, CHANNEL_UNIT)
    joined = groups if groups % joined else joined
    matrix = np.zeros((padded_rows, *weights.shape[2:], joined, inputs), weights.dtype)
    row = np.arange(len(weights))
    matrix[row, :, :, row // rows % joined] = np.moveaxis(weights, 1, -1)
    return matrix.reshape(padded_rows, -1).view(np.int8), groups // joined

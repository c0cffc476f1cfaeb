"""Chooses the pattern and the tiling for a product, and packs its weights to match."""

import math

import numpy as np

from edgekit.arrays import Array
from edgekit.kernels.epilogue import Epilogue
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.layout import CHANNEL_UNIT, MOST_TILE_PIXELS, Layout
from edgekit.kernels.packing import SPARSE_SPAN, Pattern, cover, pack, sparsest_pattern, spread
from edgekit.kernels.product import Product, Tiling, packed_span_bytes
from edgekit.kernels.window import Window

PANEL_BYTES = 128 * 1024
_LEAST_ITEMS = 16
_SUMS_TO_HIDE_LATENCY = 10
_TIME_PER_BYTE = {Pattern.DENSE: 1.0, Pattern.SPARSE: 0.72, Pattern.PAIRED: 0.55}


def plan_product(
    isa: InstructionSet, source: Layout, window: Window, epilogue: Epilogue, weights: Array, groups: int = 1
) -> tuple[Product, list[Array]]:
    """The kernel, its packed weights and its starting sums, for ONNX's (out, in, height, width) weights."""
    matrix, groups = _as_matrix(weights, groups, epilogue.channels)
    offsets = np.add.outer(window.taps(source), np.arange(source.channels // groups)).ravel()
    vectors = epilogue.channels // groups // isa.lanes

    span = min((16, 12, 8, 4), key=lambda span: len(cover(offsets, span)) * (span + 0.5))
    starts, sparse_starts = cover(offsets, span), cover(offsets, SPARSE_SPAN)
    pattern = sparsest_pattern(spread(matrix, offsets, sparse_starts, SPARSE_SPAN))
    if pattern is Pattern.PAIRED and vectors % 2:
        pattern = Pattern.SPARSE
    if len(sparse_starts) * SPARSE_SPAN * _TIME_PER_BYTE[pattern] < len(starts) * span:
        span, starts = SPARSE_SPAN, sparse_starts
    else:
        pattern = Pattern.DENSE

    pixels, columns = choose_tile(isa, source, window, epilogue.output, pattern, vectors)
    block_bytes = packed_span_bytes(pattern, span, columns * isa.lanes) * len(starts)
    blocks = groups * vectors // columns
    per_panel = _blocks_per_panel(blocks, block_bytes, -(-epilogue.output.pixels // pixels))
    tiling = Tiling(pixels, columns, per_panel, blocks // per_panel)

    starting_sums = -source.encoding.zero * matrix.sum(axis=1, dtype=np.int32)
    if pattern is Pattern.PAIRED:
        starting_sums = starting_sums.reshape(-1, isa.lanes, 2).transpose(0, 2, 1).ravel()
    packed = pack(spread(matrix, offsets, starts, span), pattern, isa.lanes, columns)
    kernel = Product(source, window, epilogue, pattern, span, tuple(starts), tiling, groups)
    return kernel, [packed, starting_sums]


def _as_matrix(weights: Array, groups: int, padded_rows: int) -> tuple[Array, int]:
    """Rows of (height, width, in). Small groups are joined, with zeros between, into whole vectors."""
    rows, inputs = len(weights) // groups, weights.shape[1]
    joined = CHANNEL_UNIT // math.gcd(rows, CHANNEL_UNIT)
    joined = groups if groups % joined else joined
    matrix = np.zeros((padded_rows, *weights.shape[2:], joined, inputs), np.int8)
    row = np.arange(len(weights))
    matrix[row, :, :, row // rows % joined] = np.moveaxis(weights, 1, -1)
    return matrix.reshape(padded_rows, -1), groups // joined


def choose_tile(
    isa: InstructionSet, source: Layout, window: Window, output: Layout, pattern: Pattern, vectors: int
) -> tuple[int, int]:
    """The pixels and vectors that fit in registers and waste the least on loads and on the last tile."""
    corners = window.corners(source, output)

    def fits(pixels: int, columns: int) -> bool:
        masks = 0 if pattern is Pattern.DENSE else columns // pattern.rows_per_mask
        scratch = 1 if pattern is Pattern.DENSE else 2
        addressable = pixels <= isa.pointer_registers or corners.even_step(pixels, source.pixel_pitch)
        return bool(addressable) and (pixels + 1) * columns + masks + scratch <= isa.registers

    def cost(tile: tuple[int, int]) -> float:
        pixels, columns = tile
        step = max(pixels * columns, _SUMS_TO_HIDE_LATENCY) + 0.25 * pixels + 0.75 * columns
        return -(-output.pixels // pixels) * step / columns

    tiles = [
        (pixels, columns)
        for pixels in range(1, min(output.pixels, MOST_TILE_PIXELS) + 1)
        for columns in range(pattern.rows_per_mask, 9, pattern.rows_per_mask)
        if vectors % columns == 0 and fits(pixels, columns)
    ]
    return min(tiles, key=cost)


def _blocks_per_panel(blocks: int, block_bytes: int, tiles: int) -> int:
    return max(
        count
        for count in range(1, blocks + 1)
        if blocks % count == 0
        and (count == 1 or (count * block_bytes <= PANEL_BYTES and blocks // count * tiles >= _LEAST_ITEMS))
    )

"""Convolutions and matrix products: INT8, dense and 2:4, and float32.

Sums are vectors over output channels. A dense step broadcasts four activations to every channel. A sparse
step uses a byte shuffle to pick, of eight activations, the four that each channel kept. A float
step is a dense one whose four bytes are one number.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from edgekit.kernels.emit import F32, I1, I8, I32, I64, Emitter, Index, Int, Value, filled, vector
from edgekit.kernels.epilogue import Epilogue, TileWriter
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.isa.base import Steps
from edgekit.kernels.layout import Encoding, Layout
from edgekit.kernels.packing import Packing, Pattern
from edgekit.kernels.tile import FlatTile
from edgekit.kernels.window import Window

_CACHE_LINE = 64
_STREAMING_LEAD = 2048
_MOST_PREFETCHES_PER_SPAN = 2


@dataclass(frozen=True)
class Tiling:
    pixels: int
    """A tile of pixels by a block of weights stays in registers."""
    blocks: int
    """How many blocks make a panel, whose weights stay in cache while every tile passes."""
    panels: int


@dataclass(frozen=True)
class Product:
    """Its pointers are the source, the packed weights, the starting sums, then the epilogue's."""

    source: Layout
    window: Window
    epilogue: Epilogue
    packing: Packing
    tiling: Tiling
    groups: int = 1

    @property
    def label(self) -> str:
        return self.packing.pattern.value

    @property
    def _tiles(self) -> int:
        return -(-self.epilogue.output.pixels // self.tiling.pixels)

    @property
    def items(self) -> int:
        return self.tiling.panels * self._tiles

    def emit(self, code: Emitter, isa: InstructionSet, pointers: Sequence[Value], item: Int) -> None:
        source, weights, starting_sums, *rest = pointers
        packing, tiling, output = self.packing, self.tiling, self.epilogue.output
        panel, tile = item // self._tiles, item % self._tiles
        place = FlatTile(tile * tiling.pixels, tiling.pixels)
        pixels = place.addresses(source, self.source, self.window.corners(self.source, output))
        writer = TileWriter(isa, self.epilogue, rest, place)
        with code.loop(panel * tiling.blocks, (panel + 1) * tiling.blocks) as blocks:
            channel = blocks.index * packing.rows
            if self.groups > 1:
                group = channel // (self.epilogue.channels // self.groups)
                group_bytes = self.source.channels // self.groups * self.source.encoding.size
                pixels = [code.at(pixel, group * group_bytes) for pixel in pixels]
            block = code.at(weights, blocks.index * packing.block_bytes)
            sums = self._starting_sums(code, isa, code.at(starting_sums, channel * 4)) * tiling.pixels
            chained: Index = 0
            if packing.sorts_spans:
                chained = code.load_index(block)
                sums = self._add_spans(isa, sums, pixels, block, tile, (0, chained), chain=2)
            sums = self._add_spans(isa, sums, pixels, block, tile, (chained, len(packing.starts)), chain=1)
            writer.write(self._in_channel_order(code, sums), channel)

    def _starting_sums(self, code: Emitter, isa: InstructionSet, address: Value) -> list[Value]:
        """They cancel the 128 that shifted activations carry, or the 1 that a complement lacks."""
        kind = vector(F32 if self.packing.pattern is Pattern.FLOAT else I32, isa.lanes)
        columns = range(self.packing.vectors)
        if self.source.encoding is not Encoding.SHIFTED and not self.packing.folds_signs:
            return [kind(None) for _ in columns]
        return [code.load(kind, address, 4 * isa.lanes * column) for column in columns]

    def _add_spans(
        self,
        isa: InstructionSet,
        sums: list[Value],
        pixels: list[Value],
        block: Value,
        tile: Int,
        spans: tuple[Index, Index],
        chain: int,
    ) -> list[Value]:
        code, packing = tile.code, self.packing
        # Each tile fetches its share of the next panel, so that memory is never waited for.
        share = -(-packing.block_bytes // (self._tiles * len(packing.starts)))
        ahead = code.at(
            block, tile * (share * len(packing.starts)) + self.tiling.blocks * packing.block_bytes
        )
        with code.loop(*spans, carried=sums, may_be_empty=packing.sorts_spans) as span:
            if self._tiles == 1:
                # Each weight is used once, so the speed is that of the memory they stream from.
                for line in range(0, packing.span_bytes, _CACHE_LINE):
                    code.prefetch(block, span.index * packing.span_bytes + (line + _STREAMING_LEAD))
            elif self.tiling.panels > 1:
                for line in range(0, share, _CACHE_LINE)[:_MOST_PREFETCHES_PER_SPAN]:
                    code.prefetch(ahead, span.index * share + line)
            if packing.sorts_spans:
                start = code.load_index(block, span.index * 4 + 4)
            else:
                start = code.lookup(packing.starts, span.index)
            inputs = [code.at(pixel, start) for pixel in pixels]
            packed = code.at(block, span.index * packing.span_bytes + packing.header_bytes)
            add = self._add_sparse if packing.masks else self._add_dense
            add(_Span(code, isa, packing, packed, chain), span.carried, inputs)
        return span.carried

    def _add_dense(self, span: "_Span", sums: list[Value], inputs: list[Value]) -> None:
        code, isa, packing = span.code, span.isa, self.packing
        for first in range(0, packing.steps, span.chain):
            steps = range(first, min(first + span.chain, packing.steps))
            for pixel, address in enumerate(inputs):
                fours = [isa.broadcast_step(code, address, step) for step in steps]
                for column in range(packing.vectors):
                    factors = [(four, span.weights(s, column)) for four, s in zip(fours, steps, strict=True)]
                    place = pixel * packing.vectors + column
                    sums[place] = span.add_dense(sums[place], factors)

    def _add_sparse(self, span: "_Span", sums: list[Value], inputs: list[Value]) -> None:
        code, isa, packing = span.code, span.isa, self.packing
        share, indices = packing.pattern.rows_per_mask, [span.indices(mask) for mask in range(packing.masks)]
        for pixel, address in enumerate(inputs):
            tables = span.tables(address)
            for mask in range(packing.masks):
                kept = [isa.pick(code, *pair) for pair in zip(tables, indices[mask], strict=True)]
                for column in range(mask * share, (mask + 1) * share):
                    factors = [(kept[step], span.weights(step, column)) for step in range(2)]
                    if packing.folds_signs:
                        factors = [(magnitudes, activations) for activations, magnitudes in factors]
                    place = pixel * packing.vectors + column
                    for first in range(0, 2, span.chain):
                        sums[place] = isa.dot(code, sums[place], factors[first : first + span.chain])

    def _in_channel_order(self, code: Emitter, sums: list[Value]) -> list[list[Value]]:
        if self.packing.pattern is Pattern.PAIRED:
            pairs = zip(sums[0::2], sums[1::2], strict=True)
            sums = [half for even, odd in pairs for half in code.interleave(even, odd)]
        vectors = self.packing.vectors
        return [sums[start : start + vectors] for start in range(0, len(sums), vectors)]


def fold_signs(code: Emitter, activations: Value, weights: Value) -> tuple[Value, Value]:
    """Factors whose product falls short by the magnitude of each negative weight. The first is unsigned."""
    signs = code.ir.ashr(weights, filled(weights, 7))
    return code.elementwise("abs", weights, I1(0)), code.ir.xor(activations, signs)


@dataclass(frozen=True)
class _Span:
    """Reads what one turn of the inner loop needs."""

    code: Emitter
    isa: InstructionSet
    packing: Packing
    address: Value
    chain: int
    """How many steps go into one `dot`."""

    def weights(self, step: int, column: int) -> Value:
        packing, width = self.packing, 4 * self.isa.lanes
        # Long chains leave no registers for weights, and the multiply can read them from the cache.
        reloads = packing.short_sums and packing.vectors > 1 and not packing.folds_signs
        load = self.code.reload if reloads else self.code.load
        return load(
            vector(I8, width), self.address, (packing.masks + step * packing.vectors + column) * width
        )

    def add_dense(self, sums: Value, factors: Steps) -> Value:
        code = self.code
        if self.packing.pattern is Pattern.FLOAT:
            return code.elementwise("fma", *(code.cast(factor, F32) for factor in factors[0]), sums)
        if self.packing.folds_signs:
            factors = [fold_signs(code, *pair) for pair in factors]
        return self.isa.dot(code, sums, factors)

    def indices(self, mask: int) -> tuple[Value, Value]:
        code, width = self.code, 4 * self.isa.lanes
        both = code.load(vector(I8, width), self.address, mask * width)
        if self.packing.folds_signs:
            return code.ir.and_(both, filled(both, 15)), code.ir.lshr(both, filled(both, 4))
        first, second = self.isa.split_indices(code, both)
        return first, code.ir.or_(second, filled(second, 8))

    def tables(self, pixel: Value) -> list[Value]:
        """For each step, the 16 bytes to pick from, repeated to fill a vector."""
        code, repeats = self.code, self.isa.lanes // 4
        if not self.packing.folds_signs:
            return [code.shuffle([code.load(vector(I8, 16), pixel)], [*range(16)] * repeats)] * 2
        eights = (code.splat(code.load(I64, pixel, 8 * step), 2 * repeats) for step in range(2))
        return [code.cast(code.ir.xor(eight, eight.type([0, -1] * repeats)), I8) for eight in eights]

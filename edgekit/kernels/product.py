"""INT8 convolutions and matrix products, dense and 2:4.

Sums are vectors over output channels. A dense step broadcasts four activations to every channel. A sparse
step broadcasts eight, and a byte shuffle picks the four that each channel kept.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from edgekit.kernels.emit import I8, I32, I64, Emitter, Int, Value, vector
from edgekit.kernels.epilogue import Epilogue, TileWriter, tile_addresses
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.layout import Encoding, Layout
from edgekit.kernels.packing import Pattern
from edgekit.kernels.window import Window

_CACHE_LINE = 64
_MOST_PREFETCHES_PER_SPAN = 2


@dataclass(frozen=True)
class Tiling:
    pixels: int
    vectors: int
    """A tile of pixels by a block of vectors stays in registers."""
    blocks: int
    """How many blocks make a panel, whose weights stay in cache while every tile passes."""
    panels: int


@dataclass(frozen=True)
class Product:
    """Its pointers are the source, the packed weights, the starting sums, then the epilogue's."""

    source: Layout
    window: Window
    epilogue: Epilogue
    pattern: Pattern
    span: int
    span_starts: tuple[int, ...]
    tiling: Tiling
    groups: int = 1

    @property
    def label(self) -> str:
        return f"int8 {self.pattern.value}"

    @property
    def _tiles(self) -> int:
        return -(-self.epilogue.output.pixels // self.tiling.pixels)

    @property
    def items(self) -> int:
        return self.tiling.panels * self._tiles

    def emit(self, code: Emitter, isa: InstructionSet, pointers: Sequence[Value], item: Int) -> None:
        source, weights, starting_sums, *rest = pointers
        tiling, output = self.tiling, self.epilogue.output
        panel, tile = item // self._tiles, item % self._tiles
        first = tile * tiling.pixels
        corners = self.window.corners(self.source, output)
        pixels = tile_addresses(source, self.source, corners, first, tiling.pixels)
        writer = TileWriter(isa, self.epilogue, rest, first, tiling.pixels)
        span_bytes = packed_span_bytes(self.pattern, self.span, tiling.vectors * isa.lanes)
        block_bytes = span_bytes * len(self.span_starts)
        with code.loop(panel * tiling.blocks, (panel + 1) * tiling.blocks) as blocks:
            channel = blocks.index * (tiling.vectors * isa.lanes)
            block = code.at(weights, blocks.index * block_bytes)
            group = channel // (self.epilogue.channels // self.groups) if self.groups > 1 else 0
            zeros = self._starting_sums(code, isa, code.at(starting_sums, channel * 4)) * tiling.pixels
            # Each tile fetches its share of the next panel, so that memory is never waited for.
            share = -(-span_bytes // self._tiles)
            ahead = code.at(block, tile * (share * len(self.span_starts)) + tiling.blocks * block_bytes)
            with code.loop(0, len(self.span_starts), carried=zeros) as spans:
                if tiling.panels > 1:
                    for line in range(0, share, _CACHE_LINE)[:_MOST_PREFETCHES_PER_SPAN]:
                        code.prefetch(ahead, spans.index * share + line)
                start = code.lookup(self.span_starts, spans.index) + group * (
                    self.source.channels // self.groups
                )
                inputs = [code.at(pixel, start) for pixel in pixels]
                add_span = self._add_dense if self.pattern is Pattern.DENSE else self._add_sparse
                add_span(code, isa, spans.carried, inputs, code.at(block, spans.index * span_bytes))
            writer.write(self._in_channel_order(code, spans.carried), channel)

    def _starting_sums(self, code: Emitter, isa: InstructionSet, address: Value) -> list[Value]:
        """They cancel the 128 that shifted activations carry."""
        kind, columns = vector(I32, isa.lanes), range(self.tiling.vectors)
        if self.source.encoding is not Encoding.SHIFTED:
            return [kind(None) for _ in columns]
        return [code.load(kind, address, 4 * isa.lanes * column) for column in columns]

    def _add_dense(
        self, code: Emitter, isa: InstructionSet, sums: list[Value], inputs: list[Value], packed: Value
    ) -> None:
        vectors, signed = self.tiling.vectors, self.source.encoding is Encoding.SIGNED
        for step in range(self.span // 4):
            weights = _load_vectors(code, isa, packed, step * vectors, vectors)
            for pixel, address in enumerate(inputs):
                four = code.cast(code.splat(code.load(I32, address, 4 * step), isa.lanes), I8)
                for column, weight in enumerate(weights):
                    place = pixel * vectors + column
                    sums[place] = isa.dot(code, sums[place], four, weight, signed)

    def _add_sparse(
        self, code: Emitter, isa: InstructionSet, sums: list[Value], inputs: list[Value], packed: Value
    ) -> None:
        vectors, signed = self.tiling.vectors, self.source.encoding is Encoding.SIGNED
        share = self.pattern.rows_per_mask
        masks = vectors // share
        indices = [isa.split_indices(code, both) for both in _load_vectors(code, isa, packed, 0, masks)]
        for step in range(2):
            weights = _load_vectors(code, isa, packed, masks + step * vectors, vectors)
            for pixel, address in enumerate(inputs):
                eight = code.cast(code.splat(code.load(I64, address, 8 * step), isa.lanes // 2), I8)
                for mask in range(masks):
                    kept = isa.pick(code, eight, indices[mask][step])
                    for column in range(mask * share, (mask + 1) * share):
                        place = pixel * vectors + column
                        sums[place] = isa.dot(code, sums[place], kept, weights[column], signed)

    def _in_channel_order(self, code: Emitter, sums: list[Value]) -> list[list[Value]]:
        if self.pattern is Pattern.PAIRED:
            pairs = zip(sums[0::2], sums[1::2], strict=True)
            sums = [half for even, odd in pairs for half in code.interleave(even, odd)]
        vectors = self.tiling.vectors
        return [sums[start : start + vectors] for start in range(0, len(sums), vectors)]


def packed_span_bytes(pattern: Pattern, span: int, rows: int) -> int:
    return span * rows if pattern is Pattern.DENSE else span // 2 * rows + 4 * rows // pattern.rows_per_mask


def _load_vectors(code: Emitter, isa: InstructionSet, address: Value, first: int, count: int) -> list[Value]:
    width = 4 * isa.lanes
    return [code.load(vector(I8, width), address, (first + index) * width) for index in range(count)]

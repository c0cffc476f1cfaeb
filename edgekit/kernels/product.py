"""Convolutions and matrix products: INT8, dense and 2:4, and float32."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgekit.kernels.emit import F32, I32, Emitter, Index, Int, Value, vector
from edgekit.kernels.epilogue import Epilogue, TileWriter
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.layout import CACHE_LINE, Encoding, Layout
from edgekit.kernels.packing import Packing, Pattern
from edgekit.kernels.reach import Pixels, Reach
from edgekit.kernels.spans import Span, mirror_spans
from edgekit.kernels.tile import FlatTile
from edgekit.kernels.window import Window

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

    def reach(self) -> list[Reach | None]:
        if self.tiling.panels > 1:
            return []
        output = self.epilogue.output
        pixels = Pixels.in_tiles(output, self.tiling.pixels)
        return [self.window.reach(self.source, output, pixels), None, None, *self.epilogue.reach(pixels)]

    def emit(self, code: Emitter, isa: InstructionSet, pointers: Sequence[Value], item: Int) -> None:
        source, weights, starting_sums, *rest = pointers
        packing, tiling, output = self.packing, self.tiling, self.epilogue.output
        panel, tile = item // self._tiles, item % self._tiles
        place = FlatTile(tile * tiling.pixels, tiling.pixels)
        pixels = place.addresses(source, self.source, self.window.corners(self.source, output))
        writer = TileWriter(isa, self.epilogue, rest, place)
        if packing.mirrors and self.groups == 1:
            pixels = mirror_spans(code, packing, pixels)
        with code.loop(panel * tiling.blocks, (panel + 1) * tiling.blocks) as blocks:
            channel = blocks.index * packing.rows
            if self.groups > 1:
                group = channel // (self.epilogue.channels // self.groups)
                group_bytes = self.source.channels // self.groups * self.source.encoding.size
                pixels = [code.at(pixel, group * group_bytes) for pixel in pixels]
                pixels = mirror_spans(code, packing, pixels) if packing.mirrors else pixels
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
                for line in range(0, packing.span_bytes, CACHE_LINE):
                    code.prefetch(block, span.index * packing.span_bytes + (line + _STREAMING_LEAD))
            elif self.tiling.panels > 1:
                for line in range(0, share, CACHE_LINE)[:_MOST_PREFETCHES_PER_SPAN]:
                    code.prefetch(ahead, span.index * share + line)
            if packing.sorts_spans:
                start = code.load_index(block, span.index * 4 + 4)
            else:
                start = code.lookup(packing.read_starts, span.index)
            inputs = [code.at(pixel, start) for pixel in pixels]
            packed = code.at(block, span.index * packing.span_bytes + packing.header_bytes)
            Span(code, isa, packing, packed, chain).add(span.carried, inputs)
        return span.carried

    def _in_channel_order(self, code: Emitter, sums: list[Value]) -> list[list[Value]]:
        if self.packing.pattern is Pattern.PAIRED:
            pairs = zip(sums[0::2], sums[1::2], strict=True)
            sums = [half for even, odd in pairs for half in code.interleave(even, odd)]
        vectors = self.packing.vectors
        return [sums[start : start + vectors] for start in range(0, len(sums), vectors)]

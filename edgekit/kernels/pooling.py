"""Pooling, and the kernel that is only an epilogue."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgekit.kernels.emit import F32, I8, I32, Emitter, Int, Value, vector
from edgekit.kernels.epilogue import Epilogue, TileWriter, load_codes
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.layout import CHANNEL_UNIT, Encoding, Layout, round_up
from edgekit.kernels.window import Window


def block_vectors(isa: InstructionSet, channels: int) -> int:
    """How many vectors to handle at once, so that whole blocks make up the padded `channels`."""
    return max(count for count in (1, 2, 3, 4) if channels // isa.lanes % count == 0)


@dataclass(frozen=True)
class MaxPool:
    """Codes to codes of the same scale and encoding, without dilation. Its pointers are source, output."""

    source: Layout
    window: Window
    output: Layout
    label = "max pool"

    @property
    def items(self) -> int:
        return self.output.batch * self.output.height

    def emit(self, code: Emitter, isa: InstructionSet, pointers: Sequence[Value], item: Int) -> None:
        source, window = self.source, self.window
        image, row = item // self.output.height, item % self.output.height
        channels = round_up(source.channels, CHANNEL_UNIT)
        width = max(width for width in (16, 32, 64) if channels % width == 0)
        larger = "umax" if source.encoding is Encoding.SHIFTED else "smax"

        def positions(axis: int, place: Int, length: int) -> list[Int]:
            # Padding must never win, so a position outside stands in for the edge, which is in the window.
            first = place * window.strides[axis] - window.pads[axis]
            return [(first + tap).at_least(0).at_most(length - 1) for tap in range(window.size[axis])]

        rows = [code.at(pointers[0], source.offset(image, y, 0)) for y in positions(0, row, source.height)]
        with code.loop(0, self.output.width) as column:
            offsets = [x * source.pixel_pitch for x in positions(1, column.index, source.width)]
            target = code.at(pointers[1], self.output.offset(image, row, column.index))
            with code.loop(0, channels, width) as channel:
                best = None
                for start in rows:
                    for offset in offsets:
                        codes = code.load(vector(I8, width), start, offset + channel.index)
                        best = codes if best is None else code.elementwise(larger, best, codes)
                code.store(best, target, channel.index)


@dataclass(frozen=True)
class ImageSum:
    """Each channel's codes summed over the image. Its pointers are the source, then the epilogue's."""

    source: Layout
    epilogue: Epilogue
    label = "global pool"

    @property
    def _width(self) -> int:
        return max(width for width in (16, 32, 64) if self.epilogue.channels % width == 0)

    @property
    def items(self) -> int:
        return self.source.batch * self.epilogue.channels // self._width

    def emit(self, code: Emitter, isa: InstructionSet, pointers: Sequence[Value], item: Int) -> None:
        source, blocks = self.source, self.epilogue.channels // self._width
        image, channel = item // blocks, item % blocks * self._width
        zeros = [vector(I32, isa.lanes)(None)] * (self._width // isa.lanes)
        with code.loop(0, source.height, carried=zeros) as rows:
            with code.loop(0, source.width, carried=rows.carried) as columns:
                pixel = code.at(pointers[0], source.offset(image, rows.index, columns.index) + channel)
                columns.carried = [
                    code.ir.add(total, load_codes(code, source.encoding, isa.lanes, pixel, index * isa.lanes))
                    for index, total in enumerate(columns.carried)
                ]
            rows.carried = columns.carried
        TileWriter(isa, self.epilogue, pointers[1:], image, 1).write([rows.carried], channel)


@dataclass(frozen=True)
class Pointwise:
    """A formula of tensors alone. Its pointers are the epilogue's."""

    epilogue: Epilogue
    label = "pointwise"

    @property
    def _tile(self) -> int:
        return min(4, self.epilogue.output.pixels)

    @property
    def items(self) -> int:
        return -(-self.epilogue.output.pixels // self._tile)

    def emit(self, code: Emitter, isa: InstructionSet, pointers: Sequence[Value], item: Int) -> None:
        vectors = block_vectors(isa, self.epilogue.channels)
        writer = TileWriter(isa, self.epilogue, pointers, item * self._tile, self._tile)
        with code.loop(0, self.epilogue.channels, vectors * isa.lanes) as channel:
            writer.write([[vector(F32, isa.lanes)(None)] * vectors] * self._tile, channel.index)

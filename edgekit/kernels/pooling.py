"""Pooling, and the kernel that is only an epilogue."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.kernels.arithmetic import greater
from edgekit.kernels.emit import F32, I8, I32, Emitter, Int, Value, vector
from edgekit.kernels.epilogue import Epilogue, TileWriter, load_codes, load_floats
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.layout import CHANNEL_UNIT, Encoding, Layout, round_up
from edgekit.kernels.reach import Pixels, Reach, in_each_image
from edgekit.kernels.tile import FlatTile, block_vectors
from edgekit.kernels.window import Window


@dataclass(frozen=True)
class MaxPool:
    """Keeps the scale and the encoding, and has no dilation. Its pointers are source, output."""

    source: Layout
    window: Window
    output: Layout
    label = "max pool"

    @property
    def items(self) -> int:
        return self.output.batch * self.output.height

    def reach(self) -> list[Reach | None]:
        tops = np.arange(self.output.height) * self.window.strides[0] - self.window.pads[0]
        rows = np.clip([tops, tops + self.window.size[0] - 1], 0, self.source.height - 1)
        return [in_each_image(self.source, *rows), Pixels.in_rows(self.output).along(self.output)]

    def emit(self, code: Emitter, isa: InstructionSet, pointers: Sequence[Value], item: Int) -> None:
        source, window = self.source, self.window
        image, row = item // self.output.height, item % self.output.height
        size = round_up(source.channels, CHANNEL_UNIT) * source.encoding.size
        width = max(width for width in (16, 32, 64) if size % width == 0)

        def larger(a: Value, b: Value) -> Value:
            if source.encoding is Encoding.FLOAT:
                return greater(code, code.cast(a, F32), code.cast(b, F32))
            return code.elementwise("umax" if source.encoding is Encoding.SHIFTED else "smax", a, b)

        def positions(axis: int, place: Int, length: int) -> list[Int]:
            # Padding must never win, so a position outside stands in for the edge, which is in the window.
            first = place * window.strides[axis] - window.pads[axis]
            return [(first + tap).at_least(0).at_most(length - 1) for tap in range(window.size[axis])]

        rows = [code.at(pointers[0], source.offset(image, y, 0)) for y in positions(0, row, source.height)]
        with code.loop(0, self.output.width) as column:
            offsets = [x * source.pixel_pitch for x in positions(1, column.index, source.width)]
            target = code.at(pointers[1], self.output.offset(image, row, column.index))
            with code.loop(0, size, width) as part:
                taps = (code.load(vector(I8, width), y, x + part.index) for y in rows for x in offsets)
                code.store(functools.reduce(larger, taps), target, part.index)


@dataclass(frozen=True)
class ImageSum:
    """Each channel summed over the image. Its pointers are the source, then the epilogue's."""

    source: Layout
    epilogue: Epilogue
    centre: Layout | None = None
    """With these floats for each image, whose pointer comes second, it sums squared distances from them."""
    label = "global pool"

    @property
    def _width(self) -> int:
        return max(width for width in (16, 32, 64) if self.epilogue.channels % width == 0)

    @property
    def items(self) -> int:
        return self.source.batch * self.epilogue.channels // self._width

    def emit(self, code: Emitter, isa: InstructionSet, pointers: Sequence[Value], item: Int) -> None:
        source, blocks = self.source, self.epilogue.channels // self._width
        image, channel, size = item // blocks, item % blocks * self._width, source.encoding.size
        kind, load, add = I32, load_codes, code.ir.add
        if source.encoding is Encoding.FLOAT or self.centre:
            kind, load, add = F32, load_floats, code.ir.fadd
        starts = [channel + start for start in range(0, self._width, isa.lanes)]
        zeros = [vector(kind, isa.lanes)(None)] * len(starts)
        if self.centre:
            centre = code.at(pointers[1], self.centre.offset(image, 0, 0))
            centres = [code.load(vector(F32, isa.lanes), centre, start * 4) for start in starts]
        # Each row has its own sum, since one long sum of floats loses their last digits.
        with code.loop(0, source.height, carried=zeros) as rows:
            with code.loop(0, source.width, carried=zeros) as columns:
                pixel = code.at(pointers[0], source.offset(image, rows.index, columns.index))
                terms = [load(code, source.encoding, isa.lanes, pixel, start * size) for start in starts]
                if self.centre:
                    terms = [code.ir.fmul(gap, gap) for gap in map(code.ir.fsub, terms, centres)]
                columns.carried = list(map(add, columns.carried, terms))
            rows.carried = list(map(add, rows.carried, columns.carried))
        writer = TileWriter(isa, self.epilogue, pointers[2 if self.centre else 1 :], FlatTile(image, 1))
        writer.write([rows.carried], channel)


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

    def reach(self) -> list[Reach | None]:
        return self.epilogue.reach(Pixels.in_tiles(self.epilogue.output, self._tile))

    def emit(self, code: Emitter, isa: InstructionSet, pointers: Sequence[Value], item: Int) -> None:
        vectors = block_vectors(isa, self.epilogue.channels)
        writer = TileWriter(isa, self.epilogue, pointers, FlatTile(item * self._tile, self._tile))
        with code.loop(0, self.epilogue.channels, vectors * isa.lanes) as channel:
            writer.write([[vector(F32, isa.lanes)(None)] * vectors] * self._tile, channel.index)

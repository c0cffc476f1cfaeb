"""Between a camera's uint8 frames and the arena, where each pixel holds a square block of the frame's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.kernels.arithmetic import greater, lesser
from edgekit.kernels.emit import F32, I8, Emitter, Int, Value, filled, vector
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.layout import Encoding, Layout, round_up
from edgekit.kernels.reach import Pixels, Reach, in_each_image


@dataclass(frozen=True)
class _Blocks:
    """Its pointers are the frame (batch, height, width, channels) and the tensor, which may reach further."""

    layout: Layout
    block: int
    height: int
    width: int

    @property
    def _channels(self) -> int:
        return self.layout.channels // self.block**2

    def _frame_row(self, code: Emitter, frame: Value, image: Int, row: Int) -> Value:
        return code.at(frame, (image * self.height + row) * (self.width * self._channels))


@dataclass(frozen=True)
class ImportFrame(_Blocks):
    """Stores each byte less 128 as a code, so nothing is lost. Beyond the frame, its last pixels repeat."""

    label = "input"

    @property
    def items(self) -> int:
        return self.layout.batch * self.layout.height

    def reach(self) -> list[Reach | None]:
        return [None, Pixels.in_rows(self.layout).along(self.layout)]

    def emit(self, code: Emitter, isa: InstructionSet, pointers: Sequence[Value], item: Int) -> None:
        layout, block, channels = self.layout, self.block, self._channels
        image, row = item // layout.height, item % layout.height
        rows = [
            self._frame_row(code, pointers[0], image, (row * block + down).at_most(self.height - 1))
            for down in range(block)
        ]
        whole = self.width // block
        for start, stop, run in ((0, whole, block), (whole, layout.width, 1)):
            if start == stop:
                continue
            with code.loop(start, stop) as column:
                pixel = code.at(pointers[1], layout.offset(image, row, column.index))
                for down, across in self._runs(run):
                    place = column.index * block + across
                    place = place if stop == whole else place.at_most(self.width - 1)
                    values = code.load(vector(I8, run * channels), rows[down], place * channels)
                    if layout.encoding is not Encoding.SHIFTED:
                        values = code.ir.xor(values, filled(values, -128))
                    code.store(values, pixel, (down * block + across) * channels)

    def _runs(self, length: int) -> Iterator[tuple[int, int]]:
        return ((down, across) for down in range(self.block) for across in range(0, self.block, length))


@dataclass(frozen=True)
class ExportFrame(_Blocks):
    """Clips floats to 0 to 255 and rounds them, ties to even. A third pointer is to their scale."""

    label = "output"

    @property
    def items(self) -> int:
        return self.layout.batch * self.height

    def reach(self) -> list[Reach | None]:
        rows = np.arange(self.height) // self.block
        return [None, in_each_image(self.layout, rows, rows), None]

    def emit(self, code: Emitter, isa: InstructionSet, pointers: Sequence[Value], item: Int) -> None:
        layout, block, channels = self.layout, self.block, self._channels
        image, row = item // self.height, item % self.height
        target = self._frame_row(code, pointers[0], image, row)
        source = code.at(
            pointers[1], layout.offset(image, row // block, 0) + row % block * (4 * block * channels)
        )
        scale = code.splat(code.load(F32, pointers[2]), isa.lanes)

        def write(column: Int, count: int) -> None:
            """The first `count` pixels in this row of a block."""
            parts = []
            for start in range(0, round_up(count * channels, isa.lanes), isa.lanes):
                floats = code.load(vector(F32, isa.lanes), source, column * layout.pixel_pitch + 4 * start)
                floats = greater(code, code.ir.fmul(floats, scale), filled(floats, 0))
                rounded = isa.round(code, lesser(code, floats, filled(floats, 255)))
                parts.append(code.ir.trunc(rounded, vector(I8, isa.lanes)))
            for index, part in enumerate(parts):
                kept = code.shuffle([part], range(min(isa.lanes, count * channels - index * isa.lanes)))
                code.store(kept, target, column * (block * channels) + index * isa.lanes)

        whole, rest = divmod(self.width, block)
        if whole:
            with code.loop(0, whole) as column:
                write(column.index, block)
        if rest:
            write(code.number(whole), rest)

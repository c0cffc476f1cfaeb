"""Between the caller's float32 arrays and the arena.

An outside array is planar (batch, channels, height, width) or, like the arena, has its channels last.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from edgekit.kernels.arithmetic import greater, lesser
from edgekit.kernels.emit import F32, I8, Emitter, Int, Value, filled, vector
from edgekit.kernels.epilogue import encode, load_floats
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.layout import Encoding, Layout

_MOST_PLANES_AT_ONCE = 8


@dataclass(frozen=True)
class _Transfer:
    """Its pointers are the outside array, the tensor in the arena, and the float32 scale of its codes."""

    layout: Layout
    planar: bool

    @property
    def _transposes(self) -> bool:
        return self.planar and self.layout.height * self.layout.width > 1

    @property
    def items(self) -> int:
        return self.layout.batch * self.layout.height if self._transposes else self.layout.pixels

    def emit(self, code: Emitter, isa: InstructionSet, pointers: Sequence[Value], item: Int) -> None:
        outside, inside, scale = pointers
        layout, size = self.layout, self.layout.encoding.size
        scale = code.load(F32, scale)
        if not self._transposes:
            with code.pieces(layout.channels, isa.lanes) as (channel, count):
                floats = code.at(outside, (item * layout.channels + channel) * 4)
                stored = code.at(inside, layout.walk().offset(item) + channel * size)
                self._move(code, isa, scale, [floats], [stored], count, transposed=False)
            return
        image, row = item // layout.height, item % layout.height
        plane = layout.height * layout.width * 4
        with (
            code.pieces(layout.channels, _MOST_PLANES_AT_ONCE) as (channel, planes),
            code.pieces(layout.width, isa.lanes) as (column, count),
        ):
            floats = code.at(
                outside, (image * layout.channels + channel) * plane + (row * layout.width + column) * 4
            )
            stored = code.at(inside, layout.offset(image, row, column) + channel * size)
            rows = [code.at(floats, index * plane) for index in range(planes)]
            pixels = [code.at(stored, index * layout.pixel_pitch) for index in range(count)]
            self._move(code, isa, scale, rows, pixels, count, transposed=True)

    def _move(
        self,
        code: Emitter,
        isa: InstructionSet,
        scale: Value,
        outside: list[Value],
        inside: list[Value],
        count: int,
        transposed: bool,
    ) -> None:
        """Moves `count` floats at each outside address. When transposed, each has its own inside address."""
        raise NotImplementedError


@dataclass(frozen=True)
class Import(_Transfer):
    """Quantises as ONNX's QuantizeLinear does, if the layout holds codes."""

    label = "input"

    def _move(
        self,
        code: Emitter,
        isa: InstructionSet,
        scale: Value,
        outside: list[Value],
        inside: list[Value],
        count: int,
        transposed: bool,
    ) -> None:
        rows = [self._encode(code, isa, scale, code.load(vector(F32, count), row)) for row in outside]
        if not transposed:
            code.store(rows[0], inside[0])
            return
        planes = len(rows)
        pixels = code.shuffle(
            rows, (plane * count + pixel for pixel in range(count) for plane in range(planes))
        )
        if self.layout.room == planes:
            code.store(pixels, inside[0])
            return
        for pixel, address in enumerate(inside):
            code.store(code.shuffle([pixels], range(pixel * planes, (pixel + 1) * planes)), address)

    def _encode(self, code: Emitter, isa: InstructionSet, scale: Value, floats: Value) -> Value:
        encoding, count = self.layout.encoding, floats.type.count
        if encoding is Encoding.FLOAT:
            return floats
        whole = code.shuffle([floats], (lane % count for lane in range(isa.lanes)))
        low = 0 if encoding is Encoding.POSITIVE else -128
        steps = greater(code, code.ir.fdiv(whole, code.splat(scale, isa.lanes)), filled(whole, low))
        rounded = isa.round(code, lesser(code, steps, filled(whole, 127)))
        return encode(code, code.ir.trunc(code.shuffle([rounded], range(count)), vector(I8, count)), encoding)


@dataclass(frozen=True)
class Export(_Transfer):
    label = "output"

    def _move(
        self,
        code: Emitter,
        isa: InstructionSet,
        scale: Value,
        outside: list[Value],
        inside: list[Value],
        count: int,
        transposed: bool,
    ) -> None:
        width = len(outside) if transposed else count
        pixels = [load_floats(code, self.layout.encoding, width, address, 0) for address in inside]
        for plane, address in enumerate(outside):
            picks = range(plane, count * width, width) if transposed else range(count)
            code.store(code.ir.fmul(code.shuffle(pixels, picks), code.splat(scale, count)), address)

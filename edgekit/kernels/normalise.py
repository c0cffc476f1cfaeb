"""Layer norm and softmax, across each pixel's channels. Pointers: the source, then the epilogue's."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from edgekit.kernels.arithmetic import exp, greater
from edgekit.kernels.emit import F32, I32, Emitter, Int, Value, filled, vector
from edgekit.kernels.epilogue import Epilogue, TileWriter, load_floats
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.layout import Layout
from edgekit.kernels.reach import Pixels, Reach
from edgekit.kernels.tile import FlatTile, block_vectors

_Map = Callable[[Value], Value]


@dataclass(frozen=True)
class _AcrossChannels:
    source: Layout
    epilogue: Epilogue

    @property
    def items(self) -> int:
        return self.source.pixels

    def reach(self) -> list[Reach | None]:
        pixels = Pixels.in_tiles(self.source, 1)
        return [pixels.along(self.source), *self.epilogue.reach(pixels)]


@dataclass(frozen=True)
class LayerNorm(_AcrossChannels):
    epsilon: float
    label = "layer norm"

    def emit(self, code: Emitter, isa: InstructionSet, pointers: Sequence[Value], item: Int) -> None:
        pixel = _Pixel(self, isa, pointers, item)
        total = pixel.reduce(code.ir.fadd, 0.0, lambda x: x)
        share = filled(total, 1 / self.source.channels)
        mean = code.ir.fmul(total, share)
        squares = pixel.reduce(code.ir.fadd, 0.0, lambda x: code.ir.fmul(*[code.ir.fsub(x, mean)] * 2))
        variance = code.elementwise("fma", squares, share, filled(share, self.epsilon))
        gain = code.ir.fdiv(filled(share, 1.0), code.elementwise("sqrt", variance))
        pixel.write(lambda x: code.ir.fmul(code.ir.fsub(x, mean), gain))


@dataclass(frozen=True)
class Softmax(_AcrossChannels):
    scale: float
    """Of the source's values; positive."""
    label = "softmax"

    def emit(self, code: Emitter, isa: InstructionSet, pointers: Sequence[Value], item: Int) -> None:
        pixel = _Pixel(self, isa, pointers, item)
        peak = pixel.reduce(functools.partial(greater, code), -math.inf, lambda x: x)

        def weight(x: Value) -> Value:
            return exp(code, code.ir.fmul(code.ir.fsub(x, peak), filled(x, self.scale)))

        gain = code.ir.fdiv(filled(peak, 1.0), pixel.reduce(code.ir.fadd, 0.0, weight))
        pixel.write(lambda x: code.ir.fmul(weight(x), gain))


class _Pixel:
    def __init__(
        self, kernel: _AcrossChannels, isa: InstructionSet, pointers: Sequence[Value], item: Int
    ) -> None:
        self._code, self._lanes, self._source = item.code, isa.lanes, kernel.source
        self._padded = kernel.epilogue.channels
        self._vectors = block_vectors(isa, self._padded)
        self._address = item.code.at(pointers[0], kernel.source.walk().offset(item))
        self._writer = TileWriter(isa, kernel.epilogue, pointers[1:], FlatTile(item, 1))

    def reduce(self, combine: Callable[[Value, Value], Value], neutral: float, term: _Map) -> Value:
        """The result, in every lane."""
        code, lanes = self._code, self._lanes
        nothing = vector(F32, lanes)([neutral] * lanes)
        with code.loop(0, self._padded, self._vectors * lanes, [nothing] * self._vectors) as block:
            for index, values in enumerate(map(term, self._load(block.index))):
                if self._source.channels < self._padded:
                    left = code.ir.trunc((block.index * -1 + self._source.channels).value, I32)
                    places = vector(I32, lanes)(list(range(index * lanes, (index + 1) * lanes)))
                    is_real = code.ir.icmp_signed("<", places, code.splat(left, lanes))
                    values = code.ir.select(is_real, values, nothing)
                block.carried[index] = combine(block.carried[index], values)
        return code.across_lanes(combine, functools.reduce(combine, block.carried))

    def write(self, term: _Map) -> None:
        with self._code.loop(0, self._padded, self._vectors * self._lanes) as block:
            self._writer.write([list(map(term, self._load(block.index)))], block.index)

    def _load(self, channel: Int) -> list[Value]:
        encoding, lanes = self._source.encoding, self._lanes
        return [
            load_floats(self._code, encoding, lanes, self._address, (channel + index * lanes) * encoding.size)
            for index in range(self._vectors)
        ]

"""Layer norm, softmax and the means of groups, across each pixel's channels."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from edgekit.kernels.arithmetic import exp, greater
from edgekit.kernels.emit import F32, I32, Emitter, Int, Value, filled, vector
from edgekit.kernels.epilogue import PixelByPixel, TileWriter, load_floats
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.tile import FlatTile, block_vectors

MOST_GROUPED_CHANNELS = 8192
"""Their means lie on the stack."""

_Map = Callable[[Value], Value]


@dataclass(frozen=True)
class LayerNorm(PixelByPixel):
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
class Softmax(PixelByPixel):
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


@dataclass(frozen=True)
class GroupMeans(PixelByPixel):
    """Gives each channel the mean of its group. It goes a float at a time, so it is for an image's sums."""

    group_size: int
    label = "group means"

    def emit(self, code: Emitter, isa: InstructionSet, pointers: Sequence[Value], item: Int) -> None:
        pixel = code.at(pointers[0], self.source.walk().offset(item))
        means, size = code.scratch(4 * self.epilogue.channels), 4 * self.group_size
        with code.loop(0, 4 * self.epilogue.channels, 4 * isa.lanes) as spare:
            code.store(vector(F32, isa.lanes)(None), means, spare.index)
        with code.loop(0, 4 * self.source.channels, size) as group:
            with code.loop(group.index, group.index + size, 4, [F32(0)]) as channel:
                channel.carried = [code.ir.fadd(*channel.carried, code.load(F32, pixel, channel.index))]
            mean = code.ir.fdiv(*channel.carried, F32(self.group_size))
            with code.loop(group.index, group.index + size, 4) as channel:
                code.store(mean, means, channel.index)
        writer = TileWriter(isa, self.epilogue, pointers[1:], FlatTile(item, 1))
        with code.loop(0, self.epilogue.channels, isa.lanes) as block:
            writer.write([[code.load(vector(F32, isa.lanes), means, block.index * 4)]], block.index)


class _Pixel:
    def __init__(
        self, kernel: PixelByPixel, isa: InstructionSet, pointers: Sequence[Value], item: Int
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

"""Between the caller's arrays and the arena.

An outside array is planar (batch, channels, height, width) or, like the arena, has its channels last.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from edgekit.arrays import Array
from edgekit.kernels.arithmetic import greater, lesser
from edgekit.kernels.emit import F32, I8, Emitter, Index, Int, Value, filled, vector
from edgekit.kernels.epilogue import encode, load_floats
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.layout import Encoding, Layout
from edgekit.kernels.reach import Pixels, Reach

_MOST_PLANES_AT_ONCE = 8


@dataclass(frozen=True)
class _Patch:
    """Some channels of some neighbouring pixels."""

    outside: Index
    """The position of its first element."""
    inside: Value
    first_channel: Index
    channels: int
    pixels: int


@dataclass(frozen=True)
class _Transfer:
    """Its pointers are the outside array, the tensor in the arena, and float32 constants."""

    layout: Layout
    planar: bool

    @property
    def _transposes(self) -> bool:
        return self.planar and self.layout.height * self.layout.width > 1

    @property
    def _goes_by_rows(self) -> bool:
        return self._transposes or self.layout.room == self.layout.channels <= _MOST_PLANES_AT_ONCE

    @property
    def _plane(self) -> int:
        return self.layout.height * self.layout.width

    @property
    def items(self) -> int:
        return self.layout.batch * self.layout.height if self._goes_by_rows else self.layout.pixels

    def reach(self) -> list[Reach | None]:
        return [None, Pixels.in_tiles(self.layout, self.layout.pixels // self.items).along(self.layout), None]

    @contextmanager
    def _patches(self, code: Emitter, isa: InstructionSet, inside: Value, item: Int) -> Iterator[_Patch]:
        layout, size = self.layout, self.layout.encoding.size
        if not self._goes_by_rows:
            with code.pieces(layout.channels, isa.lanes) as (channel, count):
                stored = code.at(inside, layout.walk().offset(item) + channel * size)
                yield _Patch(item * layout.channels + channel, stored, channel, count, 1)
            return
        image, row = item // layout.height, item % layout.height
        with (
            code.pieces(layout.channels, _MOST_PLANES_AT_ONCE) as (channel, count),
            code.pieces(layout.width, isa.lanes) as (column, pixels),
        ):
            if self._transposes:
                position = (image * layout.channels + channel) * self._plane + row * layout.width + column
            else:
                position = (item * layout.width + column) * layout.channels
            stored = code.at(inside, layout.offset(image, row, column) + channel * size)
            yield _Patch(position, stored, channel, count, pixels)


@dataclass(frozen=True)
class Import(_Transfer):
    """Applies a gain and a shift to each channel. Then quantises as ONNX does, if the layout holds codes."""

    from_bytes: bool = False
    """Whether the outside array is uint8 instead of float32."""
    reverses: bool = False
    """Whether to reverse the channels. They must be last, and few."""
    label = "input"

    def constants(self, gains: Array, shifts: Array, scale: float) -> Array:
        rows = [np.broadcast_to(row, self.layout.channels) for row in (gains, shifts)]
        return np.concatenate([*rows, [scale]]).astype(np.float32)

    def emit(self, code: Emitter, isa: InstructionSet, pointers: Sequence[Value], item: Int) -> None:
        outside, inside, constants = pointers
        with self._patches(code, isa, inside, item) as patch:
            channels, pixels = patch.channels, patch.pixels
            places = range(channels * pixels)
            if self._transposes:
                planes = [
                    self._load(code, outside, patch.outside + c * self._plane, pixels)
                    for c in range(channels)
                ]
                runs = [(plane, [channel] * pixels) for channel, plane in enumerate(planes)]
                order = [place % channels * pixels + place // channels for place in places]
            else:
                width = pixels if self._goes_by_rows else channels
                whole = self._load(code, outside, patch.outside, len(places))
                picks = [p + (channels - 1 - 2 * (p % channels)) * self.reverses for p in places]
                starts = range(0, len(places), width)
                runs = [
                    (
                        code.shuffle([whole], picks[s : s + width]),
                        [p % channels for p in places[s : s + width]],
                    )
                    for s in starts
                ]
                order = list(places)
            values = code.shuffle([self._convert(code, isa, constants, patch, *run) for run in runs], order)
            if self.layout.room == channels:
                code.store(values, patch.inside)
                return
            for pixel in range(pixels):
                part = code.shuffle([values], range(pixel * channels, (pixel + 1) * channels))
                code.store(part, patch.inside, pixel * self.layout.pixel_pitch)

    def _load(self, code: Emitter, outside: Value, position: Index, count: int) -> Value:
        kind, size = (I8, 1) if self.from_bytes else (F32, 4)
        return code.load(vector(kind, count), outside, position * size)

    def _convert(
        self,
        code: Emitter,
        isa: InstructionSet,
        constants: Value,
        patch: _Patch,
        run: Value,
        channels: list[int],
    ) -> Value:
        """`channels` says which of the patch's each element of the run is."""
        encoding, count, row = self.layout.encoding, len(channels), 4 * self.layout.channels
        gains, shifts = (
            code.shuffle(
                [code.load(vector(F32, patch.channels), constants, patch.first_channel * 4 + start)], channels
            )
            for start in (0, row)
        )
        floats = code.ir.uitofp(run, vector(F32, count)) if self.from_bytes else run
        floats = code.elementwise("fma", floats, gains, shifts)
        if encoding is Encoding.FLOAT:
            return floats
        whole = code.shuffle([floats], (lane % count for lane in range(isa.lanes)))
        steps = code.ir.fdiv(whole, code.splat(code.load(F32, constants, 2 * row), isa.lanes))
        steps = greater(code, steps, filled(whole, 0 if encoding is Encoding.POSITIVE else -128))
        rounded = isa.round(code, lesser(code, steps, filled(whole, 127)))
        return encode(code, code.ir.trunc(code.shuffle([rounded], range(count)), vector(I8, count)), encoding)


@dataclass(frozen=True)
class Export(_Transfer):
    """Its one constant is the scale."""

    label = "output"

    def emit(self, code: Emitter, isa: InstructionSet, pointers: Sequence[Value], item: Int) -> None:
        outside, inside, scale = pointers
        layout = self.layout
        with self._patches(code, isa, inside, item) as patch:
            size = patch.channels * patch.pixels
            pixels = [
                load_floats(code, layout.encoding, patch.channels, patch.inside, pixel * layout.pixel_pitch)
                for pixel in range(patch.pixels)
            ]
            planes = patch.channels if self._transposes else 1
            for plane in range(planes):
                floats = code.shuffle(pixels, range(plane, size, planes))
                scaled = code.ir.fmul(floats, code.splat(code.load(F32, scale), size // planes))
                code.store(scaled, outside, (patch.outside + plane * self._plane) * 4)

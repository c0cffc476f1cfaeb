"""Convolutions that keep each channel to itself.

A dot product wants its four bytes side by side. So the codes of four rows are first woven together, once
for each column, and every column of the window then costs one step.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.arrays import Array
from edgekit.kernels.emit import F32, I8, I16, I32, Emitter, Int, Value, vector
from edgekit.kernels.epilogue import Epilogue, TileWriter
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.layout import Encoding, Layout, round_up
from edgekit.kernels.reach import Pixels, Reach
from edgekit.kernels.spans import fold_signs
from edgekit.kernels.tile import RowTile, block_vectors, even_piece
from edgekit.kernels.window import Window

MOST_TAPS = 256
MOST_COLUMN_STEP = 32
_SEGMENT = 64
_SPARE_REGISTERS = 6


@dataclass(frozen=True)
class Depthwise:
    """Its pointers are the source, the packed weights, the starting sums, then the epilogue's."""

    source: Layout
    window: Window
    epilogue: Epilogue

    @property
    def label(self) -> str:
        return "float depthwise" if self._is_float else "int8 depthwise"

    @property
    def _is_float(self) -> bool:
        return self.source.encoding is Encoding.FLOAT

    @property
    def _segments(self) -> int:
        return -(-self.epilogue.output.width // _SEGMENT)

    @property
    def items(self) -> int:
        return self.epilogue.output.batch * self.epilogue.output.height * self._segments

    def reach(self) -> list[Reach | None]:
        output = self.epilogue.output
        pixels = Pixels.in_rows(output, self._segments)
        return [self.window.reach(self.source, output, pixels), None, None, *self.epilogue.reach(pixels)]

    def constants(self, isa: InstructionSet, weights: Array) -> list[Array]:
        """From (channels, height, width) weights: (step, channel) words, and the starting sums."""
        spare_channels, height = self.epilogue.channels - len(weights), weights.shape[1]
        if self._is_float:
            padded = np.pad(weights.reshape(len(weights), -1), [(0, spare_channels), (0, 0)])
            return [np.ascontiguousarray(padded.T), np.zeros(len(padded), np.float32)]
        padded = np.pad(weights, [(0, spare_channels), (0, round_up(height, 4) - height), (0, 0)])
        counted = np.minimum(padded, 0) if self._folds_signs(isa) else padded
        factor = -1 if self._folds_signs(isa) else -self.source.encoding.zero
        steps = padded.reshape(len(padded), -1, 4, weights.shape[2]).transpose(1, 3, 0, 2)
        return [np.ascontiguousarray(steps), factor * counted.sum(axis=(1, 2), dtype=np.int32)]

    def _folds_signs(self, isa: InstructionSet) -> bool:
        return isa.short_sums and self.source.encoding is Encoding.SIGNED

    def emit(self, code: Emitter, isa: InstructionSet, pointers: Sequence[Value], item: Int) -> None:
        source, weights, starting_sums, *rest = pointers
        output, window = self.epilogue.output, self.window
        length = -(-output.width // self._segments)
        line, first = item // self._segments, (item % self._segments * length).at_most(output.width - length)
        image, row = line // output.height, line % output.height
        walk = window.corners(self.source, output)
        (corner,) = RowTile(output, image, row, first, 1).addresses(source, self.source, walk)
        vectors = block_vectors(isa, self.epilogue.channels)
        pixels = even_piece(length, (isa.registers - _SPARE_REGISTERS) // vectors)
        with code.loop(0, self.epilogue.channels, vectors * isa.lanes) as channel:
            words, pitch, taps = self._words(code, isa, corner, channel.index, length, vectors)
            with code.pieces(length, pixels) as (column, _):
                start = code.at(words, column * pitch)
                sums = self._sums(
                    code,
                    isa,
                    [code.at(start, pixel * pitch) for pixel in range(pixels)],
                    taps,
                    [code.at(table, channel.index * 4) for table in (weights, starting_sums)],
                    vectors,
                )
                tile = RowTile(output, image, row, first + column, pixels)
                TileWriter(isa, self.epilogue, rest, tile).write(sums, channel.index)

    def _words(
        self, code: Emitter, isa: InstructionSet, corner: Value, channel: Int, length: int, vectors: int
    ) -> tuple[Value, int, list[int]]:
        """Where a word for each channel lies, how far apart the windows are, and each step's offset."""
        source, window = self.source, self.window
        if self._is_float:
            return code.at(corner, channel * 4), window.strides[1] * source.pixel_pitch, window.taps(source)
        rows = [row * window.dilations[0] * source.row_pitch for row in range(window.size[0])]
        fours = [rows[first : first + 4] for first in range(0, len(rows), 4)]
        columns = (length - 1) * window.strides[1] + window.extent(1)
        block = 4 * isa.lanes * vectors
        pitch = block * len(fours)
        woven = code.scratch(columns * pitch)
        with code.loop(0, columns) as column:
            top = code.at(corner, column.index * source.pixel_pitch + channel)
            for index, four in enumerate(fours):
                codes = [code.load(vector(I8, 4 * isa.lanes), top, row) for row in four]
                for place, words in zip(range(vectors), _weave(code, codes), strict=False):
                    code.store(words, woven, column.index * pitch + (index * block + place * 4 * isa.lanes))
        taps = [
            index * block + column * window.dilations[1] * pitch
            for index in range(len(fours))
            for column in range(window.size[1])
        ]
        return woven, window.strides[1] * pitch, taps

    def _sums(
        self,
        code: Emitter,
        isa: InstructionSet,
        pixels: list[Value],
        taps: list[int],
        tables: list[Value],
        vectors: int,
    ) -> list[list[Value]]:
        (weights, starting_sums), width = tables, 4 * isa.lanes
        total = vector(F32 if self._is_float else I32, isa.lanes)
        word = total if self._is_float else vector(I8, width)
        starts = [code.load(total, starting_sums, column * width) for column in range(vectors)]
        with code.loop(0, len(taps), carried=starts * len(pixels)) as step:
            offset, sums = code.lookup(taps, step.index), step.carried
            row = code.at(weights, step.index * (4 * self.epilogue.channels))
            for column in range(vectors):
                weight = code.load(word, row, column * width)
                for pixel, address in enumerate(pixels):
                    place = pixel * vectors + column
                    factors = code.load(word, code.at(address, offset), column * width), weight
                    if self._is_float:
                        sums[place] = code.elementwise("fma", *factors, sums[place])
                    else:
                        factors = fold_signs(code, *factors) if self._folds_signs(isa) else factors
                        sums[place] = isa.dot(code, sums[place], [factors])
        return [step.carried[start : start + vectors] for start in range(0, len(step.carried), vectors)]


def _weave(code: Emitter, rows: list[Value]) -> Iterator[Value]:
    """Four vectors with a word for each channel, in order: its byte from each row, then anything."""
    lanes = rows[0].type.count // 4
    # Interleaving works within each 16 bytes, so the channels are dealt out to those parts first.
    order = [result * (lanes // 4) + part for part in range(lanes // 4) for result in range(4)]
    rows = [code.cast(code.shuffle([code.cast(row, I32)], order), I8) for row in rows]
    a, b, c, d = rows + [rows[0].type(None)] * (4 - len(rows))
    for upper, lower in zip(code.interleave(a, b), code.interleave(c, d), strict=True):
        yield from code.interleave(code.cast(upper, I16), code.cast(lower, I16))

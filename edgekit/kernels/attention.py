"""Multi-head attention in float32, without ever storing more than a few queries' scores.

Scores are vectors over queries, so the softmax needs no sum across a vector and the keys no transposing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from edgekit.kernels.arithmetic import exp, greater
from edgekit.kernels.emit import F32, Emitter, Index, Int, Value, filled, vector
from edgekit.kernels.epilogue import Epilogue, TileWriter
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.layout import Layout
from edgekit.kernels.tile import RowTile, block_vectors

MOST_KEYS = 8192
MOST_HEAD_SIZE = 512
"""These bound the use of the stack."""

_QUERY_VECTORS = 2
_QUERIES_PER_OUTPUT_TILE = 4


@dataclass(frozen=True)
class Attention:
    """Its pointers are the queries, keys and values, then the epilogue's.

    Each is one row of tokens for each image. A head is a run of channels, a multiple of 16 long.
    """

    queries: Layout
    keys: Layout
    values: Layout
    epilogue: Epilogue
    heads: int
    scale: float
    lanes: int
    label = "attention"

    @property
    def _group(self) -> int:
        """How many queries make an item."""
        return _QUERY_VECTORS * self.lanes

    @property
    def _groups(self) -> int:
        return -(-self.queries.width // self._group)

    @property
    def items(self) -> int:
        return self.queries.batch * self.heads * self._groups

    def emit(self, code: Emitter, isa: InstructionSet, pointers: Sequence[Value], item: Int) -> None:
        count = min(self._group, self.queries.width)
        first = (item % self._groups * self._group).at_most(self.queries.width - count)
        image, head = item // (self._groups * self.heads), item // self._groups % self.heads
        queries, keys, values = (
            code.at(pointer, layout.offset(image, 0, 0) + head * (layout.channels // self.heads * 4))
            for pointer, layout in zip(pointers, (self.queries, self.keys, self.values), strict=False)
        )
        transposed = self._transpose(code, code.at(queries, first * self.queries.pixel_pitch), count)
        weights = self._scores(code, isa, transposed, keys)
        gains = self._exponentiate(code, weights)
        size = self.values.channels // self.heads
        vectors = block_vectors(isa, size, isa.registers // 8)
        with (
            code.loop(0, size, vectors * isa.lanes) as channel,
            code.pieces(count, _QUERIES_PER_OUTPUT_TILE) as (query, pixels),
        ):
            rows = [code.at(weights, (query + pixel) * 4) for pixel in range(pixels)]
            matrix = code.at(values, channel.index * 4)
            sums = self._multiply(
                code, rows, 4 * self._group, matrix, self.values.pixel_pitch, self.keys.width, vectors
            )
            for pixel, row in enumerate(sums):
                gain = code.splat(code.load(F32, gains, (query + pixel) * 4), isa.lanes)
                row[:] = [code.ir.fmul(total, gain) for total in row]
            tile = RowTile(self.epilogue.output, image, code.number(0), first + query, pixels)
            TileWriter(isa, self.epilogue, pointers[3:], tile).write(sums, head * size + channel.index)

    def _transpose(self, code: Emitter, queries: Value, count: int) -> Value:
        """Scaled, as (channel, query)."""
        size = self.queries.channels // self.heads
        transposed = code.scratch(size * self._group * 4)
        with code.loop(0, size) as channel:
            start = code.at(queries, channel.index * 4)
            for column in range(_QUERY_VECTORS):
                row = vector(F32, self.lanes)(None)
                for lane in range(self.lanes):
                    query = min(column * self.lanes + lane, count - 1)
                    row = code.insert(row, code.load(F32, start, query * self.queries.pixel_pitch), lane)
                self._store(
                    code, code.ir.fmul(row, filled(row, self.scale)), transposed, channel.index, column
                )
        return transposed

    def _scores(self, code: Emitter, isa: InstructionSet, transposed: Value, keys: Value) -> Value:
        """As (key, query)."""
        scores, size = code.scratch(self.keys.width * self._group * 4), self.keys.channels // self.heads
        with code.pieces(self.keys.width, isa.registers * 3 // 8) as (key, count):
            start = code.at(keys, key * self.keys.pixel_pitch)
            rows = [code.at(start, index * self.keys.pixel_pitch) for index in range(count)]
            sums = self._multiply(code, rows, 4, transposed, 4 * self._group, size, _QUERY_VECTORS)
            for index, row in enumerate(sums):
                for column, total in enumerate(row):
                    self._store(code, total, scores, key + index, column)
        return scores

    def _exponentiate(self, code: Emitter, scores: Value) -> Value:
        """In place. Returns, for each query, the reciprocal of the sum."""
        kind, gains = vector(F32, self.lanes), code.scratch(self._group * 4)

        def row(key: Int) -> list[Value]:
            return [code.load(kind, scores, (key * _QUERY_VECTORS + c) * 4 * self.lanes) for c in columns]

        columns = range(_QUERY_VECTORS)
        with code.loop(0, self.keys.width, carried=[kind([-math.inf] * self.lanes)] * len(columns)) as peaks:
            peaks.carried = [
                greater(code, *pair) for pair in zip(row(peaks.index), peaks.carried, strict=True)
            ]
        with code.loop(0, self.keys.width, carried=[kind(None)] * len(columns)) as totals:
            for column, score in enumerate(row(totals.index)):
                weight = exp(code, code.ir.fsub(score, peaks.carried[column]), at_most_zero=True)
                self._store(code, weight, scores, totals.index, column)
                totals.carried[column] = code.ir.fadd(totals.carried[column], weight)
        for column, total in enumerate(totals.carried):
            self._store(code, code.ir.fdiv(filled(total, 1.0), total), gains, 0, column)
        return gains

    def _store(self, code: Emitter, value: Value, table: Value, row: Index, column: int) -> None:
        code.store(value, table, (row * _QUERY_VECTORS + column) * 4 * self.lanes)

    def _multiply(
        self, code: Emitter, rows: list[Value], step: int, matrix: Value, pitch: int, depth: int, vectors: int
    ) -> list[list[Value]]:
        """Each row of `depth` numbers, `step` bytes apart, times the first vectors of the matrix."""
        kind = vector(F32, self.lanes)
        with code.loop(0, depth, carried=[kind(None)] * (len(rows) * vectors)) as loop:
            line, sums = code.at(matrix, loop.index * pitch), loop.carried
            factors = [code.load(kind, line, column * 4 * self.lanes) for column in range(vectors)]
            for index, row in enumerate(rows):
                number = code.splat(code.load(F32, row, loop.index * step), self.lanes)
                for place, factor in enumerate(factors, index * vectors):
                    sums[place] = code.elementwise("fma", number, factor, sums[place])
        return [loop.carried[start : start + vectors] for start in range(0, len(loop.carried), vectors)]

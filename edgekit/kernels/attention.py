"""Multi-head attention, without ever storing more than a few queries' scores.

Scores are vectors over queries, so the softmax needs no sum across a vector and the keys no transposing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from edgekit.kernels.arithmetic import exp, greater
from edgekit.kernels.attention_numbers import Floats, Matrix, Shorts
from edgekit.kernels.emit import F32, I32, Emitter, Int, Value, filled, vector
from edgekit.kernels.epilogue import Epilogue, TileWriter
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.layout import Encoding, Layout
from edgekit.kernels.tile import RowTile, block_vectors, even_piece

MOST_KEYS = 8192
MOST_HEAD_SIZE = 512
"""These bound the use of the stack."""

_QUERY_VECTORS = 2
_MOST_GROUPS_PER_ITEM = 4
_MOST_KEYS_IN_SHORTS = 2048
"""With more, the shares that round to nothing could add up."""
_MOST_SHORTS = 1 << 17


@dataclass(frozen=True)
class Attention:
    """Its pointers are the queries, keys and values, two more if it has a bias, then the epilogue's.

    The three are one row of tokens for each image. A head is a run of channels, a multiple of 16 long.
    The bias has planes of (key, query), or of (key, 1), and an int32 that picks one for each image and head.
    """

    queries: Layout
    keys: Layout
    values: Layout
    epilogue: Epilogue
    heads: int
    scale: float
    lanes: int
    bias: Layout | None = None
    label = "attention"

    @property
    def _chunks(self) -> int:
        return -(-self.queries.width // (_MOST_GROUPS_PER_ITEM * _QUERY_VECTORS * self.lanes))

    @property
    def items(self) -> int:
        return self.queries.batch * self.heads * self._chunks

    def _numbers(self, code: Emitter, isa: InstructionSet) -> Floats:
        """16 bits are twice as fast, and ample for a result that is rounded to 8."""
        size = max(self.keys.channels, self.values.channels) // self.heads
        fits = self.keys.width <= min(_MOST_KEYS_IN_SHORTS, _MOST_SHORTS // size)
        is_rounded = self.epilogue.output.encoding is not Encoding.FLOAT
        return (Shorts if isa.multiplies_shorts and fits and is_rounded else Floats)(code, isa)

    def emit(self, code: Emitter, isa: InstructionSet, pointers: Sequence[Value], item: Int) -> None:
        numbers, count = self._numbers(code, isa), -(-self.queries.width // self._chunks)
        first = (item % self._chunks * count).at_most(self.queries.width - count)
        image, head = item // (self._chunks * self.heads), item // self._chunks % self.heads

        def tokens(pointer: Value, layout: Layout, start: Int | int, rows: int) -> Matrix:
            size = layout.channels // self.heads
            address = code.at(pointer, layout.offset(image, 0, start) + head * (4 * size))
            return Matrix(address, layout.pixel_pitch, rows, size)

        queries, query_unit = numbers.along_rows(tokens(pointers[0], self.queries, first, count))
        keys, key_unit = numbers.along_rows(tokens(pointers[1], self.keys, 0, self.keys.width))
        values, value_unit = numbers.down_columns(tokens(pointers[2], self.values, 0, self.keys.width))
        scale = code.ir.fmul(code.ir.fmul(query_unit, key_unit), filled(key_unit, self.scale))

        def attend(start: Int, group: int) -> None:
            scores = _scores(numbers, _transposed(code, isa, queries, start, group), keys, scale)
            if self.bias is not None:
                plane = code.load_index(pointers[4], item // self._chunks * 4)
                _add_bias(
                    code,
                    isa,
                    scores,
                    code.at(pointers[3], plane * self.bias.image_pitch),
                    self.bias,
                    first + start,
                )
            shares, gains = numbers.shares(scores, _exponentiate(code, isa, scores))
            gains = _stored(code, [code.ir.fmul(gain, value_unit) for gain in gains])
            vectors = block_vectors(isa, values.words, isa.registers // 8)
            with (
                code.loop(0, values.words, vectors * isa.lanes) as channel,
                code.pieces(group, even_piece(group, isa.registers * 3 // 4 // vectors)) as (query, pixels),
            ):
                columns = [code.at(shares.address, (query + pixel) * 4) for pixel in range(pixels)]
                sums = numbers.multiply(columns, shares.pitch, values, channel.index, vectors)
                for pixel, row in enumerate(sums):
                    gain = code.splat(code.load(F32, gains, (query + pixel) * 4), isa.lanes)
                    row[:] = [code.ir.fmul(total, gain) for total in row]
                tile = RowTile(self.epilogue.output, image, code.number(0), first + start + query, pixels)
                writer = TileWriter(isa, self.epilogue, pointers[5 if self.bias else 3 :], tile)
                writer.write(sums, head * values.words + channel.index)

        group = _QUERY_VECTORS * isa.lanes
        whole = count - count % group
        if whole:
            with code.loop(0, whole, group) as groups:
                attend(groups.index, group)
        if whole < count:
            attend(code.number(whole), count - whole)


def _stored(code: Emitter, vectors: Sequence[Value]) -> Value:
    width = 4 * vectors[0].type.count
    table = code.scratch(width * len(vectors))
    for column, values in enumerate(vectors):
        code.store(values, table, column * width)
    return table


def _transposed(code: Emitter, isa: InstructionSet, queries: Matrix, first: Int, count: int) -> Matrix:
    """That many queries as columns, with the last repeated to fill a vector."""
    result = Matrix.on_stack(code, queries.words, -(-count // isa.lanes) * isa.lanes)
    with code.loop(0, queries.words) as word:
        start = queries.at(code, first, word.index)
        for column in range(0, result.words, isa.lanes):
            row = vector(I32, isa.lanes)(None)
            for lane in range(isa.lanes):
                query = min(column + lane, count - 1)
                row = code.insert(row, code.load(I32, start, query * queries.pitch), lane)
            code.store(row, result.at(code, word.index, column))
    return result


def _scores(numbers: Floats, queries: Matrix, keys: Matrix, scale: Value) -> Matrix:
    """A row for each key."""
    code, isa = numbers.code, numbers.isa
    scores, vectors = Matrix.on_stack(code, keys.rows, queries.words), queries.words // isa.lanes
    with code.pieces(keys.rows, even_piece(keys.rows, isa.registers * 3 // 8)) as (key, count):
        start, target = keys.at(code, key, 0), scores.at(code, key, 0)
        rows = [code.at(start, index * keys.pitch) for index in range(count)]
        for index, row in enumerate(numbers.multiply(rows, 4, queries, 0, vectors)):
            for column, total in enumerate(row):
                code.store(code.ir.fmul(total, scale), target, index * scores.pitch + 4 * isa.lanes * column)
    return scores


def _add_bias(
    code: Emitter, isa: InstructionSet, scores: Matrix, plane: Value, bias: Layout, first: Int
) -> None:
    kind = vector(F32, isa.lanes)
    with code.loop(0, scores.rows) as key:
        row = code.at(plane, key.index * bias.pixel_pitch)
        for index, score in enumerate(scores.load(code, kind, key.index)):
            if bias.channels == 1:
                added = code.splat(code.load(F32, row), isa.lanes)
            else:
                added = code.load(kind, row, (first + index * isa.lanes) * 4)
            code.store(code.ir.fadd(score, added), scores.at(code, key.index, index * isa.lanes))


def _exponentiate(code: Emitter, isa: InstructionSet, scores: Matrix) -> list[Value]:
    """In place. Returns each query's sum."""
    kind, columns = vector(F32, isa.lanes), range(0, scores.words, isa.lanes)
    with code.loop(0, scores.rows, carried=[kind([-math.inf] * isa.lanes)] * len(columns)) as peaks:
        row = scores.load(code, kind, peaks.index)
        peaks.carried = [greater(code, *pair) for pair in zip(row, peaks.carried, strict=True)]
    with code.loop(0, scores.rows, carried=[kind(None)] * len(columns)) as totals:
        for index, score in enumerate(scores.load(code, kind, totals.index)):
            weight = exp(code, code.ir.fsub(score, peaks.carried[index]), at_most_zero=True)
            code.store(weight, scores.at(code, totals.index, columns[index]))
            totals.carried[index] = code.ir.fadd(totals.carried[index], weight)
    return totals.carried

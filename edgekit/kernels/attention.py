"""Multi-head attention, without ever storing more than a few queries' scores.

Scores are vectors over queries, so the softmax needs no sum across a vector and the keys no transposing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from edgekit.kernels.arithmetic import falling_exp2, greater
from edgekit.kernels.attention_numbers import Floats, Matrix, Shorts
from edgekit.kernels.emit import F32, I32, Emitter, Int, Value, filled, vector
from edgekit.kernels.epilogue import Epilogue, TileWriter
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.layout import Encoding, Layout, round_up
from edgekit.kernels.tile import RowTile, block_vectors, even_piece

MOST_KEYS = 8192
MOST_HEAD_SIZE = 512
"""These bound the use of the stack."""

_QUERY_VECTORS = 2
_MOST_GROUPS_PER_ITEM = 4
_MOST_KEYS_IN_SHORTS = 2048
"""With more, the shares that round to nothing could add up."""
_MOST_SHORTS = 1 << 17
_TO_BITS = 1 / math.log(2)
"""Scores are kept as powers of two."""
_LOWEST_BIAS = -1e38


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
        """Each takes some whole groups of queries, and the last also those that are left over."""
        return max(-(-(self.queries.width // (_QUERY_VECTORS * self.lanes)) // _MOST_GROUPS_PER_ITEM), 1)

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
        numbers, chunk = self._numbers(code, isa), item % self._chunks
        image, head = item // (self._chunks * self.heads), item // self._chunks % self.heads

        def tokens(pointer: Value, layout: Layout, start: Int | int, rows: int) -> Matrix:
            size = layout.channels // self.heads
            address = code.at(pointer, layout.offset(image, 0, start) + head * (4 * size))
            return Matrix(address, layout.pixel_pitch, rows, size)

        keys, key_unit = numbers.along_rows(tokens(pointers[1], self.keys, 0, self.keys.width))
        values, value_unit = numbers.down_columns(tokens(pointers[2], self.values, 0, self.keys.width))

        def attend(start: Int, group: int) -> None:
            queries, query_unit = numbers.along_rows(tokens(pointers[0], self.queries, start, group))
            scale = code.ir.fmul(code.ir.fmul(query_unit, key_unit), filled(key_unit, self.scale * _TO_BITS))
            scores, peaks = _scores(numbers, _transposed(code, isa, queries), keys, scale)
            if self.bias is not None:
                plane = code.load_index(pointers[4], item // self._chunks * 4)
                address = code.at(pointers[3], plane * self.bias.image_pitch)
                peaks = _add_bias(code, isa, scores, address, self.bias, start)
            shares, gains = numbers.shares(scores, _exponentiate(numbers, scores, peaks))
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
                tile = RowTile(self.epilogue.output, image, code.number(0), start + query, pixels)
                writer = TileWriter(isa, self.epilogue, pointers[5 if self.bias else 3 :], tile)
                writer.write(sums, head * values.words + channel.index)

        group = _QUERY_VECTORS * isa.lanes
        whole, rest = divmod(self.queries.width, group)
        if whole:
            with code.loop(chunk * whole // self._chunks, (chunk + 1) * whole // self._chunks) as groups:
                attend(groups.index * group, group)
        if rest:
            with code.ir.if_then(chunk.compare("==", self._chunks - 1)):
                attend(code.number(whole * group), rest)


def _stored(code: Emitter, vectors: Sequence[Value]) -> Value:
    width = 4 * vectors[0].type.count
    table = code.scratch(width * len(vectors))
    for column, values in enumerate(vectors):
        code.store(values, table, column * width)
    return table


def _transposed(code: Emitter, isa: InstructionSet, queries: Matrix) -> Matrix:
    """The queries as columns, with the last repeated to fill a vector."""
    result = Matrix.on_stack(code, queries.words, round_up(queries.rows, isa.lanes))
    with code.loop(0, queries.words) as word:
        start = queries.at(code, 0, word.index)
        for column in range(0, result.words, isa.lanes):
            row = vector(I32, isa.lanes)(None)
            for lane in range(isa.lanes):
                query = min(column + lane, queries.rows - 1)
                row = code.insert(row, code.load(I32, start, query * queries.pitch), lane)
            code.store(row, result.at(code, word.index, column))
    return result


def _no_peaks(isa: InstructionSet, scores: Matrix) -> list[Value]:
    return [vector(F32, isa.lanes)([-math.inf] * isa.lanes)] * (scores.words // isa.lanes)


def _scores(numbers: Floats, queries: Matrix, keys: Matrix, scale: Value) -> tuple[Matrix, list[Value]]:
    """A row for each key, and each query's greatest."""
    code, isa = numbers.code, numbers.isa
    scores, vectors = Matrix.on_stack(code, keys.rows, queries.words), queries.words // isa.lanes
    count = even_piece(keys.rows, isa.registers * 3 // 8)
    with code.loop(0, keys.rows, count, carried=_no_peaks(isa, scores)) as peaks:
        key = peaks.index.at_most(keys.rows - count)
        start, target = keys.at(code, key, 0), scores.at(code, key, 0)
        rows = [code.at(start, index * keys.pitch) for index in range(count)]
        for index, row in enumerate(numbers.multiply(rows, 4, queries, 0, vectors)):
            for column, total in enumerate(row):
                score = code.ir.fmul(total, scale)
                code.store(score, target, index * scores.pitch + 4 * isa.lanes * column)
                peaks.carried[column] = greater(code, score, peaks.carried[column])
    return scores, peaks.carried


def _add_bias(
    code: Emitter, isa: InstructionSet, scores: Matrix, plane: Value, bias: Layout, first: Int
) -> list[Value]:
    """In place. Returns each query's greatest."""
    kind = vector(F32, isa.lanes)
    with code.loop(0, scores.rows, carried=_no_peaks(isa, scores)) as peaks:
        row = code.at(plane, peaks.index * bias.pixel_pitch)
        for index, score in enumerate(scores.load(code, kind, peaks.index)):
            if bias.channels == 1:
                added = code.splat(code.load(F32, row), isa.lanes)
            else:
                added = code.load(kind, row, (first + index * isa.lanes) * 4)
            # Masks use the lowest float, which must not overflow when it is scaled.
            added = greater(code, filled(added, _LOWEST_BIAS), added)
            score = code.elementwise("fma", added, filled(added, _TO_BITS), score)
            code.store(score, scores.at(code, peaks.index, index * isa.lanes))
            peaks.carried[index] = greater(code, score, peaks.carried[index])
    return peaks.carried


def _exponentiate(numbers: Floats, scores: Matrix, peaks: Sequence[Value]) -> list[Value]:
    """In place. Returns each query's sum."""
    code, kind = numbers.code, peaks[0].type
    with code.loop(0, scores.rows, carried=[kind(None)] * len(peaks)) as totals:
        for index, score in enumerate(scores.load(code, kind, totals.index)):
            weight = falling_exp2(code, code.ir.fsub(score, peaks[index]), numbers.is_rough)
            code.store(weight, scores.at(code, totals.index, index * kind.count))
            totals.carried[index] = code.ir.fadd(totals.carried[index], weight)
    return totals.carried

"""What attention multiplies: float32 as it lies, or pairs of 16-bit integers scaled to the data."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from edgekit.kernels.arithmetic import greater
from edgekit.kernels.emit import F32, I16, I32, Emitter, Index, Value, filled, vector
from edgekit.kernels.isa import InstructionSet

_FULL_SCALE = 32000.0
"""Leaves room for rounding. Its square is under half of what a sum can hold."""
_LEAST_REACH = 1e-15


@dataclass(frozen=True)
class Matrix:
    """Of 32-bit words."""

    address: Value
    pitch: int
    rows: int
    words: int

    @staticmethod
    def on_stack(code: Emitter, rows: int, words: int) -> "Matrix":
        return Matrix(code.scratch(4 * rows * words), 4 * words, rows, words)

    def at(self, code: Emitter, row: Index, word: Index) -> Value:
        return code.at(code.at(self.address, row * self.pitch), word * 4)

    def load(self, code: Emitter, kind: Value, row: Index) -> list[Value]:
        """The whole row, as vectors of that kind."""
        start = self.at(code, row, 0)
        return [code.load(kind, start, 4 * word) for word in range(0, self.words, kind.count)]


class Floats:
    """Each way of preparing a matrix also returns what one of its units is worth, in every lane."""

    is_rough = False

    def __init__(self, code: Emitter, isa: InstructionSet) -> None:
        self.code, self.isa = code, isa
        self._floats = self._word = vector(F32, isa.lanes)
        self._one = self._floats([1.0] * isa.lanes)

    def along_rows(self, matrix: Matrix) -> tuple[Matrix, Value]:
        """For sums along its rows."""
        return matrix, self._one

    def down_columns(self, matrix: Matrix) -> tuple[Matrix, Value]:
        """For sums down its columns, weighted by shares."""
        return matrix, self._one

    def shares(self, weights: Matrix, totals: Sequence[Value]) -> tuple[Matrix, list[Value]]:
        """Each column over its total. The units are one vector for each of the totals."""
        return weights, [self.code.ir.fdiv(self._one, total) for total in totals]

    def multiply(
        self, rows: Sequence[Value], step: int, matrix: Matrix, first_word: Index, vectors: int
    ) -> list[list[Value]]:
        """Each row, whose words are `step` bytes apart, times some vectors of the matrix. Gives floats."""
        code, word, start = self.code, self._word, matrix.at(self.code, 0, first_word)
        with code.loop(0, matrix.rows, carried=[word(None)] * (len(rows) * vectors)) as loop:
            line, sums = code.at(start, loop.index * matrix.pitch), loop.carried
            factors = [code.load(word, line, column * 4 * word.count) for column in range(vectors)]
            for index, row in enumerate(rows):
                number = code.splat(code.load(word.element, row, loop.index * step), word.count)
                for place, factor in enumerate(factors, index * vectors):
                    sums[place] = self._add_product(sums[place], number, factor)
        sums = [total if word.element == F32 else code.ir.sitofp(total, self._floats) for total in sums]
        return [sums[first : first + vectors] for first in range(0, len(sums), vectors)]

    def _add_product(self, total: Value, first: Value, second: Value) -> Value:
        return self.code.elementwise("fma", first, second, total)


class Shorts(Floats):
    """No sum overflows: rows are scaled by their length, and shares by their total."""

    is_rough = True

    def __init__(self, code: Emitter, isa: InstructionSet) -> None:
        super().__init__(code, isa)
        self._word = vector(I32, isa.lanes)

    def along_rows(self, matrix: Matrix) -> tuple[Matrix, Value]:
        code, lanes = self.code, self.isa.lanes
        squares = self._greatest(matrix, lambda x: code.ir.fmul(x, x), code.ir.fadd)
        gain = self._gain(code.elementwise("sqrt", code.across_lanes(code.ir.fadd, squares)))
        result = Matrix.on_stack(code, matrix.rows, matrix.words // 2)
        with code.loop(0, matrix.rows) as row:
            for index, floats in enumerate(matrix.load(code, self._floats, row.index)):
                shorts = code.ir.trunc(self._rounded(floats, gain), vector(I16, lanes))
                code.store(shorts, result.at(code, row.index, index * lanes // 2))
        return result, code.ir.fdiv(self._one, gain)

    def down_columns(self, matrix: Matrix) -> tuple[Matrix, Value]:
        code, larger = self.code, functools.partial(greater, self.code)
        magnitudes = self._greatest(matrix, lambda x: code.elementwise("fabs", x), larger)
        gain = self._gain(code.across_lanes(larger, magnitudes))
        return self._paired(matrix, [gain] * (matrix.words // self.isa.lanes)), code.ir.fdiv(self._one, gain)

    def shares(self, weights: Matrix, totals: Sequence[Value]) -> tuple[Matrix, list[Value]]:
        unit = filled(self._one, 1 / _FULL_SCALE)
        return self._paired(weights, list(map(self._gain, totals))), [unit] * len(totals)

    def _add_product(self, total: Value, first: Value, second: Value) -> Value:
        return self.isa.dot_shorts(self.code, total, first, second)

    def _greatest(
        self, matrix: Matrix, term: Callable[[Value], Value], combine: Callable[[Value, Value], Value]
    ) -> Value:
        """For each lane, the most that any row's combined terms reach."""
        with self.code.loop(0, matrix.rows, carried=[self._floats(None)]) as row:
            reach = functools.reduce(combine, map(term, matrix.load(self.code, self._floats, row.index)))
            row.carried = [greater(self.code, reach, row.carried[0])]
        return row.carried[0]

    def _gain(self, reach: Value) -> Value:
        least = greater(self.code, filled(reach, _LEAST_REACH), reach)
        return self.code.ir.fdiv(filled(reach, _FULL_SCALE), least)

    def _rounded(self, floats: Value, gain: Value) -> Value:
        return self.isa.round(self.code, self.code.ir.fmul(floats, gain))

    def _paired(self, matrix: Matrix, gains: Sequence[Value]) -> Matrix:
        """Two rows in each row of words."""
        code, result = self.code, Matrix.on_stack(self.code, -(-matrix.rows // 2), matrix.words)

        def join(pair: Index, count: int) -> None:
            rows = [matrix.load(code, self._floats, pair * 2 + row) for row in range(count)]
            for index, (gain, *floats) in enumerate(zip(gains, *rows, strict=True)):
                low, *high = (self._rounded(values, gain) for values in floats)
                word = code.ir.and_(low, filled(low, 0xFFFF))
                word = code.ir.or_(word, code.ir.shl(high[0], filled(low, 16))) if high else word
                code.store(word, result.at(code, pair, index * self.isa.lanes))

        with code.loop(0, matrix.rows // 2, may_be_empty=True) as pairs:
            join(pairs.index, 2)
        if matrix.rows % 2:
            join(matrix.rows // 2, 1)
        return result

"""The end of every kernel: applies the formula to a tile of sums, rounds, and stores."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgekit.kernels.arithmetic import OPERATIONS
from edgekit.kernels.emit import F32, I8, I32, Emitter, Index, Value, filled, vector
from edgekit.kernels.formula import Formula, Term
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.layout import CHANNEL_UNIT, Encoding, Layout, round_up
from edgekit.kernels.reach import Pixels, Reach
from edgekit.kernels.tile import FlatTile, Tile


@dataclass(frozen=True)
class Epilogue:
    """Its pointers are the output, the constants (a float32 row for each), then the operands."""

    formula: Formula
    output: Layout
    operands: tuple[Layout, ...] = ()

    @property
    def channels(self) -> int:
        """How many are written, and how long a row of constants is."""
        return round_up(self.output.channels, CHANNEL_UNIT)

    def reach(self, pixels: Pixels) -> list[Reach | None]:
        output = self.output
        operands = (
            pixels.along(layout, layout.broadcast_to(output)) if layout.pixels == output.pixels else None
            for layout in self.operands
        )
        return [pixels.along(output), None, *operands]


@dataclass(frozen=True)
class PixelByPixel:
    """A kernel that makes each pixel from the same one of its source. Pointers: that, then the epilogue's."""

    source: Layout
    epilogue: Epilogue

    @property
    def items(self) -> int:
        return self.source.pixels

    def reach(self) -> list[Reach | None]:
        pixels = Pixels.in_tiles(self.source, 1)
        return [pixels.along(self.source), *self.epilogue.reach(pixels)]


def load_codes(code: Emitter, encoding: Encoding, count: int, pointer: Value, offset: Index) -> Value:
    """`count` INT8 codes, as 32-bit integers."""
    stored = code.load(vector(I8, count), pointer, offset)
    if encoding is not Encoding.SHIFTED:
        return code.ir.sext(stored, vector(I32, count))
    wide = code.ir.zext(stored, vector(I32, count))
    return code.ir.sub(wide, filled(wide, 128))


def load_floats(code: Emitter, encoding: Encoding, count: int, pointer: Value, offset: Index) -> Value:
    if encoding is Encoding.FLOAT:
        return code.load(vector(F32, count), pointer, offset)
    return code.ir.sitofp(load_codes(code, encoding, count, pointer, offset), vector(F32, count))


def encode(code: Emitter, codes: Value, encoding: Encoding) -> Value:
    """Signed bytes as they are stored."""
    return code.ir.xor(codes, filled(codes, -128)) if encoding is Encoding.SHIFTED else codes


class TileWriter:
    """Finishes blocks of channels for one tile of pixels."""

    def __init__(
        self, isa: InstructionSet, epilogue: Epilogue, pointers: Sequence[Value], tile: Tile
    ) -> None:
        self._code, self._isa, self._epilogue, self._tile = tile.code, isa, epilogue, tile
        output = epilogue.output
        self._outputs = tile.addresses(pointers[0], output, output.walk())
        self._constants = pointers[1]
        self._operands = [
            tile.addresses(pointer, layout, layout.broadcast_to(output))
            for pointer, layout in zip(pointers[2:], epilogue.operands, strict=True)
        ]

    def write(self, sums: Sequence[Sequence[Value]], channel: Index) -> None:
        """`sums[pixel][vector]` are integers or floats, for consecutive channels from `channel`."""
        self._channel = channel
        self._loaded: dict[tuple[Term, int], Value] = {}
        tile, pixels = self._tile, self._epilogue.output.pixels
        if not isinstance(tile, FlatTile) or pixels % tile.count == 0:
            self._write_pixels(sums, range(tile.count))
            return
        in_every_tile = pixels % tile.count
        self._write_pixels(sums, range(in_every_tile))
        with self._code.ir.if_then(tile.first.compare("<", pixels - in_every_tile), likely=True):
            self._write_pixels(sums, range(in_every_tile, tile.count))

    def _write_pixels(self, sums: Sequence[Sequence[Value]], pixels: range) -> None:
        places = [(pixel, column) for pixel in pixels for column in range(len(sums[0]))]
        for start in range(0, len(places), 4):
            group = places[start : start + 4]
            results = self._evaluate([sums[pixel][column] for pixel, column in group], group)
            if self._epilogue.output.encoding is Encoding.FLOAT:
                for (pixel, column), result in zip(group, results, strict=True):
                    self._code.store(result, self._outputs[pixel], self._element(column) * 4)
            else:
                self._store_codes(results, group)

    def _store_codes(self, results: Sequence[Value], places: Sequence[tuple[int, int]]) -> None:
        code, lanes = self._code, self._isa.lanes
        rounded = [self._isa.round(code, result) for result in results]
        codes = self._isa.narrow(code, (rounded * 4)[:4])
        low, high = self._epilogue.formula.code_range
        codes = code.elementwise("smax", codes, filled(codes, low))
        codes = code.elementwise("smin", codes, filled(codes, high))
        codes = encode(code, codes, self._epilogue.output.encoding)
        position = 0
        while position < len(places):
            pixel, column = places[position]
            # One store for a pixel's neighbouring vectors, where they make an aligned part of the register.
            same_pixel = sum(other == pixel for other, _ in places[position:])
            run = max(run for run in (1, 2, 4) if run <= same_pixel and position % run == 0)
            part = code.shuffle([codes], range(position * lanes, (position + run) * lanes))
            code.store(part, self._outputs[pixel], self._element(column))
            position += run

    def _element(self, column: int) -> Index:
        return self._channel + column * self._isa.lanes

    def _evaluate(self, totals: Sequence[Value], places: Sequence[tuple[int, int]]) -> list[Value]:
        """As one long vector, so that the steps of its parts alternate and hide each other's latency."""
        code, lanes = self._code, self._isa.lanes
        values: list[Value] = []
        for term in self._epilogue.formula.terms:
            if term.operation in OPERATIONS:
                values.append(OPERATIONS[term.operation](code, *(values[index] for index in term.arguments)))
            else:
                parts = [self._read(term, total, *place) for total, place in zip(totals, places, strict=True)]
                values.append(code.shuffle(parts, range(len(parts) * lanes)))
        return [
            code.shuffle(values[-1:], range(part * lanes, (part + 1) * lanes)) for part in range(len(places))
        ]

    def _read(self, term: Term, total: Value, pixel: int, column: int) -> Value:
        code, lanes = self._code, self._isa.lanes
        if term.operation == "sum":
            return total if total.type.element == F32 else code.ir.sitofp(total, vector(F32, lanes))
        if term.operation == "tensor":
            layout = self._epilogue.operands[term.arguments[0]]
            address, encoding = self._operands[term.arguments[0]][pixel], layout.encoding
            if layout.channels == 1:  # It is broadcast over the channels.
                return code.shuffle([load_floats(code, encoding, 1, address, 0)], [0] * lanes)
            return load_floats(code, encoding, lanes, address, self._element(column) * encoding.size)
        return self._constant(term, column if term.operation == "channel" else 0)

    def _constant(self, term: Term, column: int) -> Value:
        if (term, column) not in self._loaded:
            element = self._element(column) + term.arguments[0] * self._epilogue.channels
            kind = vector(F32, self._isa.lanes)
            self._loaded[term, column] = self._code.load(kind, self._constants, element * 4)
        return self._loaded[term, column]

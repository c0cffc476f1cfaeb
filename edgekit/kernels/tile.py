"""The few pixels that a kernel works on at once."""

from dataclasses import dataclass
from typing import TypeAlias

from edgekit.kernels.emit import Emitter, Int, Value
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.layout import Layout, Walk


def block_vectors(isa: InstructionSet, channels: int, most: int = 4) -> int:
    """How many vectors to handle at once, so that whole blocks make up the padded `channels`."""
    return max(count for count in range(1, most + 1) if channels // isa.lanes % count == 0)


def even_piece(length: int, most: int) -> int:
    """The size of piece that wastes least of `length`, with a small price for each piece."""
    return min(range(1, min(length, most) + 1), key=lambda size: -(-length // size) * (size + 0.5))


@dataclass(frozen=True)
class FlatTile:
    """`count` pixels from `first`, a multiple of it. The last tile may reach past the last pixel."""

    first: Int
    count: int

    @property
    def code(self) -> Emitter:
        return self.first.code

    def addresses(self, pointer: Value, layout: Layout, walk: Walk) -> list[Value]:
        """All are safe to read."""
        code, pixels = self.code, range(self.count)
        step = walk.even_step(self.count, layout.pixel_pitch if layout.pixels >= self.count else 0)
        if step is not None:
            start = code.at(pointer, walk.offset(self.first))
            return [code.at(start, pixel * step) for pixel in pixels]
        last = walk.counts[0] * walk.counts[1] * walk.counts[2] - 1
        return [code.at(pointer, walk.offset((self.first + pixel).at_most(last))) for pixel in pixels]


@dataclass(frozen=True)
class RowTile:
    """`count` pixels within one row of `output`."""

    output: Layout
    image: Int
    row: Int
    column: Int
    count: int

    @property
    def code(self) -> Emitter:
        return self.column.code

    def addresses(self, pointer: Value, layout: Layout, walk: Walk) -> list[Value]:
        code, output = self.code, self.output
        if walk.counts != (output.batch, output.height, output.width):
            first = (self.image * output.height + self.row) * output.width + self.column
            return [code.at(pointer, walk.offset(first + pixel)) for pixel in range(self.count)]
        image_step, row_step, step = walk.steps
        start = code.at(
            pointer, self.image * image_step + self.row * row_step + self.column * step + walk.origin
        )
        return [code.at(start, pixel * step) for pixel in range(self.count)]


Tile: TypeAlias = FlatTile | RowTile

"""Resizing, cropping and pixel shuffles: each output pixel comes from one input pixel, or blends four."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from edgekit.arrays import Array
from edgekit.kernels.emit import F32, Emitter, Int, Value
from edgekit.kernels.epilogue import Epilogue, TileWriter, load_floats
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.layout import Layout
from edgekit.kernels.reach import Pixels, Reach, in_each_image
from edgekit.kernels.tile import RowTile, block_vectors

_ENTRY = np.dtype([("near", np.int32), ("far", np.int32), ("share", np.float32)])


@dataclass(frozen=True)
class Resample:
    """Its pointers are the source, a `table` for the rows and one for the columns, then the epilogue's."""

    source: Layout
    epilogue: Epilogue
    blends: bool
    row_places: Array = field(compare=False)
    """As for `table`. The code does not depend on them."""
    channel_step: int = 1
    """How far apart the source's channels are that become neighbours."""
    label = "resample"

    @property
    def items(self) -> int:
        return self.epilogue.output.batch * self.epilogue.output.height

    def reach(self) -> list[Reach | None]:
        near = np.floor(self.row_places).astype(np.int64)
        source = in_each_image(self.source, near, np.minimum(near + self.blends, self.source.height - 1))
        return [source, None, None, *self.epilogue.reach(Pixels.in_rows(self.epilogue.output))]

    def table(self, axis: int, places: Array, first_channels: Array | int = 0) -> Array:
        """For each output row or column, the place in the source, which may lie between two pixels."""
        source = self.source
        pitch, length = ((source.row_pitch, source.height), (source.pixel_pitch, source.width))[axis]
        near, table = np.floor(places).astype(np.int64), np.zeros(len(places), _ENTRY)
        table["near"] = near * pitch + first_channels * source.encoding.size
        table["far"] = np.minimum(near + 1, length - 1) * pitch
        table["share"] = places - near
        return table

    def emit(self, code: Emitter, isa: InstructionSet, pointers: Sequence[Value], item: Int) -> None:
        source, rows, columns, *rest = pointers
        output, vectors = self.epilogue.output, block_vectors(isa, self.epilogue.channels)
        image, row = item // output.height, item % output.height
        step = self.channel_step * self.source.encoding.size

        def entry(table: Value, index: Int) -> tuple[list[Int], Value]:
            address = code.at(table, index * _ENTRY.itemsize)
            offsets = [code.load_index(address, 4 * side) for side in range(1 + self.blends)]
            return offsets, code.splat(code.load(F32, address, 8), isa.lanes)

        def blend(values: list[Value], share: Value) -> Value:
            if not self.blends:
                return values[0]
            return code.elementwise("fma", code.ir.fsub(values[1], values[0]), share, values[0])

        def read(pixel: Value, offset: Int) -> Value:
            count = (isa.lanes - 1) * self.channel_step + 1
            floats = load_floats(code, self.source.encoding, count, pixel, offset)
            return code.shuffle([floats], range(0, count, self.channel_step))

        origin = code.at(source, self.source.offset(image, 0, 0))
        row_offsets, down = entry(rows, row)
        with code.loop(0, output.width) as column:
            column_offsets, across = entry(columns, column.index)
            corners = [[code.at(origin, y + x) for x in column_offsets] for y in row_offsets]
            writer = TileWriter(isa, self.epilogue, rest, RowTile(output, image, row, column.index, 1))
            with code.loop(0, self.epilogue.channels, vectors * isa.lanes) as channel:
                offsets = [(channel.index + index * isa.lanes) * step for index in range(vectors)]
                values = [
                    blend([blend([read(pixel, offset) for pixel in line], across) for line in corners], down)
                    for offset in offsets
                ]
                writer.write([values], channel.index)

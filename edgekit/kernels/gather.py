"""Pixels in any order, from one tensor or several; and channels in any order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.arrays import Array
from edgekit.kernels.emit import F32, I64, Emitter, Int, Value, vector
from edgekit.kernels.epilogue import Epilogue, PixelByPixel, TileWriter, load_floats
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.layout import Layout
from edgekit.kernels.tile import FlatTile, block_vectors

MOST_PICKS = 4096
"""The code for them is unrolled."""


@dataclass(frozen=True)
class Gather:
    """Its pointers are the `table`, the sources, then the epilogue's. The sources have one encoding."""

    sources: tuple[Layout, ...]
    epilogue: Epilogue
    label = "gather"

    @property
    def items(self) -> int:
        return self.epilogue.output.pixels

    def table(self, places: Array) -> Array:
        """A source and an offset for each place. Places count through one source after another."""
        entries = []
        for index, source in enumerate(self.sources):
            image, row, column = np.indices((source.batch, source.height, source.width)).reshape(3, -1)
            offsets = image * source.image_pitch + row * source.row_pitch + column * source.pixel_pitch
            entries.append(np.stack([np.full_like(offsets, index), offsets + source.offset(0, 0, 0)], axis=1))
        return np.concatenate(entries, dtype=np.int64)[places.ravel()]

    def emit(self, code: Emitter, isa: InstructionSet, pointers: Sequence[Value], item: Int) -> None:
        table, source, *others = pointers[: 1 + len(self.sources)]
        chosen, offset = (Int(code, code.load(I64, table, item * 16 + field)) for field in (0, 8))
        for index, other in enumerate(others, 1):
            source = code.ir.select(chosen.compare("==", index), other, source)
        pixel, encoding = code.at(source, offset), self.sources[0].encoding
        writer = TileWriter(isa, self.epilogue, pointers[1 + len(self.sources) :], FlatTile(item, 1))
        vectors = block_vectors(isa, self.epilogue.channels)
        with code.loop(0, self.epilogue.channels, vectors * isa.lanes) as channel:
            offsets = ((channel.index + index * isa.lanes) * encoding.size for index in range(vectors))
            writer.write(
                [[load_floats(code, encoding, isa.lanes, pixel, at) for at in offsets]], channel.index
            )


@dataclass(frozen=True)
class PickChannels(PixelByPixel):
    picks: tuple[int, ...]
    """A negative one gives zero."""
    label = "pick channels"

    def emit(self, code: Emitter, isa: InstructionSet, pointers: Sequence[Value], item: Int) -> None:
        pixel, lanes = code.at(pointers[0], self.source.walk().offset(item)), isa.lanes
        writer = TileWriter(isa, self.epilogue, pointers[1:], FlatTile(item, 1))
        block = lanes * block_vectors(isa, self.epilogue.channels)
        for first in range(0, self.epilogue.channels, block):
            parts = (self.picks[start : start + lanes] for start in range(first, first + block, lanes))
            writer.write([[self._load(code, lanes, pixel, picks) for picks in parts]], first)

    def _load(self, code: Emitter, lanes: int, pixel: Value, picks: Sequence[int]) -> Value:
        """Blends as few runs of channels as hold the picks."""
        encoding, result = self.source.encoding, vector(F32, lanes)(None)
        left = {lane: pick for lane, pick in enumerate(picks) if pick >= 0}
        while left:
            start, order = min(left.values()), list(range(lanes))
            for lane in [lane for lane, pick in left.items() if pick < start + lanes]:
                order[lane] = lanes + left.pop(lane) - start
            result = code.shuffle(
                [result, load_floats(code, encoding, lanes, pixel, start * encoding.size)], order
            )
        return result

"""Lets layers whose tensors outgrow the cache take turns on bands of rows. Nothing is computed twice."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from edgekit.kernels.kernel import Kernel
from edgekit.kernels.reach import Reach, Sweeping
from edgekit.runtime.cpu.operations import Buffer, Operation, Outside
from edgekit.runtime.cpu.program import Pointer

LEAST_CHAIN_BYTES = 16 << 20
"""If its largest layer touches less, the cache holds the tensors anyway, and turns only cost time."""
LEAST_LAYER_BYTES = 2 << 20
BAND_BYTES = 8 << 20
"""What the largest layer touches in one turn. Thinner bands pass too many rows between the threads."""
LEAST_BAND_ROWS = 24
_MOST_SIZE_RATIO = 48
"""A smaller layer than this is at a coarse scale, where each row would hold back many of the others'."""


@dataclass(eq=False)
class Layer:
    """An operation with its kernel."""

    operation: Operation
    kernel: Kernel
    operands: list[Buffer | Pointer]

    @property
    def buffers(self) -> list[Buffer]:
        return [operand for operand in self.operands if isinstance(operand, Buffer)]

    @property
    def touched_bytes(self) -> int:
        return sum(buffer.layout.size for buffer in {buffer.root for buffer in self.buffers})


class Turn(NamedTuple):
    layer: Layer
    begin: int
    end: int
    """Of its items."""


class Chain:
    """Layers that run together, in their order within each band. A layer on its own is a chain too."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers = layers
        self.reaches = {layer: _reaches(layer) for layer in layers} if len(layers) > 1 else {}
        """The rows that each layer touches, by root buffer."""
        self.turns = list(self._take_turns())

    def _take_turns(self) -> Iterator[Turn]:
        if not self.reaches:
            yield from (Turn(layer, 0, layer.kernel.items) for layer in self.layers)
            return
        bands, done = self._band_count(), dict.fromkeys(self.layers, 0)
        for band in range(bands):
            for layer, end in reversed(self._ends(band + 1, bands).items()):
                if end > done[layer]:
                    yield Turn(layer, done[layer], end)
                    done[layer] = end

    def _band_count(self) -> int:
        largest = max(self.layers, key=lambda layer: layer.touched_bytes)
        batch, height, _ = max(largest.buffers, key=lambda buffer: buffer.layout.size).grid
        bands = min(-(-largest.touched_bytes // BAND_BYTES), batch * max(height // LEAST_BAND_ROWS, 1))
        return bands if bands <= batch else bands - bands % batch

    def _ends(self, band: int, bands: int) -> dict[Layer, int]:
        """How far each layer must get, last layer first: its share, or more if a later one needs the rows."""
        ends: dict[Layer, int] = {}
        needed: dict[Buffer, int] = defaultdict(lambda: -1)
        for layer in reversed(self.layers):
            reaches, written = self.reaches[layer], layer.operation.writes
            end = layer.kernel.items * band // bands
            if isinstance(written, Buffer):
                end = max(end, int(reaches[written.root].first.searchsorted(needed[written.root], "right")))
            # A row that it writes counts too: the parts of a buffer must be written in order.
            for root, reach in reaches.items() if end else ():
                needed[root] = max(needed[root], reach.last[end - 1])
            ends[layer] = end
        return ends


def find_chains(layers: Sequence[Layer]) -> Iterator[Chain]:
    least = max(LEAST_LAYER_BYTES, max(layer.touched_bytes for layer in layers) // _MOST_SIZE_RATIO)
    for can_join, run in groupby(
        layers, lambda layer: layer.touched_bytes >= least and _sweeps(layer.kernel)
    ):
        for part in _cut_at_exports(run):
            if can_join and max(layer.touched_bytes for layer in part) >= LEAST_CHAIN_BYTES:
                yield Chain(part)
            else:
                yield from (Chain([layer]) for layer in part)


def _sweeps(kernel: Kernel) -> bool:
    return isinstance(kernel, Sweeping) and bool(kernel.reach())


def _cut_at_exports(layers: Iterable[Layer]) -> list[list[Layer]]:
    """An outside array has no rows to wait for, so what reads one back starts afresh."""
    parts: list[list[Layer]] = [[]]
    exported: set[object] = set()
    for layer in layers:
        if any(isinstance(read, Outside) and read.value in exported for read in layer.operation.reads):
            parts.append([])
            exported.clear()
        if isinstance(layer.operation.writes, Outside):
            exported.add(layer.operation.writes.value)
        parts[-1].append(layer)
    return parts


def _reaches(layer: Layer) -> dict[Buffer, Reach]:
    assert isinstance(layer.kernel, Sweeping)
    found: dict[Buffer, Reach] = {}
    for operand, reach in zip(layer.operands, layer.kernel.reach(), strict=True):
        if isinstance(operand, Buffer):
            layout, items = operand.layout, layer.kernel.items
            reach = reach or Reach(*(np.broadcast_to(row, items) for row in (0, layout.stored_rows - 1)))
            other = found.get(operand.root, reach)
            found[operand.root] = Reach(
                np.minimum(reach.first, other.first), np.maximum(reach.last, other.last)
            )
    return found

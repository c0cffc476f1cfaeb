"""Copying whole rows, with their borders."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgekit.kernels.emit import I8, Emitter, Int, Value, vector
from edgekit.kernels.isa import InstructionSet


@dataclass(frozen=True)
class CopyRows:
    """Its pointers are the source and the target, which do not overlap. An item is a row."""

    row_bytes: int
    repeats: bool = False
    """Whether the source is a single row, for all of the target's."""
    label = "copy"
    items = 1

    def emit(self, code: Emitter, isa: InstructionSet, pointers: Sequence[Value], item: Int) -> None:
        source = pointers[0] if self.repeats else code.at(pointers[0], item * self.row_bytes)
        target = code.at(pointers[1], item * self.row_bytes)
        with code.pieces(self.row_bytes, 16 * isa.lanes) as (start, count):
            code.store(code.load(vector(I8, count), source, start), target, start)

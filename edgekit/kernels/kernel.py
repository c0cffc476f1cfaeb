"""What every kernel offers to a program."""

from collections.abc import Sequence
from typing import Protocol

from edgekit.kernels.emit import I64, POINTER, Emitter, Int, Value
from edgekit.kernels.isa import InstructionSet


class Kernel(Protocol):
    """A hashable description of a function. Layers with equal kernels share one copy of the code."""

    @property
    def label(self) -> str: ...

    @property
    def items(self) -> int:
        """How many pieces the work has. They are independent, so threads can share them out."""

    def emit(self, code: Emitter, isa: InstructionSet, pointers: Sequence[Value], item: Int) -> None:
        """Writes the code for one item."""


def emit_kernel(module: Value, name: str, kernel: Kernel, isa: InstructionSet, pointer_count: int) -> None:
    """Adds `void name(void **pointers, int64 begin, int64 end)`, which does at least one item."""
    code = Emitter(module, name, [POINTER, I64, I64])
    table, begin, end = code.arguments
    pointers = [code.load(POINTER, table, 8 * index) for index in range(pointer_count)]
    with code.loop(begin, end) as item:
        kernel.emit(code, isa, pointers, item.index)
    code.ir.ret_void()

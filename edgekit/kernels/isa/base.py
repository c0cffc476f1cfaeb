"""What the kernels need from an instruction set."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeAlias

from llvmlite import ir

from edgekit.kernels.emit import I8, I32, I64, Emitter, Value, filled, vector

Steps: TypeAlias = Sequence[tuple[Value, Value]]
"""Pairs of factors: vectors of bytes."""


class InstructionSet(ABC):
    name: str
    architecture: str
    baseline_cpu: str
    features: tuple[str, ...]
    """LLVM's names for all that the generated code may use."""

    lanes: int
    """32-bit sums in a vector."""

    registers: int
    register_class: str
    """Their letter in inline assembly."""

    pointer_registers: int
    """How many pixels of a tile can each have a register for their address."""

    unsigned_activations: bool = False
    """Whether tensors with negative codes are stored plus 128."""

    holds_spans: bool = False
    """Whether `broadcast_step` keeps a register for each pixel."""

    short_sums: bool = False
    """Whether `dot` goes by way of 16-bit sums. Two steps at once then cost less, and activations plus 128
    would overflow, so signed ones are multiplied by the weights' magnitudes instead."""

    multiplies_shorts: bool = False
    """Whether it has `dot_shorts`, at twice the rate of float32."""

    @abstractmethod
    def dot(self, code: Emitter, sums: Value, steps: Steps) -> Value:
        """Adds to each sum, exactly, the products of its four bytes in each step.

        On x86 the first factor is unsigned. With `short_sums`, the first two products of all the steps
        together must fit in 16 bits, as must the last two.
        """

    @abstractmethod
    def pick(self, code: Emitter, source: Value, indices: Value) -> Value:
        """For each index, that byte from the same 16 bytes of `source`."""

    @abstractmethod
    def round(self, code: Emitter, floats: Value) -> Value:
        """The nearest 32-bit integers, ties to even. The floats are within that range."""

    @abstractmethod
    def pause(self, code: Emitter) -> None:
        """Waits some tens of nanoseconds, at low power, in a loop that watches memory."""

    def dot_shorts(self, code: Emitter, sums: Value, first: Value, second: Value) -> Value:
        """Adds to each sum the products of its two signed 16-bit numbers."""
        raise NotImplementedError

    def broadcast_step(self, code: Emitter, span: Value, step: int) -> Value:
        """The step's four activations, in every lane."""
        return code.cast(code.splat(code.load(I32, span, 4 * step), self.lanes), I8)

    def eight_bytes(self, code: Emitter, pointer: Value, offset: int) -> Value:
        """Ready for `pick`. On Zen 5 a broadcast of 16 bytes would take a multiply's turn."""
        return code.cast(code.splat(code.load(I64, pointer, offset), self.lanes // 2), I8)

    def settle(self, code: Emitter, value: Value) -> Value:
        """Keeps later loads after this value. LLVM otherwise hoists them until it runs out of registers."""
        return code.ir.asm(
            ir.FunctionType(value.type, [value.type]), "", f"={self.register_class},0", [value], True
        )

    def split_indices(self, code: Emitter, packed: Value) -> tuple[Value, Value]:
        """The indices in the low and in the high half of each byte, ready for `pick`."""
        return code.ir.and_(packed, filled(packed, 15)), code.ir.lshr(packed, filled(packed, 4))

    def narrow(self, code: Emitter, four: Sequence[Value]) -> Value:
        """Four vectors of 32-bit integers as one of signed bytes, saturating."""
        wide = code.shuffle(four, range(4 * self.lanes))
        wide = code.elementwise("smin", code.elementwise("smax", wide, filled(wide, -128)), filled(wide, 127))
        return code.ir.trunc(wide, vector(I8, 4 * self.lanes))

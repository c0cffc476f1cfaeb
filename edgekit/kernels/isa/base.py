"""What the kernels need from an instruction set."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from edgekit.kernels.emit import I8, Emitter, Value, filled, vector


class InstructionSet(ABC):
    name: str
    architecture: str
    baseline_cpu: str
    features: tuple[str, ...]
    """LLVM's names for all that the generated code may use."""

    lanes: int
    """32-bit sums in a vector."""

    registers: int
    """Vector registers that are free for sums and operands, once `dot` has those it needs."""

    pointer_registers: int
    """How many pixels of a tile can each have a register for their address."""

    unsigned_activations: bool = False
    """Whether `dot` reads activations as unsigned, so that negative codes must be stored plus 128."""

    @abstractmethod
    def dot(self, code: Emitter, sums: Value, activations: Value, weights: Value, signed: bool) -> Value:
        """Adds to each sum, exactly, the products of its four bytes. No weight is -128.

        With `signed` false, no activation is negative.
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

    def split_indices(self, code: Emitter, packed: Value) -> tuple[Value, Value]:
        """The indices in the low and in the high half of each byte, ready for `pick`."""
        return code.ir.and_(packed, filled(packed, 15)), code.ir.lshr(packed, filled(packed, 4))

    def narrow(self, code: Emitter, four: Sequence[Value]) -> Value:
        """Four vectors of 32-bit integers as one of signed bytes, saturating."""
        wide = code.shuffle(four, range(4 * self.lanes))
        wide = code.elementwise("smin", code.elementwise("smax", wide, filled(wide, -128)), filled(wide, 127))
        return code.ir.trunc(wide, vector(I8, 4 * self.lanes))

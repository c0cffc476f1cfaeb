"""Gathers the code and the constants of all operations, and lists the steps that run them."""

import io
from collections.abc import Iterator, Sequence

import numpy as np

from edgekit.arrays import Array
from edgekit.graph.nodes import constant, name_of
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.jit import new_module
from edgekit.kernels.kernel import Kernel, emit_kernel
from edgekit.kernels.rows import CopyRows
from edgekit.runtime.cpu.arena import ALIGNMENT, border_byte, plan_arena
from edgekit.runtime.cpu.chains import Chain, Layer, find_chains
from edgekit.runtime.cpu.operations import Buffer, Operand, Operation, Outside
from edgekit.runtime.cpu.program import Pointer, Step
from edgekit.runtime.cpu.strips import Move, plan_strips


class Linker:
    def __init__(self, isa: InstructionSet) -> None:
        self._isa = isa
        self._functions: dict[Kernel, str] = {}
        self._border_rows: dict[tuple[int, int], Pointer] = {}
        self.module = new_module()
        self.constants = io.BytesIO()

    def link(self, stages: Sequence[Sequence[Operation]]) -> list[tuple[list[Layer], list[Step]]]:
        """The layers and the steps of each stage. It also plans the arena that they share."""
        layers = [list(map(self._layer, operations)) for operations in stages]
        chains = [list(find_chains(stage)) for stage in layers]
        all_chains = [chain for stage in chains for chain in stage]
        self._strips = plan_strips(all_chains)
        self.arena = plan_arena(
            [[layer.operation for layer in chain.layers] for chain in all_chains],
            {buffer: strip.size for buffer, strip in self._strips.items()},
        )
        return [(stage, list(self._steps(stage, run))) for stage, run in zip(layers, chains, strict=True)]

    def _layer(self, operation: Operation) -> Layer:
        kernel, operands = operation.build()
        return Layer(operation, kernel, list(map(self._operand, operands)))

    def _steps(self, layers: Sequence[Layer], chains: Sequence[Chain]) -> Iterator[Step]:
        numbers = {layer: number for number, layer in enumerate(layers)}
        for turn in (turn for chain in chains for turn in chain.turns):
            layer, number = turn.layer, numbers[turn.layer]
            for root in dict.fromkeys(buffer.root for buffer in layer.buffers if buffer.root in self._strips):
                yield from (self._copy(root, move, number) for move in self._strips[root].prepare(turn))
            pointers = [self._address(item) if isinstance(item, Buffer) else item for item in layer.operands]
            yield self._step(layer.kernel, range(turn.begin, turn.end), pointers, number)

    def _copy(self, root: Buffer, move: Move, number: int) -> Step:
        start, pitch = self.arena.offsets[root], root.layout.row_pitch
        source = self._border_row(root) if move.source is None else ("arena", start + move.source * pitch)
        kernel = CopyRows(pitch, repeats=move.source is None)
        return self._step(kernel, range(move.rows), [source, ("arena", start + move.target * pitch)], number)

    def _border_row(self, root: Buffer) -> Pointer:
        form = root.layout.row_pitch, border_byte(root.layout, root.border_code)
        if form not in self._border_rows:
            self._border_rows[form] = self._add_constant(np.full(*form, np.uint8))
        return self._border_rows[form]

    def _step(self, kernel: Kernel, items: range, pointers: Sequence[Pointer], number: int) -> Step:
        if kernel not in self._functions:
            self._functions[kernel] = f"kernel{len(self._functions)}"
            emit_kernel(self.module, self._functions[kernel], kernel, self._isa, len(pointers))
        return Step(self._functions[kernel], items, tuple(pointers), number)

    def _address(self, buffer: Buffer) -> Pointer:
        """For a strip, where the tensor would begin if all of it were there."""
        root = buffer.root
        above = self._strips[root].top * root.layout.row_pitch if root in self._strips else 0
        return "arena", self.arena.offsets[root] + buffer.offset_in_root - above

    def _operand(self, operand: Operand) -> Buffer | Pointer:
        if isinstance(operand, Buffer):
            return operand
        if not isinstance(operand, Outside):
            return self._add_constant(operand)
        fixed = constant(operand.value)
        if fixed is None:
            return "outside", name_of(operand.value)
        return self._add_constant(np.asarray(fixed, np.float32).reshape(operand.shape))

    def _add_constant(self, array: Array) -> Pointer:
        self.constants.write(bytes(-self.constants.tell() % ALIGNMENT))
        offset = self.constants.tell()
        self.constants.write(array.tobytes())
        return "constants", offset

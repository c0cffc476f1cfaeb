"""The state of a graph's conversion to operations, and the moves that its rules share."""

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Shape
from edgekit.errors import BackendError
from edgekit.graph.nodes import constant, is_op, operand, optional_operand
from edgekit.kernels.epilogue import Epilogue
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.layout import CHANNEL_UNIT, Encoding
from edgekit.kernels.pooling import Pointwise
from edgekit.kernels.transfer import Export, Import
from edgekit.runtime.cpu.entry import Entry, find_entry
from edgekit.runtime.cpu.expression import Compiled, Expression
from edgekit.runtime.cpu.operations import Buffer, Call, Operation, Outside, Pads, UnsupportedError
from edgekit.runtime.cpu.tensor import Tensor, View
from edgekit.runtime.cpu.tuning import Chooser

_MOST_IMAGE_BYTES = 2**30
"""Kernels' tables hold 32-bit offsets."""
_MOST_GAIN = 2.0**60
"""The product of two such is still a float32."""


@dataclass(frozen=True)
class Stored:
    buffer: Buffer
    scale: float
    view: View


class Lowering:
    def __init__(self, isa: InstructionSet, choose: Chooser) -> None:
        self.isa, self.choose = isa, choose
        self.work: list[Operation | ir.Node] = []
        """In a valid order. A node stands for itself, to be run by ONNX Runtime."""
        self.tensors: dict[ir.Value, Tensor] = {}
        """A value that is not here is outside: an input, a constant, or ONNX Runtime's work."""
        self._imported: dict[tuple[ir.Value, View], Tensor] = {}
        self._exported: set[ir.Value] = set()

    def shape(self, value: ir.Value) -> Shape:
        if value in self.tensors:
            return self.tensors[value].view.shape
        if value.shape is None or not value.shape.is_static():
            raise UnsupportedError("the shape of one of its tensors depends on the data")
        return tuple(value.shape.numpy())

    def tensor(self, value: ir.Value, planar: bool) -> Tensor:
        """The value with its channels on the given axis, fetched from outside if need be."""
        view, held = View(self.shape(value), planar), self.tensors.get(value)
        if held is not None and held.view.channel_axis == view.channel_axis:
            return replace(held, view=view)
        return self.imported(value, view)

    def imported(self, value: ir.Value, view: View) -> Tensor:
        """A copy of the value by way of the outside, where the view may give it another shape."""
        if (value, view) not in self._imported:
            self._imported[value, view] = self._import(value, view)
        return self._imported[value, view]

    def stored(self, value: ir.Value, planar: bool) -> Stored:
        """The value in a buffer with its own rows and columns."""
        if value in self.tensors:
            self.settle(value)
        tensor = self.tensor(value, planar)
        buffer, scale = tensor.as_buffer()
        assert buffer is not None
        if buffer.grid != tensor.view.grid:
            buffer = self.store(
                Tensor(tensor.view, Expression.of(buffer)), buffer.encoding is not Encoding.FLOAT
            )
        return Stored(buffer, scale, tensor.view)

    def codes(self, value: ir.Value, planar: bool) -> Stored:
        """The INT8 codes behind a dequantised value."""
        if value in self.tensors or quantised_scale(value) is not None:
            buffer, _ = self.tensor(value, planar).as_buffer()
            if buffer is not None and buffer.encoding is not Encoding.FLOAT:
                return self.stored(value, planar)
        raise UnsupportedError("its input is not symmetric INT8")

    def floats(self, value: ir.Value, planar: bool) -> Stored:
        held = self.stored(value, planar)
        if held.buffer.encoding is Encoding.FLOAT:
            return held
        return replace(held, buffer=self.store(Tensor(held.view, Expression.of(held.buffer)), to_codes=False))

    def bordered(self, buffer: Buffer, pads: Pads, code: int = 0) -> Buffer:
        """The buffer with a border of that code, or a copy of it if its own cannot hold that."""
        if any(pads) and not buffer.can_border(code):
            copy = Buffer(buffer.grid, buffer.channels, self.encoding(is_positive=False))
            view = View((*buffer.grid, buffer.channels), planar=False)
            buffer = self.store(Tensor(view, Expression.of(buffer)), to_codes=True, into=copy)
        buffer.widen_border(pads, code)
        return buffer

    def store(self, tensor: Tensor, to_codes: bool, into: Buffer | None = None) -> Buffer:
        """Adds the operation that computes a tensor."""
        compiled, producer = Compiled(tensor.expression, to_codes), tensor.expression.producer
        encoding = self.encoding(compiled.formula.code_range[0] >= 0) if to_codes else Encoding.FLOAT
        output = into or Buffer(tensor.view.grid, tensor.view.channels, encoding)

        def build() -> Call:
            layouts = tuple(buffer.layout for buffer in compiled.buffers)
            epilogue = Epilogue(compiled.formula, output.layout, layouts)
            kernel, operands = producer.build(epilogue) if producer else (Pointwise(epilogue), [])
            with np.errstate(over="ignore"):  # A huge bias that is scaled to infinity gives the same code.
                constants = compiled.constants(output.channels, epilogue.channels)
            return kernel, [*operands, output, constants, *compiled.buffers]

        sources = producer.reads if producer else ()
        self.work.append(
            Operation(
                tensor.nodes,
                [*sources, *compiled.buffers],
                output,
                build,
                macs=producer.macs if producer else 0,
                may_overwrite=compiled.buffers if producer is None or producer.writes_once else (),
            )
        )
        return output

    def settle(self, value: ir.Value) -> Tensor:
        """Stores a value now, unless it is already just a buffer and a scale."""
        tensor = self.tensors[value]
        if tensor.as_buffer()[0] is None:
            self.tensors[value] = Tensor(tensor.view, Expression.of(self.store(tensor, to_codes=False)))
        return self.tensors[value]

    def export(self, value: ir.Value) -> None:
        """Makes a value available outside."""
        if value not in self.tensors or value in self._exported:
            return
        if value.dtype != ir.DataType.FLOAT:  # The kernel writes float32, whatever the file claims.
            raise BackendError(f"the graph misstates the type of '{value.name}'; export it again")
        self._exported.add(value)
        tensor = self.settle(value)
        buffer, scale = tensor.as_buffer()
        assert buffer is not None
        if tensor.view.planar and buffer.grid[0] != tensor.view.grid[0]:
            buffer = self.store(Tensor(tensor.view, Expression.of(buffer)), to_codes=False)
        outside = Outside(value, tensor.view.shape)

        def build() -> Call:
            return Export(buffer.layout, tensor.view.planar), [outside, buffer, np.array([scale], np.float32)]

        self.work.append(Operation(tensor.nodes, [buffer], outside, build))

    def _import(self, value: ir.Value, view: View) -> Tensor:
        if value.dtype != ir.DataType.FLOAT:
            raise UnsupportedError("its input is not float32")
        self.export(value)
        scale, encoding, pair, unrounded = quantised_scale(value), Encoding.FLOAT, [], value
        if scale is not None:
            pair = quantising_pair(value)
            unrounded = operand(pair[0], 0)
            encoding = self.encoding(is_op(unrounded.producer(), "Relu"))
        found = find_entry(unrounded, view)
        # Otherwise rounding twice changes nothing, and ONNX Runtime fuses its own nodes with the pair.
        entry, nodes = (found, [*found.nodes, *pair]) if found else (Entry(value, view), [])
        buffer = Buffer(view.grid, view.channels, encoding, is_tight=view.channels < CHANNEL_UNIT)
        outside = Outside(entry.source, self.shape(entry.source))

        def build() -> Call:
            kernel = Import(buffer.layout, entry.view.planar, outside.dtype == "uint8", entry.reverses)
            return kernel, [outside, buffer, kernel.constants(entry.gains, entry.shifts, scale or 1)]

        self.work.append(Operation(nodes, [outside], buffer, build))
        return Tensor(view, Expression.of(buffer).scaled(scale or 1))

    def check_sizes(self) -> None:
        """For the end, when no border can grow any more."""
        for operation in self.work:
            buffer = operation.writes if isinstance(operation, Operation) else None
            if isinstance(buffer, Buffer) and buffer.layout.image_pitch > _MOST_IMAGE_BYTES:
                raise BackendError(
                    f"one sample of a padded tensor would take {buffer.layout.image_pitch >> 20} MiB, "
                    f"and the kernels address {_MOST_IMAGE_BYTES >> 20}; use backend='onnxruntime'"
                )

    def encoding(self, is_positive: bool) -> Encoding:
        if is_positive:
            return Encoding.POSITIVE
        return Encoding.SHIFTED if self.isa.unsigned_activations else Encoding.SIGNED


def require_float32(expression: Expression) -> None:
    """Constants that are folded together can overflow, where the graph's own steps would not."""
    is_moderate = all((np.abs(gain) <= _MOST_GAIN).all() for gain in expression.gains.values())
    if not (is_moderate and (np.abs(expression.offset) <= np.finfo(np.float32).max).all()):
        raise UnsupportedError("its constants are NaN, or together overflow float32")


def symmetric_scale(node: ir.Node | None) -> float | None:
    """The scale of a QuantizeLinear or DequantizeLinear that has one, and an INT8 zero point of 0."""
    if node is None or not is_op(node, "QuantizeLinear", "DequantizeLinear"):
        return None
    scale, zero_point = constant(operand(node, 1)), constant(optional_operand(node, 2))
    if scale is None or zero_point is None or scale.size != 1 or scale.dtype != np.float32:
        return None
    is_symmetric = zero_point.dtype == np.int8 and not zero_point.any()
    return float(scale.item()) if is_symmetric and 1 / _MOST_GAIN <= scale.item() <= _MOST_GAIN else None


def quantising_pair(value: ir.Value) -> list[ir.Node]:
    """The QuantizeLinear and the DequantizeLinear that give `value`; empty if it has another source."""
    dequantise = value.producer()
    if dequantise is None or not is_op(dequantise, "DequantizeLinear"):
        return []
    quantise = operand(dequantise, 0).producer()
    return [quantise, dequantise] if quantise is not None and is_op(quantise, "QuantizeLinear") else []


def quantised_scale(value: ir.Value) -> float | None:
    """The scale, if the value is a symmetric INT8 code times it."""
    scales = {symmetric_scale(node) for node in quantising_pair(value)}
    return scales.pop() if len(scales) == 1 else None

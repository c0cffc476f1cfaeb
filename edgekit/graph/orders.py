"""Which channels can be put in another order without changing what the model computes.

A layer's output channels start a `Bank`. The bank follows them through every node that treats channels alike,
and merges with the banks that they meet, as in a residual addition. Any other use pins its order.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.graph.layers import Layer
from edgekit.graph.nodes import add_constant, attribute, constant, is_op, name_of, operand, set_operand
from edgekit.graph.slicing import values_read

_ELEMENTWISE = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Neg", "Abs", "Sqrt", "Erf", "Identity", "Clip"),
    *("Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Gelu", "Mish", "Softplus"),
    *("Sigmoid", "HardSigmoid", "HardSwish", "Tanh"),
)
_POOLS = ("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


@dataclass(eq=False)
class Bank:
    size: int
    is_pinned: bool = False
    merged_into: "Bank | None" = None

    @property
    def root(self) -> "Bank":
        bank = self
        while bank.merged_into is not None:
            bank = bank.merged_into
        return bank


@dataclass(frozen=True)
class Channels:
    """An axis of a value or of a constant, as the banks that lie along it."""

    axis: int
    banks: tuple[Bank, ...]

    @property
    def size(self) -> int:
        return sum(bank.size for bank in self.banks)

    def offsets(self) -> list[tuple[Bank, int]]:
        starts = np.cumsum([0, *(bank.size for bank in self.banks)]).tolist()
        return [(bank.root, start) for bank, start in zip(self.banks, starts, strict=False)]

    def order(self, orders: dict[Bank, Array]) -> Array:
        return np.concatenate([orders.get(bank, np.arange(bank.size)) + at for bank, at in self.offsets()])


@dataclass
class ChannelMap:
    values: dict[ir.Value, Channels] = field(default_factory=dict)
    constants: list[tuple[ir.Node, int, Channels]] = field(default_factory=list)
    """A node, the index of its constant input, and the axis of that constant which must move too."""

    def reorder(self, graph: ir.Graph, orders: dict[Bank, Array]) -> None:
        """In each bank, the channel that was at `order[i]` moves to `i`."""
        for node, index, channels in self.constants:
            if any(bank.root in orders for bank in channels.banks):
                value = operand(node, index)
                moved = np.take(np.asarray(constant(value)), channels.order(orders), channels.axis)
                set_operand(node, index, add_constant(graph, f"{name_of(value)}.moved", moved))


def map_channels(graph: ir.Graph, layers: Iterable[Layer]) -> ChannelMap:
    """`layers` are those whose float weights may be reordered."""
    found, by_node = ChannelMap(), {layer.node: layer for layer in layers}
    for node in graph:
        read = [found.values[value] for value in values_read(node) if value in found.values]
        if node in by_node:
            written = _through_layer(found, by_node[node])
        else:
            written = _through(found, node) if read and len(node.outputs) == 1 else None
            if written is None and not is_op(node, "Shape"):
                _pin(read)
        if written is not None:
            found.values[node.outputs[0]] = written
    _pin(found.values[value] for value in graph.outputs if value in found.values)
    return found


def _pin(axes: Iterable[Channels]) -> None:
    for channels in axes:
        for bank in channels.banks:
            bank.root.is_pinned = True


def _through_layer(found: ChannelMap, layer: Layer) -> Channels | None:
    node, source = layer.node, operand(layer.node, 0)
    read, rank = found.values.get(source), len(source.shape or ())
    axis = rank - 1 if layer.op_type == "MatMul" else 1
    is_depthwise = 1 < layer.groups == layer.in_channels == layer.out_channels
    is_plain = layer.groups == 1 and not attribute(node, "transA", 0)
    if read is not None and (read.axis != axis or not (is_plain or is_depthwise)):
        _pin([read])
        read = None
    if is_plain and axis >= 0:
        banks: tuple[Bank, ...] = (Bank(layer.out_channels, is_pinned=layer.sparsity == "paired"),)
        if read is not None:
            found.constants.append((node, 1, Channels(1 - layer.output_axis, read.banks)))
            _pin([read] if layer.sparsity != "dense" else [])
    elif read is not None:
        banks = read.banks
    else:
        return None
    found.constants.append((node, 1, Channels(layer.output_axis, banks)))
    bias = constant(node.inputs[2]) if len(node.inputs) > 2 else None
    if bias is not None and bias.size > 1:
        found.constants.append((node, 2, Channels(bias.ndim - 1, banks)))
    return Channels(axis, banks)


def _through(found: ChannelMap, node: ir.Node) -> Channels | None:
    """The output's channels, or None if the node depends on their order."""
    operands, after = [value for value in node.inputs if value is not None], node.outputs[0].shape
    if after is None or any(value.shape is None for value in operands if value in found.values):
        return None
    if is_op(node, *_ELEMENTWISE, "LayerNormalization"):
        return _joined(found, node, len(after))
    if is_op(node, "Concat"):
        return _concatenated(found, node, len(after))
    source, before = found.values.get(operands[0]), operands[0].shape
    if source is None or before is None or any(value in found.values for value in operands[1:]):
        return None
    if is_op(node, "BatchNormalization") and source.axis == 1:
        found.constants += [(node, index, Channels(0, source.banks)) for index in range(1, 5)]
        return source if all(constant(value) is not None for value in operands[1:]) else None
    axis = _axis_after(node, source, before, after)
    return None if axis is None else Channels(axis, source.banks)


def _axis_after(node: ir.Node, source: Channels, before: ir.Shape, after: ir.Shape) -> int | None:
    axis = source.axis
    if is_op(node, *_POOLS):
        return axis if axis == 1 else None
    if is_op(node, "Resize"):
        crops = attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
        return axis if after[axis] == source.size and not crops else None
    if is_op(node, "Transpose"):
        return list(attribute(node, "perm", range(len(before))[::-1])).index(axis)
    if is_op(node, "Gather") and (picked := attribute(node, "axis", 0) % len(before)) != axis:
        return axis if axis < picked else axis + len(after) - len(before)
    if is_op(node, *_RESHAPES) and (stride := _count(before[axis + 1 :])) is not None:
        same = (at for at in range(len(after)) if after[at] == source.size)
        return next((at for at in same if _count(after[at + 1 :]) == stride), None)
    return None


def _count(sizes: Sequence[int | ir.SymbolicDim]) -> int | None:
    known = [size for size in sizes if isinstance(size, int)]
    return math.prod(known) if len(known) == len(sizes) else None


def _joined(found: ChannelMap, node: ir.Node, rank: int) -> Channels | None:
    """Operands meet channel by channel, with broadcasting."""
    operands = [(index, value) for index, value in enumerate(node.inputs) if value is not None]
    tracked = [
        Channels(channels.axis + rank - len(value.shape or ()), channels.banks)
        for _, value in operands
        if (channels := found.values.get(value))
    ]
    first = tracked[0]
    if len({(other.axis, *(bank.size for bank in other.banks)) for other in tracked}) > 1:
        return None
    if (node.outputs[0].shape or ())[first.axis] != first.size:
        return None
    for index, value in operands:
        if value not in found.values and not _moves_along(found, node, index, first, rank):
            return None
    for other in tracked[1:]:
        for bank, twin in zip(first.banks, other.banks, strict=True):
            if bank.root is not twin.root:
                bank.root.is_pinned |= twin.root.is_pinned
                twin.root.merged_into = bank.root
    return first


def _moves_along(found: ChannelMap, node: ir.Node, index: int, channels: Channels, rank: int) -> bool:
    """Whether an operand that no layer made is alike for all channels, or is a constant that can follow."""
    value = operand(node, index)
    array, maker = constant(value), value.producer()
    shape = value.shape if array is None else array.shape
    if shape is not None:
        axis = channels.axis - rank + len(shape)
        if axis < 0 or shape[axis] == 1:
            return True
        if array is not None:
            found.constants.append((node, index, Channels(axis, channels.banks)))
            return True
    # A class token is a constant, repeated for the batch.
    is_private_copy = maker is not None and is_op(maker, "Expand") and len(value.uses()) == 1
    return (
        maker is not None
        and is_private_copy
        and not value.is_graph_output()
        and _moves_along(found, maker, 0, channels, rank)
    )


def _concatenated(found: ChannelMap, node: ir.Node, rank: int) -> Channels | None:
    parts, axis = [value for value in node.inputs if value is not None], attribute(node, "axis") % rank
    if any(found.values[part].axis != axis for part in parts if part in found.values):
        return _joined(found, node, rank)
    banks: list[Bank] = []
    for part in parts:
        size = None if part.shape is None else part.shape[axis]
        if not isinstance(size, int):
            return None
        banks += found.values[part].banks if part in found.values else [Bank(size, is_pinned=True)]
    return Channels(axis, tuple(banks))

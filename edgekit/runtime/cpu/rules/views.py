"""Operators that only rename axes, which cost nothing when pixels and channels stay as they lie."""

import math
from dataclasses import replace

import onnx_ir as ir

from edgekit.graph.nodes import attribute, operand
from edgekit.runtime.cpu.lowering import Lowering
from edgekit.runtime.cpu.operations import Buffer, UnsupportedError
from edgekit.runtime.cpu.rules import moves
from edgekit.runtime.cpu.tensor import Tensor, View


def reshape(lowering: Lowering, node: ir.Node) -> Tensor:
    old, shape = lowering.tensors[operand(node, 0)].view, lowering.shape(node.outputs[0])
    for planar in (old.planar, not old.planar):
        new = View(shape, planar)
        if new.channels == old.channels and _around_channels(new) == _around_channels(old):
            return _viewed(lowering, node, new)
    if old.planar and shape == (old.shape[0], math.prod(old.shape[1:])):
        # Before a perceptron. The kernel that writes the value out puts it in this order.
        flat = lowering.imported(operand(node, 0), View(shape, planar=False))
        return replace(flat, nodes=(node,))
    return moves.merge(lowering, node)


def transpose(lowering: Lowering, node: ir.Node) -> Tensor:
    old = lowering.tensors[operand(node, 0)].view
    order = list(attribute(node, "perm", range(len(old.shape) - 1, -1, -1)))
    if sorted(order) != list(range(len(old.shape))):
        raise UnsupportedError("its order does not name each axis once")
    position = order.index(old.channel_axis)
    pixel_axes = order[:position] + order[position + 1 :]
    if pixel_axes != sorted(pixel_axes) or position not in (1, len(order) - 1):
        return moves.pick(lowering, node)
    return _viewed(lowering, node, View(tuple(old.shape[axis] for axis in order), position == 1))


def _around_channels(view: View) -> tuple[int, int]:
    return math.prod(view.shape[: view.channel_axis]), math.prod(view.shape[view.channel_axis + 1 :])


def _viewed(lowering: Lowering, node: ir.Node, view: View) -> Tensor:
    source = operand(node, 0)
    tensor = lowering.tensors[source]
    producer = tensor.expression.producer
    # Windows and broadcasts go by rows and columns, so they are computed before those change.
    if view.grid != tensor.view.grid and (
        (producer is not None and not producer.only_moves)
        or any(
            isinstance(atom, Buffer) and math.prod(atom.grid) != math.prod(view.grid)
            for atom in tensor.expression.atoms
        )
    ):
        tensor = lowering.settle(source)
    return replace(tensor, view=view, nodes=(*tensor.nodes, node))

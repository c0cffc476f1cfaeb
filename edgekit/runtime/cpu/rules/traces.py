"""Finds what a run of reshapes, transposes and slices does, by running it on an array of positions."""

import math
from collections.abc import Container
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.graph.nodes import attribute, constant, is_op, operand, optional_operand
from edgekit.runtime.cpu.lowering import Lowering
from edgekit.runtime.cpu.operations import UnsupportedError
from edgekit.runtime.cpu.rules.parameters import slices_of

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
PICKS = ("Transpose", "Gather", "Slice", "Split")
_MOST_NODES = 16


@dataclass(frozen=True)
class Trace:
    """A value as some elements of an earlier one, times a number."""

    origin: ir.Value
    positions: Array
    factor: float = 1.0
    nodes: tuple[ir.Node, ...] = ()


def moves_before(
    value: ir.Value, stops: Container[ir.Value] = ()
) -> tuple[ir.Value, list[tuple[ir.Node, ir.Value]]]:
    """Goes back through nodes that only pick, move or scale elements. Lists them with their outputs."""
    chain: list[tuple[ir.Node, ir.Value]] = []
    while value not in stops and len(chain) < _MOST_NODES:
        node = value.producer()
        if node is None or not _only_moves(node):
            break
        chain.append((node, value))
        value = operand(node, 0)
    return value, chain


def trace(lowering: Lowering, value: ir.Value, stops: Container[ir.Value] = ()) -> Trace:
    value, chain = moves_before(value, stops)
    shape, factor = lowering.shape(value), 1.0
    positions = np.arange(math.prod(shape), dtype=np.uint32).reshape(shape)
    for node, output in reversed(chain):
        try:
            if is_op(node, *PICKS):
                positions = moved(lowering, node, output, positions)
            positions = positions.reshape(lowering.shape(output))
        except (IndexError, TypeError, ValueError) as error:  # No rule has vouched for these nodes.
            raise UnsupportedError("its shapes do not add up") from error
        if is_op(node, "Mul", "Div"):
            number = float(np.asarray(constant(operand(node, 1))).item())
            factor *= number if is_op(node, "Mul") else 1 / number
    return Trace(value, positions, factor, tuple(node for node, _ in reversed(chain)))


def moved(lowering: Lowering, node: ir.Node, output: ir.Value, array: Array) -> Array:
    """What one of the `PICKS`, with constant operands, makes of an array."""
    axis = attribute(node, "axis", 0)
    if is_op(node, "Transpose"):
        return array.transpose(attribute(node, "perm"))
    if is_op(node, "Gather"):
        indices = constant(operand(node, 1))
        if indices is None or not np.all((-array.shape[axis] <= indices) & (indices < array.shape[axis])):
            raise UnsupportedError("its indices are not constants within its input")
        return np.asarray(array.take(indices, axis))
    if is_op(node, "Slice"):
        runs = {axis % array.ndim: run for axis, run in (slices_of(node) or {}).items()}
        return array[tuple(runs.get(axis, slice(None)) for axis in range(array.ndim))]
    start = sum(lowering.shape(earlier)[axis] for earlier in node.outputs[: output.index()])
    return array.take(range(start, start + lowering.shape(output)[axis]), axis)


def _only_moves(node: ir.Node) -> bool:
    second = constant(optional_operand(node, 1))
    if is_op(node, "Mul", "Div"):
        return second is not None and second.size == 1 and bool(second.all())
    if is_op(node, "Slice"):
        return slices_of(node) is not None
    return is_op(node, *RESHAPES, "Transpose", "Split") or (is_op(node, "Gather") and second is not None)

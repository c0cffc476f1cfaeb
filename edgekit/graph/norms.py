"""Before opset 17, exporters spell a layer norm out in nine nodes. This makes it one again."""

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.graph.nodes import (
    add_constant,
    attribute,
    constant,
    is_op,
    operand,
    optional_operand,
    sole_consumer,
)


def join_layer_norm(graph: ir.Graph, node: ir.Node) -> None:
    """For the Div of `(x - mean(x)) / sqrt(mean((x - mean(x))**2) + epsilon) * gain + shift`."""
    source = _centred(operand(node, 0)) if is_op(node, "Div") else None
    if source is None or source.dtype != ir.DataType.FLOAT or not source.shape:
        return
    epsilon, channels = _epsilon(operand(node, 1), source), source.shape[-1]
    if epsilon is None or not isinstance(channels, int):
        return
    last, rows = node, []
    for op_type, neutral in (("Mul", 1), ("Add", 0)):
        follower = sole_consumer(last.outputs[0])
        row = _row(follower, channels, len(source.shape)) if follower and is_op(follower, op_type) else None
        last = follower if follower and row is not None else last
        rows.append(np.full(channels, neutral if row is None else row, np.float32))
    gain, shift = (
        add_constant(graph, f"{last.name}.{name}", row)
        for name, row in zip(("weight", "bias"), rows, strict=True)
    )
    norm = ir.node(
        "LayerNormalization", [source, gain, shift], {"axis": -1, "epsilon": epsilon}, name=last.name
    )
    ir.convenience.replace_nodes_and_values(graph, last, [last], [norm], last.outputs, norm.outputs)


def _maker(value: ir.Value | None, op_type: str) -> ir.Node | None:
    node = None if value is None else value.producer()
    return node if is_op(node, op_type) else None


def _number(value: ir.Value) -> float | None:
    array = constant(value)
    return float(array.item()) if array is not None and array.shape in ((), (1,)) else None


def _averaged(value: ir.Value) -> ir.Value | None:
    """What the value is the mean of, along the last axis."""
    mean = _maker(value, "ReduceMean")
    if mean is None or not attribute(mean, "keepdims", 1):
        return None
    source, axes = operand(mean, 0), constant(optional_operand(mean, 1))
    return source if axes is not None and axes.tolist() in ([-1], [len(source.shape or ()) - 1]) else None


def _centred(value: ir.Value | None) -> ir.Value | None:
    """The x of `x - mean(x)`."""
    less = _maker(value, "Sub")
    return operand(less, 0) if less and _averaged(operand(less, 1)) is operand(less, 0) else None


def _squared(value: ir.Value | None) -> ir.Value | None:
    if power := _maker(value, "Pow"):
        return operand(power, 0) if _number(operand(power, 1)) == 2 else None
    product = _maker(value, "Mul")
    return operand(product, 0) if product and operand(product, 0) is operand(product, 1) else None


def _epsilon(deviation: ir.Value, source: ir.Value) -> float | None:
    """If `deviation` is the root of the source's variance plus a number."""
    root = _maker(deviation, "Sqrt")
    total = _maker(operand(root, 0), "Add") if root else None
    if total is None or _centred(_squared(_averaged(operand(total, 0)))) is not source:
        return None
    return _number(operand(total, 1))


def _row(node: ir.Node, channels: int, rank: int) -> Array | None:
    """The node's constant, if it varies along the last axis at most."""
    array = next((array for array in map(constant, node.inputs) if array is not None), None)
    fits = array is not None and array.ndim <= rank and array.shape[-1:] == (array.size,) == (channels,)
    return np.ravel(array) if array is not None and fits else None

"""Turning a Q/DQ model back into the float model that it stands for."""

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.graph.nodes import (
    add_constant,
    attribute,
    constant,
    derived_node,
    is_op,
    operand,
    optional_operand,
)
from edgekit.graph.simplify import simplify


def is_quantised(model: ir.Model) -> bool:
    return any(is_op(node, "DequantizeLinear") for node in model.graph)


def dequantised(model: ir.Model) -> ir.Model:
    """Weights keep their rounded values. Activations are no longer rounded."""
    model = model.clone()
    for node in list(model.graph):
        if is_op(node, "DequantizeLinear") and (restored := _float_value(model.graph, node)) is not None:
            # The Identity keeps the name, which may be that of an output.
            same = ir.node("Identity", [restored], name=node.name)
            ir.convenience.replace_nodes_and_values(
                model.graph, node, [node], [same], node.outputs, same.outputs
            )
    return simplify(model)


def _float_value(graph: ir.Graph, restore: ir.Node) -> ir.Value | None:
    codes, quantise = constant(operand(restore, 0)), operand(restore, 0).producer()
    if quantise is not None and not is_op(quantise, "QuantizeLinear"):
        quantise = None
    unrounded = None if quantise is None else constant(operand(quantise, 0))
    stored = codes if codes is not None else unrounded
    grid = _grid(restore, 1 if stored is None else stored.ndim)
    if grid is None:
        return None
    scale, zero = grid
    if codes is None and unrounded is not None:
        codes = np.clip(np.rint(unrounded / scale) + zero, np.iinfo(zero.dtype).min, np.iinfo(zero.dtype).max)
    if codes is not None:
        weight = (codes.astype(np.float64) - zero) * scale
        return add_constant(graph, f"{restore.name}.float", weight.astype(scale.dtype))
    return None if quantise is None else _activation(graph, quantise, scale, zero)


def _grid(node: ir.Node, rank: int) -> tuple[Array, Array] | None:
    """The scale and the zero point, ready to broadcast. None unless they are constant and plain."""
    scale, stated_zero = constant(operand(node, 1)), optional_operand(node, 2)
    code_type = operand(node, 0).dtype or ir.DataType.UINT8
    zero = np.zeros((), code_type.numpy()) if stated_zero is None else constant(stated_zero)
    if scale is None or zero is None or zero.dtype.kind not in "iu":
        return None
    if scale.size == 1:
        return scale.reshape(()), zero.reshape(())
    along_axis = [1] * rank
    along_axis[attribute(node, "axis", 1) % rank] = -1
    return scale.reshape(along_axis), zero.reshape(along_axis)


def _activation(graph: ir.Graph, quantise: ir.Node, scale: Array, zero: Array) -> ir.Value:
    """Quantisers drop a ReLU or ReLU6 where the codes' own limits do its work, so it is put back."""
    source, limits = operand(quantise, 0), np.iinfo(zero.dtype)
    if scale.size > 1 or zero != limits.min or not is_op(source.producer(), "Conv", "Gemm", "MatMul", "Add"):
        return source
    bounds = {"floor": 0, "ceiling": (limits.max - limits.min) * scale}
    operands = [
        add_constant(graph, f"{quantise.name}.{role}", np.array(v, scale.dtype)) for role, v in bounds.items()
    ]
    clip = derived_node("Clip", [source, *operands], f"{quantise.name}.clipped")
    graph.insert_after(quantise, clip)
    return clip.outputs[0]

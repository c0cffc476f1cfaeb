"""Shape inference."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from edgekit.arrays import Array, Shape
from edgekit.graph.nodes import add_constant, attribute, constant, is_op, name_of, operand

_SIZE_ARITHMETIC: dict[str, np.ufunc] = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Mod": np.mod}


def infer_shapes(model: ir.Model) -> None:
    """Fills in the types and shapes that can be known without running the model."""
    passes.ShapeInferencePass(check_type=False, strict_mode=False)(model)


def with_input_shapes(model: ir.Model, shapes: Mapping[str, Shape]) -> ir.Model:
    """A copy, sharing the weights, with shapes inferred from the given ones. Other free axes get size 1."""
    fixed = model.clone()
    for value in fixed.graph.inputs:
        if value.name in shapes:
            value.shape = ir.Shape(shapes[name_of(value)])
        elif value.shape is not None:
            value.shape = ir.Shape([size if isinstance(size, int) else 1 for size in value.shape])
    for node in fixed.graph:
        for value in node.outputs:
            if value.shape is not None and not value.shape.is_static():
                value.shape = None
    infer_shapes(fixed)
    return fixed


def settle_sizes(model: ir.Model) -> None:
    """After `infer_shapes`, finds those that the graph works out from other shapes. It changes the graph."""
    while _fold_sizes(model.graph):
        infer_shapes(model)


def _fold_sizes(graph: ir.Graph) -> bool:
    """Makes constants of known shapes and of sums on them, such as padding. Says whether there were any."""
    count = len(graph)
    for node in graph:
        sizes = _sizes(node)
        if sizes is not None and not node.outputs[0].is_graph_output():
            fixed = add_constant(graph, f"{node.outputs[0].name}::fixed", np.array(sizes, np.int64))
            node.outputs[0].replace_all_uses_with(fixed)
            graph.remove(node, safe=True)
    return len(graph) < count


def _sizes(node: ir.Node) -> Array | Shape | None:
    if is_op(node, "Shape"):
        known = operand(node, 0).shape
        is_static = known is not None and known.is_static()
        return (
            known.numpy()[attribute(node, "start", 0) : attribute(node, "end")]
            if known and is_static
            else None
        )
    if not is_op(node, "Concat", *_SIZE_ARITHMETIC) or attribute(node, "fmod"):
        return None
    given = [array for array in map(constant, node.inputs) if array is not None]
    if len(given) < len(node.inputs) or any(array.dtype != np.int64 or array.ndim > 1 for array in given):
        return None
    return np.concatenate(given) if node.op_type == "Concat" else _SIZE_ARITHMETIC[node.op_type](*given)

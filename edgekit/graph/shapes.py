"""Shape inference."""

import math
from collections.abc import Mapping
from itertools import chain, repeat

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from edgekit.arrays import Array, Shape
from edgekit.errors import ModelError
from edgekit.graph.nodes import add_constant, attribute, constant, is_op, name_of, operand

_FOLDED = (
    *("Add", "Sub", "Mul", "Div", "Mod", "Max", "Min", "Neg", "Floor", "Ceil", "Cast", "Equal", "Where"),
    *("Concat", "Gather", "Slice", "Reshape", "Squeeze", "Unsqueeze", "Range", "Expand", "ConstantOfShape"),
    "Transpose",
)
"""What exporters use for sizes, positions and masks."""
_MOST_FOLDED_VALUES = 1 << 22


def infer_shapes(model: ir.Model) -> None:
    """Fills in the types and shapes that can be known without running the model."""
    infer = passes.ShapeInferencePass(check_type=False, strict_mode=False)
    input_count = len(model.graph.inputs)
    infer(model)
    if len(model.graph.inputs) != input_count:  # The pass logs this failure, and leaves its edits.
        raise ModelError("the model is not valid ONNX, for it cannot be written out; export it again")
    for node in model.graph:
        if (shape := _corrected_shape(node)) is not None:
            _forget_shapes_after(node)
            for value in node.outputs:
                value.shape = shape
            infer(model)  # It keeps a stated shape that conflicts with its own.


def _corrected_shape(node: ir.Node) -> ir.Shape | None:
    """Where onnx infers more than runtimes compute.

    Before opset 22 it counts a pool's last window even if that starts in the padding. And it adds
    `output_padding` to the result of a ConvTranspose whose size is to stay the SAME.
    """
    is_pool = is_op(node, "MaxPool", "AveragePool", "LpPool") and attribute(node, "ceil_mode")
    if not (is_pool or (is_op(node, "ConvTranspose") and not attribute(node, "output_shape"))):
        return None
    source, inferred = operand(node, 0).shape, node.outputs[0].shape
    rules = ("NOTSET",) if is_pool else ("SAME_UPPER", "SAME_LOWER")
    if source is None or inferred is None or attribute(node, "auto_pad", "NOTSET") not in rules:
        return None
    sizes, strides, pads = list(inferred), attribute(node, "strides", ()), attribute(node, "pads", ())
    steps = chain(strides, repeat(1)), chain(pads, repeat(0))
    for axis, stride, before in zip(range(2, min(len(source), len(sizes))), *steps, strict=False):
        length, size = source[axis], sizes[axis]
        if isinstance(length, int) and isinstance(size, int):
            is_spare = (size - 1) * stride >= length + before
            sizes[axis] = size - is_spare if is_pool else min(size, length * stride)
    return ir.Shape(sizes) if sizes != list(inferred) else None


def _forget_shapes_after(first: ir.Node) -> None:
    pending, seen = [first], {first}
    while pending:
        for value in pending.pop().outputs:
            value.shape = None if value.shape is None else ir.Shape([None] * len(value.shape))
            pending += (readers := [node for node in value.consumers() if node not in seen])
            seen.update(readers)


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


def settle_sizes(model: ir.Model, most_values: int = _MOST_FOLDED_VALUES) -> None:
    """After `infer_shapes`, finds those that the graph works out from other shapes. It changes the graph."""
    while _fold_sizes(model.graph, most_values):
        infer_shapes(model)


def _fold_sizes(graph: ir.Graph, most_values: int) -> bool:
    """Makes constants of known shapes and of what follows from them alone. Says whether there were any."""
    count = len(graph)
    for node in graph:
        if len(node.outputs) == 1 and not node.outputs[0].is_graph_output():
            result = _known_shape(node) if is_op(node, "Shape") else _evaluated(node, graph, most_values)
            if result is not None:
                fixed = add_constant(graph, f"{node.outputs[0].name}::fixed", result)
                node.outputs[0].replace_all_uses_with(fixed)
                graph.remove(node, safe=True)
    return len(graph) < count


def _known_shape(node: ir.Node) -> Array | None:
    known = operand(node, 0).shape
    if known is None or not known.is_static():
        return None
    return np.array(known.numpy()[attribute(node, "start", 0) : attribute(node, "end")], np.int64)


def _evaluated(node: ir.Node, graph: ir.Graph, most_values: int) -> Array | None:
    shape = node.outputs[0].shape
    if not is_op(node, *_FOLDED) or shape is None or not shape.is_static():
        return None
    given = {name_of(value): constant(value) for value in node.inputs if value is not None}
    if math.prod(shape.numpy()) > most_values or any(array is None for array in given.values()):
        return None
    from onnx.reference import ReferenceEvaluator  # Slow to import, and most graphs never need it.

    evaluator = ReferenceEvaluator(ir.serde.serialize_node(node), opsets=dict(graph.opset_imports))
    try:
        with np.errstate(all="ignore"):
            (result,) = evaluator.run(None, given)
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError):
        return None  # The backend that runs the node will say what is wrong with it.
    return np.asarray(result)

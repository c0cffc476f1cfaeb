"""Shape inference."""

from collections.abc import Mapping

import onnx_ir as ir
from onnx_ir.passes import common as passes

from edgekit.arrays import Shape
from edgekit.graph.nodes import name_of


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

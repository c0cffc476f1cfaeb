"""Turning a float16 model into the float32 model that it stands for."""

import numpy as np
import onnx_ir as ir

from edgekit.graph.nodes import derived_node, output_by_copy
from edgekit.graph.simplify import simplify

_HALF, _FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT


def widened(model: ir.Model) -> ir.Model:
    """The inputs and outputs keep their types."""
    model = model.clone()
    graph = model.graph
    inputs = [value for value in graph.inputs if value.dtype == _HALF]
    outputs = [value for value in graph.outputs if value.dtype == _HALF]
    for each in model.graphs():
        _widen(each)
    for value in inputs:
        cast = derived_node("Cast", [value], f"{value.name}::float", to=int(_FLOAT))
        for node, index in list(value.uses()):
            if node is not cast:
                node.replace_input_with(index, cast.outputs[0])
        graph.insert_before(graph[0], cast)
        value.type = ir.TensorType(_HALF)
    for value in outputs:
        copy = output_by_copy(graph, value)
        copy.op_type, copy.outputs[0].type = "Cast", ir.TensorType(_HALF)
        copy.attributes.add(ir.AttrInt64("to", int(_HALF)))
    return simplify(model)


def _widen(graph: ir.Graph) -> None:
    for value in (*graph.inputs, *graph.initializers.values(), *(v for node in graph for v in node.outputs)):
        if value.dtype == _HALF:
            value.type = ir.TensorType(_FLOAT)
            if value.const_value is not None:
                value.const_value = _as_float(value.const_value)
    for node in graph:
        for name, setting in list(node.attributes.items()):
            if name in ("to", "dtype") and setting.value == _HALF:
                node.attributes.add(ir.AttrInt64(name, int(_FLOAT)))
            elif setting.type == ir.AttributeType.TENSOR and setting.value.dtype == _HALF:
                node.attributes.add(ir.AttrTensor(name, _as_float(setting.value)))


def _as_float(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    return ir.tensor(tensor.numpy().astype(np.float32), name=tensor.name)

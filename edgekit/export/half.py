"""Moving layers to float16, while the model's inputs and outputs keep their types."""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from edgekit.graph.nodes import add_constant, constant, derived_node, is_op, name_of, set_operand

_HALF, _FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT
_GREATEST_HALF = float(np.finfo(np.float16).max)

# These follow their inputs into float16. Sums, powers and exponentials could overflow, so they do not.
_SAFE = (
    *("Add", "Mul", "Clip", "Relu", "LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Gelu"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "Concat", "Flatten", "Reshape", "Transpose", "Identity"),
)


def convert_to_half(graph: ir.Graph, layers: Collection[ir.Node]) -> None:
    """Leaves unused casts behind."""
    halves: dict[ir.Value, ir.Value] = {}
    for node in list(graph):
        floats = {i: value for i, value in enumerate(node.inputs) if value and value.dtype == _FLOAT}
        if node not in layers and not _can_follow(node, floats.values(), halves):
            continue
        for index, value in floats.items():
            if value not in halves:
                halves[value] = _as_half(graph, value, node)
            set_operand(node, index, halves[value])
        half = node.outputs[0]
        back = derived_node("Cast", [half], f"{half.name}.float", to=int(_FLOAT))
        restored = back.outputs[0]
        restored.dtype = _FLOAT
        half.replace_all_uses_with(restored, replace_graph_outputs=True)
        back.replace_input_with(0, half)
        restored.name, half.name = name_of(half), f"{half.name}.half"
        half.type = ir.TensorType(_HALF)
        graph.insert_after(node, back)
        halves[restored] = half


def _can_follow(node: ir.Node, floats: Collection[ir.Value], halves: Collection[ir.Value]) -> bool:
    if not is_op(node, *_SAFE) or len(node.outputs) != 1:
        return False
    arrays = {value: constant(value) for value in floats}
    varying = [value for value, array in arrays.items() if array is None]
    fit = all(np.all(np.abs(array) <= _GREATEST_HALF) for array in arrays.values() if array is not None)
    return bool(varying) and fit and all(value in halves for value in varying)


def _as_half(graph: ir.Graph, value: ir.Value, reader: ir.Node) -> ir.Value:
    array = constant(value)
    if array is not None:
        with np.errstate(over="ignore"):  # The gate sees the infinity, and keeps the layer in float32.
            return add_constant(graph, f"{value.name}.half", array.astype(np.float16))
    cast = derived_node("Cast", [value], f"{value.name}.half", to=int(_HALF))
    cast.outputs[0].dtype = _HALF
    graph.insert_before(reader, cast)
    return cast.outputs[0]

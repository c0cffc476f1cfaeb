"""Small questions about nodes and values, and small edits of them."""

from collections.abc import Iterable
from typing import Any

import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.errors import ModelError


def is_op(node: ir.Node | None, *op_types: str) -> bool:
    return node is not None and node.domain == "" and node.op_type in op_types


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    found = node.attributes.get(name)
    return default if found is None else found.value


def operand(node: ir.Node, index: int) -> ir.Value:
    """An input that the operator requires."""
    value = node.inputs[index]
    assert value is not None, f"{node.op_type} requires input {index}"
    return value


def optional_operand(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def name_of(named: ir.Node | ir.Value) -> str:
    assert named.name, "read_model names every node and value"
    return named.name


def names_of(values: Iterable[ir.Value]) -> list[str]:
    return [name_of(value) for value in values]


def constant(value: ir.Value | None) -> Array | None:
    """The contents of an initializer or of a Constant node's output; None for anything else."""
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    try:
        return None if tensor is None else tensor.numpy()
    except (AssertionError, TypeError, ValueError) as error:
        raise ModelError(
            f"the constant '{value and value.name}' is not valid; export the model again ({error})"
        ) from error


def sole_consumer(value: ir.Value) -> ir.Node | None:
    """The node that reads `value`, if it is read just once and is not an output of the model."""
    uses = list(value.uses())
    if len(uses) != 1 or value.is_graph_output() or uses[0].node.graph is not value.graph:
        return None
    return uses[0].node


def add_constant(graph: ir.Graph, name: str, array: Array) -> ir.Value:
    """Adds an initializer called `name`, or by a longer name if that is taken."""
    while name in graph.initializers:
        name += "_"
    tensor = ir.tensor(array, name=name)
    value = ir.val(name, tensor.dtype, array.shape, const_value=tensor)
    graph.register_initializer(value)
    return value


def set_operand(node: ir.Node, index: int, value: ir.Value) -> None:
    """Sets an input, which may have been absent, and drops an initializer that nothing reads any more."""
    replaced = optional_operand(node, index)
    if index >= len(node.inputs):
        node.resize_inputs(index + 1)
    node.replace_input_with(index, value)
    if replaced is not None and replaced.is_initializer() and not replaced.uses():
        assert replaced.graph is not None
        if not replaced.is_graph_output():
            del replaced.graph.initializers[name_of(replaced)]


def derived_node(op_type: str, inputs: list[ir.Value], name: str, **attributes: Any) -> ir.Node:
    """A node, in no graph yet, whose one output has its name and the type and shape of its first input."""
    node = ir.node(op_type, inputs, attributes, name=name)
    output = node.outputs[0]
    output.name, output.shape = name, inputs[0].shape
    if inputs[0].dtype is not None:
        output.dtype = inputs[0].dtype
    return node


def output_by_copy(graph: ir.Graph, value: ir.Value) -> ir.Node:
    """Lets an Identity node take the value's name, and its place among the outputs."""
    copy = derived_node("Identity", [value], name_of(value))
    value.name, copy.name = f"{value.name}::original", f"{value.name}::copy"
    graph.append(copy)
    graph.outputs[graph.outputs.index(value)] = copy.outputs[0]
    return copy

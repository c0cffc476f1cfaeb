"""Putting arithmetic with a constant into a graph."""

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.graph.nodes import add_constant, derived_node, name_of, operand


def precede_with(graph: ir.Graph, node: ir.Node, index: int, op_type: str, constant: Array) -> None:
    """Changes one operand, for this node alone."""
    added = _arithmetic(graph, operand(node, index), op_type, constant, f"{node.name}.operand_{index}")
    graph.insert_before(node, added)
    node.replace_input_with(index, added.outputs[0])


def follow_with(graph: ir.Graph, value: ir.Value, op_type: str, constant: Array) -> ir.Value:
    """The result takes over the value's name and its readers."""
    name, producer = name_of(value), value.producer()
    assert producer is not None
    added = _arithmetic(graph, value, op_type, constant, name)
    value.replace_all_uses_with(added.outputs[0], replace_graph_outputs=True)
    added.replace_input_with(0, value)
    value.name, added.outputs[0].name = f"{added.name}.input", name
    graph.insert_after(producer, added)
    return added.outputs[0]


def _arithmetic(graph: ir.Graph, value: ir.Value, op_type: str, constant: Array, name: str) -> ir.Node:
    other = add_constant(graph, f"{name}.{op_type.lower()}", np.asarray(constant, np.float32))
    return derived_node(op_type, [value, other], f"{other.name}.applied")

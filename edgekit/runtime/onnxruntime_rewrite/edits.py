"""The two edits that every step makes."""

from typing import Any

import numpy as np
import onnx_ir as ir

from edgekit.graph.nodes import add_constant, name_of


def insert(anchor: ir.Node, op_type: str, *operands: Any, domain: str = "", **attributes: Any) -> ir.Value:
    """Adds a node before `anchor`. Operands that are NumPy values become constants."""
    graph, name = anchor.graph, f"{name_of(anchor)}/{op_type}"
    assert isinstance(graph, ir.Graph)
    inputs = [
        add_constant(graph, f"{name}/{index}", np.asarray(value))
        if isinstance(value, np.ndarray | np.generic)
        else value
        for index, value in enumerate(operands)
    ]
    node = ir.node(op_type, inputs, attributes, domain=domain, name=name)
    graph.insert_before(anchor, node)
    return node.outputs[0]


def replace(old: ir.Value, new: ir.Value) -> None:
    new.name, old.name = old.name, f"{old.name}/replaced"
    new.type, new.shape = old.type, old.shape
    old.replace_all_uses_with(new, replace_graph_outputs=True)

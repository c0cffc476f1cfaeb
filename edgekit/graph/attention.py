"""Where attention starts in a graph."""

import onnx_ir as ir

from edgekit.graph.nodes import is_op
from edgekit.graph.slicing import values_read


def after_attention(graph: ir.Graph) -> set[ir.Node]:
    """The nodes that depend on a Softmax which weights a MatMul."""
    found: set[ir.Node] = set()
    for node in graph:
        makers = [value.producer() for value in values_read(node)]
        attends = is_op(node, "MatMul") and any(is_op(maker, "Softmax") for maker in makers)
        if attends or not found.isdisjoint(makers):
            found.add(node)
    return found

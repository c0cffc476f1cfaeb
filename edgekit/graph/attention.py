"""Where attention, or a choice of rows by their values, starts in a graph."""

from collections.abc import Callable

import onnx_ir as ir

from edgekit.graph.nodes import is_op
from edgekit.graph.slicing import values_read


def after_attention(graph: ir.Graph) -> set[ir.Node]:
    """The nodes that depend on a Softmax which weights a MatMul."""

    def attends(node: ir.Node) -> bool:
        return is_op(node, "MatMul") and any(is_op(v.producer(), "Softmax") for v in values_read(node))

    return _from(graph, attends)


def after_choice(graph: ir.Graph) -> set[ir.Node]:
    """The nodes that depend on a TopK or the like. A small error before it can give them other rows."""
    return _from(
        graph, lambda node: is_op(node, "TopK", "NonZero", "Compress", "NonMaxSuppression", "Unique")
    )


def _from(graph: ir.Graph, is_start: Callable[[ir.Node], bool]) -> set[ir.Node]:
    found: set[ir.Node] = set()
    for node in graph:
        if is_start(node) or any(value.producer() in found for value in values_read(node)):
            found.add(node)
    return found

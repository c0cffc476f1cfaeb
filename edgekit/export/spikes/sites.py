"""Where the neurons go.

1. On the input of every layer but the first, so that it reads spikes. Global pooling is the exception: it
   counts spikes, and the layer after it multiplies the counts once, which adds up to the same.
2. On every ReLU between layers. If only a MaxPool reads the ReLU, or only a way to a site of the first kind
   that picks or moves values, the neurons wait until after that. Rounding keeps order, so it changes nothing.
"""

import math
from dataclasses import dataclass

import onnx_ir as ir

from edgekit.errors import ModelError
from edgekit.export.placement import only_moves
from edgekit.export.spikes.operators import Anatomy, is_rectifier, takes_spikes
from edgekit.graph.channels import is_capped_relu
from edgekit.graph.nodes import (
    constant,
    is_op,
    name_of,
    operand,
    optional_operand,
    output_by_copy,
    sole_consumer,
)


@dataclass(frozen=True)
class Site:
    name: str
    axis: int | None
    """Of the channels, which each get a threshold. None if its readers disagree on it."""
    ceiling: float
    layers: frozenset[str]
    """The next layers. The neurons are there for as long as one of them spikes."""
    skips: tuple[str, ...]
    """The sites that a residual addition brings straight to this one."""


def find_sites(graph: ir.Graph) -> list[Site]:
    """In running order. Outputs of the graph are first set apart from the values that layers read."""
    for output in list(graph.outputs):
        if output.uses() and output.producer() is not None:
            output_by_copy(graph, output)

    anatomy = Anatomy(graph)
    read = {operand(node, 0) for node in graph if takes_spikes(node)} & anatomy.hidden
    read = {value for value in read if not _is_pooled(value)}
    rectifiers = [node for node in graph if is_rectifier(node) and anatomy.is_between_layers(node)]
    values = read | {_after_moves(node.outputs[0], read) for node in rectifiers}
    if not values:
        raise ModelError(
            "nothing would spike: no layer with constant weights follows another; drop --spiking"
        )
    return [
        Site(
            name_of(value),
            _channel_axis(value, anatomy),
            _ceiling(value),
            frozenset(map(name_of, anatomy.next_layers[value])),
            tuple(name_of(skip) for skip in _addends(value) if skip in values),
        )
        for node in graph
        for value in node.outputs
        if value in values
    ]


def _is_pooled(value: ir.Value) -> bool:
    node = value.producer()
    if node is not None and is_op(node, "Flatten"):
        return _is_pooled(operand(node, 0))
    return is_op(node, "GlobalAveragePool")


def _after_moves(value: ir.Value, read: set[ir.Value]) -> ir.Value:
    chosen = value
    while (node := sole_consumer(value)) and (only_moves(node) or is_op(node, "Concat", "Flatten")):
        value = node.outputs[0]
        if value in read or is_op(node, "MaxPool"):
            chosen = value
    return chosen


def _channel_axis(value: ir.Value, anatomy: Anatomy) -> int | None:
    direct = [node for node in value.consumers() if takes_spikes(node)]
    axes = {-1 if is_op(node, "MatMul") else 1 for node in direct or anatomy.next_layers[value]}
    # A threshold for each position of an axis whose size is free would tie the model to one size.
    axis = axes.pop() if len(axes) == 1 else None
    is_static = (
        axis is not None and len(value.shape or ()) > 1 and value.shape and value.shape.is_static(axis)
    )
    return axis if direct or is_static else None


def _ceiling(value: ir.Value) -> float:
    node = value.producer()
    if node is None:
        return math.inf
    if is_capped_relu(node):
        cap = constant(optional_operand(node, 2))
        return math.inf if cap is None else float(cap.item())
    if is_op(node, "Concat"):
        return max(map(_ceiling, filter(None, node.inputs)))
    return _ceiling(operand(node, 0)) if only_moves(node) or is_op(node, "Flatten") else math.inf


def _addends(value: ir.Value) -> list[ir.Value]:
    node = value.producer()
    if node is not None and is_op(node, "Relu"):
        node = operand(node, 0).producer()
    return list(filter(None, node.inputs)) if node is not None and is_op(node, "Add") else []

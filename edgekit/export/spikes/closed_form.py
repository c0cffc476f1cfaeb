"""Neurons as graph nodes: a train of spikes, read in binary, is its potential clipped and rounded."""

import numpy as np
import onnx_ir as ir

from edgekit.export.options import MOST_INT8_STEPS
from edgekit.export.placement import only_moves, quantising_pair
from edgekit.export.spikes.thresholds import Grid
from edgekit.graph.nodes import add_constant, constant, derived_node, is_op, operand, sole_consumer

_BYTE_RANGES = {(-128, 127): ir.DataType.INT8, (0, 255): ir.DataType.UINT8}


def spikes_name(site: str) -> str:
    return f"{site}.spikes"


def add_neurons(graph: ir.Graph, value: ir.Value, grid: Grid) -> None:
    """Every reader of the value gets what the neurons send. Codes above 127 come as uint8."""
    uses = list(value.uses())
    name = spikes_name(str(value.name))
    rounded = _rounded(graph, value, grid, name, is_private=True)
    rounded.name = name
    for node, index in uses:
        node.replace_input_with(index, rounded)


def _rounded(graph: ir.Graph, value: ir.Value, grid: Grid, name: str, is_private: bool) -> ir.Value:
    producer, span = value.producer(), (grid.lowest, grid.highest)
    fits_a_byte = grid.highest - grid.lowest < 2**MOST_INT8_STEPS
    nodes = []
    if producer and is_private and fits_a_byte and (only_moves(producer) or is_op(producer, "Concat")):
        # Rounding on both sides changes nothing, and lets backends move bytes.
        for index in range(len(producer.inputs) if is_op(producer, "Concat") else 1):
            part = operand(producer, index)
            early = _rounded(graph, part, grid, f"{name}.{index}", sole_consumer(part) is producer)
            producer.replace_input_with(index, early)
    else:
        value = _unclamped(value, grid)
        if span not in _BYTE_RANGES:
            limits = [add_constant(graph, f"{name}.limit", np.array(end, np.float32)) for end in span]
            nodes.append(derived_node("Clip", [value, *limits], f"{name}.clipped"))
            value = nodes[-1].outputs[0]
    if fits_a_byte:
        nodes += quantising_pair(graph, value, name, 1, _BYTE_RANGES.get(span, ir.DataType.INT8))
    else:
        nodes.append(derived_node("Round", [value], f"{name}.rounded"))
    if producer is None:
        graph.insert_before(graph[0], nodes)
    else:
        graph.insert_after(producer, nodes)
    return nodes[-1].outputs[0]


def _unclamped(value: ir.Value, grid: Grid) -> ir.Value:
    """A neuron is its own ReLU, and its own ReLU6."""
    node = value.producer()
    if node is not None and is_op(node, "Min"):
        ceilings = constant(node.inputs[-1])
        if len(node.inputs) == 2 and ceilings is not None and (ceilings > grid.highest - 0.5).all():
            return _unclamped(operand(node, 0), grid)
    return operand(node, 0) if node is not None and is_op(node, "Relu") and grid.lowest == 0 else value

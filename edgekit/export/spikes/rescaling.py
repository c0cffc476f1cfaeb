"""Rewriting the float model so that each site's values are counted in its units.

The model's outputs stay as they were. Layers take the gains into their weights; elsewhere a Mul is added.
"""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.export.spikes.edits import follow_with, precede_with
from edgekit.export.spikes.operators import is_rectifier, takes_spikes
from edgekit.graph.canonical import bias_of
from edgekit.graph.layers import as_layer
from edgekit.graph.nodes import (
    add_constant,
    attribute,
    constant,
    derived_node,
    is_op,
    operand,
    optional_operand,
    set_operand,
    sole_consumer,
)
from edgekit.graph.slicing import values_by_name

_ONE = np.ones(())
_SPATIAL = ("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "Resize", "Flatten")


def in_units(source: ir.Model, units: Mapping[str, Array]) -> ir.Model:
    """A copy in which each named value is the source's divided by its units."""
    model = source.clone()
    graph, values = model.graph, values_by_name(model.graph)
    wanted = {values[name]: unit for name, unit in units.items()}
    for node in reversed(graph):
        if node.outputs[0] in wanted:
            for index, unit in _operand_units(node, wanted[node.outputs[0]]).items():
                value = operand(node, index)
                if value.producer() and sole_consumer(value):
                    wanted.setdefault(value, unit)
    wanted |= dict.fromkeys(graph.outputs, _ONE)

    held: dict[ir.Value, Array] = {}
    for node in list(graph):
        written = _rescale(graph, node, held, wanted.get(node.outputs[0]))
        for value in node.outputs:
            unit = wanted.get(value, written)
            held[value if (unit == written).all() else follow_with(graph, value, "Mul", written / unit)] = (
                unit
            )
    return model


def _rescale(graph: ir.Graph, node: ir.Node, held: dict[ir.Value, Array], wanted: Array | None) -> Array:
    """Makes the node take its operands as they are held, or converts them. Returns its output's units."""
    read = held.get(operand(node, 0), _ONE) if node.inputs else _ONE
    if takes_spikes(node):
        return _rescale_layer(graph, node, read, _ONE if wanted is None else wanted)
    if (
        is_op(node, *_SPATIAL)
        and (carried := _carried(node, read, operand(node, 0), node.outputs[0])) is not None
    ):
        return carried
    needed = {} if wanted is None else _operand_units(node, wanted)
    for index, value in enumerate(() if is_op(node, "Shape") else node.inputs):
        if value is not None and ((gain := held.get(value, _ONE) / needed.get(index, _ONE)) != 1).any():
            _scale_operand(graph, node, index, gain)
    if wanted is None or not needed:
        return _ONE
    if is_op(node, "Clip"):
        _rescale_ceiling(graph, node, wanted)
    return wanted


def _operand_units(node: ir.Node, unit: Array) -> dict[int, Array]:
    """By position, the units in which operands make the output come in `unit`. Empty if there are none."""
    output = node.outputs[0]
    if is_rectifier(node):
        cap = optional_operand(node, 2)
        return {0: unit} if cap is None or constant(cap) is not None else {}
    if is_op(node, "Add"):
        stretched = [v for v in node.inputs if v and constant(v) is None and _sizes(v) != _sizes(output)]
        return {} if stretched else {0: unit, 1: unit}
    if is_op(node, *_SPATIAL) and (carried := _carried(node, unit, output, operand(node, 0))) is not None:
        return {0: carried}
    if (
        is_op(node, "Concat")
        and _is_by_channel(unit, output)
        and attribute(node, "axis") % (unit.ndim + 1) == 1
    ):
        counts = [_channels(value) for value in filter(None, node.inputs)]
        return dict(enumerate(np.split(unit, np.cumsum(counts)[:-1]))) if all(counts) else {}
    return {}


def _carried(node: ir.Node, unit: Array, start: ir.Value, end: ir.Value) -> Array | None:
    """The units at one end of a node that keeps channels apart, given those at the other."""
    if len(node.outputs) > 1 or attribute(node, "extrapolation_value") or attribute(node, "axis", 1) != 1:
        return None
    if not unit.ndim:
        return unit
    if not _is_by_channel(unit, start) or end.shape is None or _channels(end) != len(unit):
        return None
    return unit.reshape(-1, *[1] * (len(end.shape) - 2))


def _sizes(value: ir.Value) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in value.shape or ()]


def _channels(value: ir.Value) -> int:
    """0 if that is not known."""
    return next(iter(_sizes(value)[1:]), None) or 0


def _is_by_channel(unit: Array, value: ir.Value) -> bool:
    return unit.ndim == len(value.shape or ()) - 1 > 0 and unit.size == len(unit) == _channels(value)


def _rescale_layer(graph: ir.Graph, node: ir.Node, read: Array, wanted: Array) -> Array:
    layer = as_layer(node)
    if layer is None:  # A ConvTranspose, whose weight has its input channels first.
        _scale_operand(graph, node, 1, read[..., None])
        return _ONE
    rank = layer.weight.ndim - 1
    written = wanted if wanted.shape in ((), (layer.out_channels, *[1] * (rank - 1))) else _ONE
    by_channel = layer.matrix.reshape(layer.groups, -1, layer.in_channels // layer.groups)
    columns = np.broadcast_to(read.ravel(), layer.in_channels).reshape(layer.groups, 1, -1)
    matrix = (by_channel * columns).reshape(layer.out_channels, -1) / written.reshape(-1, 1)
    weight, bias = layer.weight_from(matrix.astype(np.float32)), bias_of(layer)
    set_operand(node, 1, add_constant(graph, f"{layer.name}.weight", weight))
    if bias is not None and bias.any():
        set_operand(
            node, 2, add_constant(graph, f"{layer.name}.bias", (bias / written.ravel()).astype(np.float32))
        )
    return written


def _rescale_ceiling(graph: ir.Graph, clip: ir.Node, unit: Array) -> None:
    """A Clip has one ceiling for all channels, so it becomes a Relu and a Min."""
    cap = constant(optional_operand(clip, 2))
    clip.resize_inputs(1)
    clip.op_type = "Relu"
    if cap is not None:
        rectified = derived_node("Relu", [operand(clip, 0)], f"{clip.name}.rectified")
        graph.insert_before(clip, rectified)
        clip.op_type = "Min"
        set_operand(clip, 0, rectified.outputs[0])
        set_operand(clip, 1, add_constant(graph, f"{clip.name}.ceilings", np.asarray(cap / unit, np.float32)))


def _scale_operand(graph: ir.Graph, node: ir.Node, index: int, gain: Array) -> None:
    if (array := constant(operand(node, index))) is None:
        precede_with(graph, node, index, "Mul", gain)
    else:
        scaled = np.asarray(array * gain, np.float32)
        set_operand(node, index, add_constant(graph, f"{node.name}.rescaled", scaled))

"""Giving all the INT8 codes to an activation such as GELU, whose values lie almost wholly above zero.

Zero points must be 0, so a constant is taken off before the codes, and the layer's bias makes up for it.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.export.assembly import set_bias
from edgekit.export.units import Unit
from edgekit.graph.nodes import add_constant, constant, derived_node, is_op, name_of, operand

_GREATEST_DIP = 0.25


def centre_lopsided(graph: ir.Graph, readers: Sequence[Unit], extremes: Array) -> None:
    """`readers` are the MatMuls that share an input, and `extremes` is its `channel_extremes`."""
    low, high = extremes[:, 0].min(), np.median(extremes[:, 1].max(axis=1))
    # Values that are never negative stay so: backends have faster kernels for them.
    if not -_GREATEST_DIP * high < low < 0:
        return
    source, middle = readers[0].source, np.array((low + high) / 2, np.float32)
    offset = add_constant(graph, f"{source.name}.middle", middle)
    centred = derived_node("Sub", [source, offset], f"{offset.name}.removed")
    nodes = {unit.layer.node for unit in readers}
    graph.insert_before(next(node for node in graph if node in nodes), centred)
    for unit in readers:
        unit.layer.node.replace_input_with(0, centred.outputs[0])
        bias = unit.bias + middle * unit.layer.matrix.sum(axis=1)
        set_bias(graph, unit, add_constant(graph, f"{unit.name}.bias", bias))


def removed_middle(value: ir.Value) -> Array | None:
    """What was taken off a centred value. None for any other."""
    node = value.producer()
    middle = constant(operand(node, 1)) if node is not None and is_op(node, "Sub") else None
    return middle if middle is not None and middle.ndim == 0 else None


def keeping_zero_exact(units: Iterable[Unit], scales: Mapping[str, float]) -> dict[str, float]:
    """Widens a centred value's scale until its former zero, where most of its values lie, is on a code."""
    widened = dict(scales)
    for source in {unit.source for unit in units}:
        middle = removed_middle(source)
        if middle is not None and (codes := middle // scales[name_of(source)]) >= 1:
            widened[name_of(source)] = float(middle / codes)
    return widened

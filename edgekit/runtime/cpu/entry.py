"""Finds the preprocessing at the start of a graph, so that the kernel which reads the input can do it."""

from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.graph.nodes import attribute, constant, is_op, operand
from edgekit.runtime.cpu.tensor import View

_MOST_NODES = 12
_MOST_REVERSED_CHANNELS = 4


@dataclass(frozen=True)
class Entry:
    """A value as `source`, perhaps with its channels reversed, times `gains` plus `shifts`."""

    source: ir.Value
    view: View
    """Of the source."""
    gains: Array = field(default_factory=lambda: np.ones(1))
    shifts: Array = field(default_factory=lambda: np.zeros(1))
    reverses: bool = False
    nodes: tuple[ir.Node, ...] = ()


def find_entry(value: ir.Value, view: View) -> Entry | None:
    """If the value comes from an input of the graph by such steps alone."""
    entry: Entry | None = Entry(value, view)
    while entry is not None and (node := entry.source.producer()) is not None:
        if len(entry.nodes) == _MOST_NODES or not node.inputs:
            return None
        entry = _before(node, replace(entry, source=operand(node, 0), nodes=(node, *entry.nodes)))
    if entry is None or not entry.source.is_graph_input() or entry.source.shape != ir.Shape(entry.view.shape):
        return None
    can_reverse = (
        entry.view.channel_axis > 1 and not entry.view.planar and view.channels <= _MOST_REVERSED_CHANNELS
    )
    is_readable = entry.source.dtype in (ir.DataType.FLOAT, ir.DataType.UINT8)
    return entry if is_readable and (can_reverse or not entry.reverses) else None


def _before(node: ir.Node, entry: Entry) -> Entry | None:
    view = entry.view
    if is_op(node, "Identity") or (is_op(node, "Cast") and attribute(node, "to") == ir.DataType.FLOAT):
        return entry
    if is_op(node, "Transpose") and view.planar and list(attribute(node, "perm", ())) == [0, 3, 1, 2]:
        return replace(entry, view=View(tuple(view.shape[axis] for axis in (0, 2, 3, 1)), planar=False))
    second = constant(node.inputs[1]) if len(node.inputs) == 2 else None
    if second is None:
        return None
    if is_op(node, "Gather") and attribute(node, "axis", 0) % len(view.shape) == view.channel_axis:
        is_reversal = second.tolist() == list(range(view.channels))[::-1]
        return replace(entry, reverses=not entry.reverses) if is_reversal else None
    row = view.per_channel(second) if second.dtype == np.float32 else None
    if row is None:
        return None
    row = row.astype(np.float64)[:: -1 if entry.reverses else 1]
    if is_op(node, "Add", "Sub"):
        return replace(entry, shifts=entry.shifts + entry.gains * (row if is_op(node, "Add") else -row))
    if is_op(node, "Mul") or (is_op(node, "Div") and row.all()):
        return replace(entry, gains=entry.gains * (row if is_op(node, "Mul") else 1 / row))
    return None

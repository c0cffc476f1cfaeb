"""Reordering channels before pruning. The float model's outputs stay as they were, at no cost in speed."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.calibration.ranges import channel_moments
from edgekit.data import Dataset
from edgekit.export.costs import Target, sparser_patterns
from edgekit.export.solver.grouping import best_order
from edgekit.export.units import Unit, find_units
from edgekit.graph.nodes import attribute, name_of
from edgekit.graph.orders import Bank, ChannelMap, map_channels
from edgekit.graph.sparsity import GROUP

_SAMPLES = 32


def permute(source: ir.Model, data: Dataset, target: Target) -> ir.Model:
    model = source.clone()
    units = list(find_units(model.graph).values())
    channels = map_channels(model.graph, [unit.layer for unit in units])
    prunable = [
        unit
        for unit in units
        if sparser_patterns(unit.layer, target) and not attribute(unit.layer.node, "transA", 0)
    ]
    axes = {name_of(unit.source): unit.channel_axis for unit in prunable}
    moments = channel_moments(model, axes, data.select(range(min(len(data), _SAMPLES))))
    scores = {unit: _scores(unit, moments[name_of(unit.source)][1]) for unit in prunable}
    channels.reorder(model.graph, _orders(channels, scores, target))
    return model


def _scores(unit: Unit, variances: Array) -> Array:
    """[outputs, taps, inputs]: each weight's share of the layer's signal."""
    layer = unit.layer
    scores = np.square(layer.matrix.reshape(layer.out_channels, -1, layer.in_channels), dtype=np.float64)
    scores *= variances
    return np.asarray(scores / max(scores.sum(), 1e-300), np.float32)


def _orders(channels: ChannelMap, scores: Mapping[Unit, Array], target: Target) -> dict[Bank, Array]:
    readers: dict[Bank, list[Array]] = defaultdict(list)
    writers: dict[Bank, list[Unit]] = defaultdict(list)
    for unit, layer_scores in scores.items():
        if read := channels.values.get(unit.source):
            for bank, start in read.offsets():
                if start % GROUP == 0 and not bank.is_pinned:
                    readers[bank].append(layer_scores[..., start : start + bank.size].reshape(-1, bank.size))
        written = channels.values.get(unit.layer.node.outputs[0])
        if written and "paired" in sparser_patterns(unit.layer, target):
            writers[written.banks[0].root].append(unit)

    orders: dict[Bank, Array] = {}

    def rows_of(unit: Unit) -> Array:
        """With its columns in the order that has been chosen so far."""
        read = channels.values.get(unit.source)
        moved = scores[unit]
        if read and read.size == unit.layer.in_channels:  # A layer that mixes tokens reads another axis.
            moved = moved[..., read.order(orders)]
        return moved.reshape(len(moved), -1)

    for bank in dict.fromkeys(bank.root for axis in channels.values.values() for bank in axis.banks):
        if (readers[bank] or writers[bank]) and not bank.is_pinned and bank.size % GROUP == 0:
            paired = np.hstack([rows_of(unit) for unit in writers[bank]]) if writers[bank] else None
            orders[bank] = best_order(np.vstack([np.empty((0, bank.size), "f"), *readers[bank]]).T, paired)
    return orders

"""Evening out the ranges of a tensor's channels, which share one INT8 scale.

One loud channel can leave the others with a handful of codes. Turning the quiet ones up in the layers that
write them, and down again in the layers that read them, leaves the float model's outputs as they were.
"""

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.calibration.ranges import channel_peaks
from edgekit.data import Dataset
from edgekit.export.placement import measured_values
from edgekit.export.units import find_units
from edgekit.graph.channels import TiedChannels, scalable_channels
from edgekit.graph.nodes import add_constant, name_of, set_operand

# Short of full evenness, a channel keeps headroom for values that the samples did not show.
_EVENNESS = 0.75
_GREATEST_GAIN = 16.0
_SAMPLES = 64


def equalise(source: ir.Model, data: Dataset) -> ir.Model:
    model = source.clone()
    units = find_units(model.graph)
    quantised = set(measured_values(model.graph, units.values()))
    sets = {
        tied: [name_of(value) for value in tied.values if value.name in quantised]
        for tied in scalable_channels([unit.layer for unit in units.values()])
    }
    names = [name for names in sets.values() for name in names]
    peaks = channel_peaks(model, names, data.select(range(min(len(data), _SAMPLES))))
    gains = {tied: _gains([peaks[name] for name in names]) for tied, names in sets.items()}
    _apply(model.graph, gains)
    return model


def _gains(peaks: list[Array]) -> Array:
    """No tensor's range grows."""
    fullness = np.max([_fullness(tensor) for tensor in peaks], axis=0)
    return np.asarray(np.minimum(np.maximum(fullness, 1e-12) ** -_EVENNESS, _GREATEST_GAIN), np.float32)


def _fullness(peaks: Array) -> Array:
    """The share of the tensor's range that each channel may need.

    A channel that is steady from sample to sample has shown its range. One that fires rarely, as those that
    stand for a class do, may yet be the loudest.
    """
    greatest, usual = peaks.max(axis=0).astype(np.float64), np.median(peaks, axis=0)
    needed = np.divide(greatest**2, usual * greatest.max(), out=np.ones_like(greatest), where=usual > 0)
    return np.asarray(np.minimum(needed, 1))


def _apply(graph: ir.Graph, gains: dict[TiedChannels, Array]) -> None:
    written = {layer.name: gain for tied, gain in gains.items() for layer in tied.writers}
    read = {layer.name: gain for tied, gain in gains.items() for layer in tied.readers}
    for name, unit in find_units(graph).items():
        layer, matrix = unit.layer, unit.layer.matrix
        if name in read:
            by_group = matrix.reshape(layer.groups, -1, layer.in_channels // layer.groups)
            matrix = (by_group / read[name].reshape(layer.groups, 1, -1)).reshape(matrix.shape)
        if name in written:
            matrix = matrix * written[name][:, None]
            set_operand(layer.node, 2, add_constant(graph, f"{name}.bias", unit.bias * written[name]))
        if name in read or name in written:
            set_operand(layer.node, 1, add_constant(graph, f"{name}.weight", layer.weight_from(matrix)))

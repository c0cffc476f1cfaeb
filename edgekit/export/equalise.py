"""Evening out the ranges of a tensor's channels, which share one INT8 scale.

One loud channel can leave the others with a handful of codes. Turning the quiet ones up in the layers that
write them, and down again in the layers that read them, leaves the float model's outputs as they were.
Where no layer writes them directly, a layer norm takes the gains, or else a Mul is added.
"""

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.calibration.ranges import channel_extremes, channel_fullness
from edgekit.data import Dataset
from edgekit.export.centring import centre_lopsided
from edgekit.export.placement import measured_values
from edgekit.export.units import find_units
from edgekit.graph.channels import TiedChannels, is_capped_relu, scalable_channels
from edgekit.graph.layers import Layer
from edgekit.graph.nodes import add_constant, constant, derived_node, is_op, name_of, set_operand

# Short of full evenness, a channel keeps headroom for values that the samples did not show.
_EVENNESS = 0.75
_GREATEST_GAIN = 16.0
_SAMPLES = 64
_NOISE_LEFT_FOR_A_MUL = 0.5


def equalise(source: ir.Model, data: Dataset) -> ir.Model:
    model = source.clone()
    units = find_units(model.graph)
    bounded = set(measured_values(model.graph, units.values()))
    # A gain must not lift a channel into the ceiling of a ReLU6, even if it is quiet where it is quantised.
    bounded |= {name_of(node.outputs[0]) for node in model.graph if is_capped_relu(node)}
    sets = {
        tied: [name_of(value) for value in tied.values if value.name in bounded]
        for tied in scalable_channels([unit.layer for unit in units.values()])
    }
    axes = {name: tied.axis for tied, names in sets.items() for name in names}
    extremes = channel_extremes(model, axes, data.select(range(min(len(data), _SAMPLES))))
    peaks = {name: np.abs(both).max(axis=1) for name, both in extremes.items()}
    gains = {tied: _gains([peaks[name] for name in names]) for tied, names in sets.items()}
    gains = {tied: gain for tied, gain in gains.items() if _is_worth_it(tied, gain)}
    _scale_weights(model.graph, gains)
    for tied, gain in gains.items():
        for entry in tied.entries:
            _scale_entry(model.graph, tied, entry, gain)
    units = find_units(model.graph)
    for tied, names in sets.items():
        if tied.axis == -1:
            readers = [units[layer.name] for layer in tied.readers]
            centre_lopsided(model.graph, readers, extremes[names[0]] * gains.get(tied, 1))
    return model


def _gains(peaks: list[Array]) -> Array:
    """No tensor's range grows."""
    fullness = np.max([channel_fullness(tensor) for tensor in peaks], axis=0)
    return np.asarray(np.minimum(np.maximum(fullness, 1e-12) ** -_EVENNESS, _GREATEST_GAIN), np.float32)


def _is_worth_it(tied: TiedChannels, gains: Array) -> bool:
    """Gains that fold into weights are free. A Mul has to earn its place."""
    if all(_foldable_norm(tied, entry) for entry in tied.entries):
        return True
    # Rounding noise is alike in all channels, and reaches the output through each channel's weights.
    energy = sum(np.square(_by_channel(layer)).sum(axis=1).ravel() for layer in tied.readers)
    return bool(np.sum(energy / gains**2) < _NOISE_LEFT_FOR_A_MUL * np.sum(energy))


def _by_channel(layer: Layer) -> Array:
    """The weight as [groups, everything else, a group's input channels]."""
    return layer.matrix.reshape(layer.groups, -1, layer.in_channels // layer.groups)


def _foldable_norm(tied: TiedChannels, entry: ir.Value) -> ir.Node | None:
    node = entry.producer()
    if node is None or not is_op(node, "LayerNormalization") or tied.axis != -1 or entry.is_graph_output():
        return None
    is_private = all(reader in tied.members or is_op(reader, "Shape") for reader in entry.consumers())
    affine = [constant(value) for value in node.inputs[1:] if value is not None]
    is_plain = all(array is not None and array.shape == (tied.readers[0].in_channels,) for array in affine)
    return node if is_private and is_plain else None


def _scale_entry(graph: ir.Graph, tied: TiedChannels, entry: ir.Value, gains: Array) -> None:
    if norm := _foldable_norm(tied, entry):
        for index, value in enumerate(norm.inputs):
            if index and value is not None and (array := constant(value)) is not None:
                set_operand(norm, index, add_constant(graph, f"{value.name}.evened", array * gains))
        return
    pixel_axes = tied.readers[0].weight.ndim - 2 if entry.shape is None else len(entry.shape) - 2
    shaped = gains if tied.axis == -1 else gains.reshape(-1, *[1] * pixel_axes)
    factor = add_constant(graph, f"{entry.name}.gains", shaped)
    scaled = derived_node("Mul", [entry, factor], f"{factor.name}.applied")
    graph.insert_before(next(node for node in graph if node in tied.members and entry in node.inputs), scaled)
    for node, index in list(entry.uses()):
        if node in tied.members:
            node.replace_input_with(index, scaled.outputs[0])


def _scale_weights(graph: ir.Graph, gains: dict[TiedChannels, Array]) -> None:
    written = {layer.name: gain for tied, gain in gains.items() for layer in tied.writers}
    read = {layer.name: gain for tied, gain in gains.items() for layer in tied.readers}
    for name, unit in find_units(graph).items():
        layer, matrix = unit.layer, unit.layer.matrix
        if name in read:
            matrix = (_by_channel(layer) / read[name].reshape(layer.groups, 1, -1)).reshape(matrix.shape)
        if name in written:
            matrix = matrix * written[name][:, None]
            set_operand(layer.node, 2, add_constant(graph, f"{name}.bias", unit.bias * written[name]))
        if name in read or name in written:
            set_operand(layer.node, 1, add_constant(graph, f"{name}.weight", layer.weight_from(matrix)))

"""The stepped simulation, the snntorch module and the closed form are one network."""

import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from edgekit.bundle import Manifest, write_bundle
from edgekit.bundle.manifest import Spiking
from edgekit.bundle.plain import tensor_specs
from edgekit.calibration.spectra import glimpses, spectra_from
from edgekit.data import open_dataset
from edgekit.export.options import spiking_precision
from edgekit.export.spikes.compressor import SpikingCompressor
from edgekit.export.spikes.sites import find_sites
from edgekit.export.spikes.thresholds import calibrate
from edgekit.graph.io import read_model, serialize
from edgekit.graph.shapes import infer_shapes
from edgekit.spiking import SpikingNetwork
from edgekit.spiking.neurons import inverse_lif
from tests.export.networks import Net, pictures
from tests.spiking.codes import closed_form, in_binary
from tests.spiking.networks import classified, relu6
from tests.support.graphs import run_unoptimised

torch = pytest.importorskip("torch")
snn = pytest.importorskip("edgekit.spiking.snn")

STEPS = st.integers(2, 16)


def relu(net, x):
    return net.node("Relu", x)


def conv(net, x, channels=4, **settings):
    return net.conv(x, None, channels, 4, **settings)


BLOCKS = {
    "plain": lambda net, x: relu(net, conv(net, x)),
    "strided": lambda net, x: relu(net, conv(net, x, strides=[2, 2])),
    "residual": lambda net, x: relu(net, net.node("Add", conv(net, relu(net, conv(net, x))), x)),
    "shortcut": lambda net, x: relu(
        net, net.node("Add", conv(net, relu(net, conv(net, x))), conv(net, x, size=1))
    ),
    "max": lambda net, x: net.node("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4),
    "mean": lambda net, x: net.node(
        "AveragePool", x, kernel_shape=[2, 2], pads=[1, 1, 0, 0], count_include_pad=1
    ),
    "concat": lambda net, x: relu(net, conv(net, net.node("Concat", relu(net, conv(net, x)), x, axis=1), 8)),
    "bottleneck": lambda net, x: net.node(
        "Add", conv(net, relu6(net, conv(net, x, group=4, gain=3)), size=1), x
    ),
}


def convert(blocks, steps, seed):
    net = Net(seed)
    x = relu(net, net.conv("x", "stem", 3, 4))
    for block in blocks:
        x = BLOCKS[block](net, x)
    source = classified(net, x, 4)
    model, data = read_model(source.SerializeToString()), open_dataset(pictures(8), tensor_specs(source)[0])
    infer_shapes(model)
    sites = find_sites(model.graph)
    grids = calibrate(sites, spectra_from(glimpses(model, {s.name: s.axis for s in sites}, data)), steps)
    macs = dict.fromkeys((node.name for node in model.graph), 1)
    compressor = SpikingCompressor(
        model, data, macs, None, None, sites=sites, grids=grids, precision=spiking_precision(steps)
    )
    spiking = compressor.uncorrected()
    return spiking, Spiking(steps=steps, populations=compressor.populations(spiking))


def make_exact(model):
    """Leaves so few bits in each number that float32 never rounds. Ties then abound."""
    for value in model.graph.initializers.values():
        array = value.const_value.numpy()
        if array.dtype == np.float32 and value.uses():
            reader, position = next(iter(value.uses()))
            if reader.op_type in ("Mul", "QuantizeLinear", "DequantizeLinear"):
                array = 2 ** np.log2(array).round().clip(-9, None)
            else:
                array = np.round(array * 8) / 8 if position == 1 else np.round(array)
            value.const_value = ir.tensor(np.asarray(array, np.float32), name=value.name)


@settings(max_examples=20)
@given(st.lists(st.sampled_from(list(BLOCKS)), min_size=1, max_size=4), STEPS, st.integers(0, 99))
@example(list(BLOCKS), 8, 0)
@example(list(BLOCKS), 4, 0)
@example(list(BLOCKS), 16, 0)
def test_all_three_send_the_same_spikes_in_exact_arithmetic(tmp_path_factory, blocks, steps, seed):
    model, spiking = convert(blocks, steps, seed)
    make_exact(model)
    path, x = tmp_path_factory.mktemp("exact") / "net.edgekit", np.round(pictures(2, seed) * 4) / 4
    inputs, outputs = tensor_specs(ir.serde.serialize_model(model))
    write_bundle(path, Manifest(inputs=inputs, outputs=outputs, spiking=spiking), serialize(model))

    network, heard, expected = SpikingNetwork(path), {}, closed_form(path, x)
    activity = network.record(x)
    scores = network.to_snntorch()(torch.from_numpy(x), spikes=heard)
    assert {layer.name for layer in activity.layers} == set(expected) == set(heard)
    for layer in activity.layers:
        np.testing.assert_array_equal(in_binary(layer.spikes), expected[layer.name])
        np.testing.assert_array_equal(heard[layer.name], layer.spikes)
    assert len(np.unique(expected[activity.layers[0].name])) > 2
    reference = run_unoptimised(serialize(model), {"x": x})["head"]
    np.testing.assert_allclose(activity.outputs["head"], reference, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(scores, reference, rtol=1e-5, atol=1e-5)


@settings(max_examples=40)
@given(STEPS, st.booleans(), st.lists(st.integers(-(2**19), 2**19), max_size=50))
def test_a_train_is_the_potential_clipped_and_rounded_to_even(steps, is_signed, quarters):
    lowest = -(2 ** (steps - 1)) * is_signed
    near_edges = np.add.outer([lowest, 0, 2 ** (steps - 1), lowest + 2**steps], np.arange(-8, 9) / 4)
    potentials = np.float32([*np.divide(quarters, 4), *near_edges.ravel(), 1e30, -1e30])
    expected = np.rint(potentials).clip(lowest, lowest + 2**steps - 1) - lowest
    trains = (
        inverse_lif(potentials, lowest, steps),
        snn.InverseLif(steps, lowest).trains(torch.tensor(potentials)),
    )
    for train in trains:
        np.testing.assert_array_equal(in_binary([np.asarray(spikes) for spikes in train]), expected)

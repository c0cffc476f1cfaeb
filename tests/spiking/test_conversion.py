import re

import numpy as np
import pytest

import edgekit
from edgekit import BudgetError, DataError, EdgekitError, ModelError
from edgekit.bundle import open_bundle
from edgekit.bundle.plain import tensor_specs
from edgekit.calibration.spectra import glimpses, spectra_from
from edgekit.data import open_dataset
from edgekit.export.spikes.rescaling import in_units
from edgekit.export.spikes.sites import Site, find_sites
from edgekit.export.spikes.thresholds import calibrate
from edgekit.graph.io import read_model, serialize
from edgekit.graph.shapes import infer_shapes
from edgekit.graph.slicing import slice_model
from edgekit.runtime import cpu
from edgekit.spiking import SpikingNetwork
from tests.export.networks import Net, correlated, perceptron, pictures, relative_error, resnet, stored_graph
from tests.spiking.codes import deployed_layers, in_binary
from tests.spiking.networks import NETWORKS, gated
from tests.support.graphs import run_unoptimised

X = pictures(8, seed=1)


@pytest.fixture
def export(tmp_path):
    return lambda model, **options: edgekit.export_model(
        model, tmp_path / "net.edgekit", **{"calib": pictures(32)} | options
    )


def ir_of(model):
    model = read_model(model.SerializeToString())
    infer_shapes(model)
    return model


@pytest.mark.parametrize("name", NETWORKS)
def test_counting_in_units_leaves_the_model_as_it_was(name):
    source, random = NETWORKS[name](), np.random.default_rng(0)
    model = ir_of(source)
    sites = find_sites(model.graph)
    before = run_unoptimised(slice_model(model, [], [site.name for site in sites]), {"x": X})
    units = {}
    for site in sites:
        value = before[site.name]
        shape = (value.shape[site.axis], *[1] * (value.ndim - 2 if site.axis == 1 else 0))
        units[site.name] = random.uniform(0.1, 3, shape)
    rescaled = in_units(model, units)
    after = run_unoptimised(slice_model(rescaled, [], list(units)), {"x": X})
    for site, unit in units.items():
        np.testing.assert_allclose(after[site] * unit, before[site], atol=2e-4, rtol=1e-4)
    outputs = run_unoptimised(serialize(rescaled), {"x": X})
    for output, expected in run_unoptimised(source, {"x": X}).items():
        np.testing.assert_allclose(outputs[output], expected, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "steps"), [*((name, 8) for name in NETWORKS), ("resnet", 4), ("mobile", 12)]
)
def test_every_kind_of_network_converts_and_steps_like_its_bundle(exported, name, steps):
    report = exported(name, steps)
    with edgekit.load(report.path, "onnxruntime") as engine, SpikingNetwork(report.path) as network:
        deployed, activity = engine.run({"x": X}), network.record(X)
    limit = {4: 0.15, 8: 0.04, 12: 0.03}[steps]
    for output, expected in run_unoptimised(NETWORKS[name](), {"x": X}).items():
        assert relative_error(expected, deployed[output]) < limit
        assert relative_error(expected, activity.outputs[output]) < limit
    assert {layer.precision for layer in report.layers} == {"int8" if steps <= 8 else "fp32"}
    assert activity.real_macs - report.layers[0].macs in (0, report.layers[-1].macs)
    assert steps < 8 or not any("weak" in note for note in report.notes)


@pytest.mark.parametrize("backend", ["cpu", "onnxruntime"])
@pytest.mark.parametrize(("name", "steps"), [("resnet", 8), ("mobile", 8), ("resnet", 4), ("mobile", 12)])
def test_on_the_same_input_a_deployed_layer_is_within_one_code(exported, name, steps, backend):
    if backend == "cpu" and cpu.unavailable_reason():
        pytest.skip(cpu.unavailable_reason())
    path = exported(name, steps).path
    stepped = {layer.name: in_binary(layer.spikes) for layer in SpikingNetwork(path).record(X[:2]).layers}
    for layer, codes in deployed_layers(path, X[:2], stepped, backend):
        assert np.abs(codes - stepped[layer]).max() <= 1


@pytest.mark.skipif(bool(cpu.unavailable_reason()), reason="needs the cpu backend")
@pytest.mark.parametrize(("name", "steps"), [("resnet", 8), ("mobile", 8), ("resnet", 4)])
def test_up_to_eight_steps_run_wholly_on_the_int8_kernels(exported, name, steps):
    placements = cpu.placements(open_bundle(exported(name, steps).path))
    assert [placement.reason for placement in placements if not placement.native] == []
    assert all("int8" in placement.kernel for placement in placements if placement.macs)


def test_correction_beats_thresholds_alone_and_each_step_helps(exported):
    report = exported("resnet", 4)
    (corrected,) = report.accuracy.output_errors.values()
    alone = {p.steps: max(p.accuracy.output_errors.values()) for p in report.manifest.spiking.uncorrected}
    assert corrected < alone[4]
    assert list(alone.values()) == sorted(alone.values(), reverse=True)


def thresholds(values, steps, **site):
    net = Net()
    source = net.model({"x": ["n", *values.shape[1:]]}, {net.node("Identity", "x", name="y"): None})
    data = open_dataset(values.astype(np.float32), tensor_specs(source)[0])
    spectra = spectra_from(glimpses(ir_of(source), {"y": 1}, data))
    site = Site(**{"name": "y", "axis": 1, "ceiling": np.inf, "layers": frozenset(), "skips": ()} | site)
    grid = calibrate([site], spectra, steps)["y"]
    return grid.units * grid.highest


def test_thresholds_come_near_the_least_squared_error_of_each_channel():
    values = np.abs(np.random.default_rng(0).standard_normal((40, 2, 100))) * [[1], [50]]

    def errors(limits):
        return np.square(np.rint(values / limits * 7).clip(0, 7) * limits / 7 - values).mean(axis=(0, 2))

    greatest = values.max(axis=(0, 2))[:, None]
    least = np.min([errors(factor * greatest) for factor in np.linspace(0.2, 1, 80)], axis=0)
    assert (errors(thresholds(values, 3)) < 1.15 * least).all()
    assert (thresholds(values[:10], 16) > greatest).all()
    assert thresholds(values.clip(0, 6), 16, ceiling=6).max() == pytest.approx(6)


def test_the_gate_names_a_number_of_steps_that_fits(export, tmp_path):
    with pytest.raises(
        BudgetError, match=r"at 2 steps, output .* --max-error is 0\.05; \d+ steps would"
    ) as caught:
        export(resnet(), spiking=2, max_error=0.05)
    assert not list(tmp_path.iterdir())
    steps = int(re.search(r"(\d+) steps would fit", str(caught.value))[1])
    assert steps < 8
    assert export(resnet(), spiking=steps, max_error=0.05).manifest.spiking.steps == steps
    with pytest.raises(BudgetError, match="no number of steps up to 16"):
        export(resnet(), spiking=15, max_error=0)


def test_only_a_hybrid_leaves_layers_on_real_values(export, exported):
    whole = exported("resnet", 4)
    budget = 0.7 * max(whole.accuracy.output_errors.values())
    report = export(resnet(), spiking=4, max_error=budget, hybrid=True)
    assert 0 < len(report.manifest.spiking.populations) < len(whole.manifest.spiking.populations)
    assert any("to fit the budget" in layer.precision_reason for layer in report.layers)
    stepped, closed = SpikingNetwork(report.path)(X), run_unoptimised(stored_graph(report.path), {"x": X})
    assert relative_error(*closed.values(), stepped) < 0.01


def test_it_combines_with_pruning_and_camera_frames(export, tmp_path):
    steps = {"fit": "stretch", "color": "rgb", "scale": 1 / 64, "mean": (2,)}
    report = export(resnet(), spiking=8, sparse24=True, max_error=0.5, uint8_input=True, preprocessing=steps)
    assert report.sparse_share > 0.5
    frame = np.uint8(X[:1].transpose(0, 2, 3, 1).clip(-2, 1.9) * 64 + 128)
    activity = SpikingNetwork(report.path).record(frame)
    with edgekit.load(report.path) as engine:
        assert relative_error(engine(frame), *activity.outputs.values()) < 0.02
    spiking_macs = sum(layer.macs for layer in report.layers) - activity.real_macs
    assert sum(layer.dense_macs for layer in activity.layers) < 0.55 * spiking_macs


def test_an_operator_that_cannot_spike_is_named(export, exported):
    with pytest.raises(ModelError, match=r"cannot spike: Sigmoid \(node 'gate'\), Mul .*--hybrid"):
        export(gated(), spiking=8)
    assert "Sigmoid (node 'gate')" in " ".join(exported("gated", 8).notes)
    with pytest.raises(ModelError, match="Tanh"):
        export(perceptron(), spiking=8, calib=correlated(32, 16))


def test_a_softmax_after_the_last_layer_is_only_noted(export):
    net = Net()
    y = net.node("Softmax", net.gemm(net.node("Relu", net.gemm("x", "a", 16, 32)), "b", 32, 4))
    report = export(net.model({"x": ["n", 16]}, {y: ["n", 4]}), spiking=8, calib=correlated(64, 16))
    assert "after the last: Softmax" in " ".join(report.notes)


def test_a_single_layer_has_nothing_to_spike(export):
    net = Net()
    with pytest.raises(ModelError, match="nothing would spike"):
        export(net.model({"x": [1, 3, 16, 16]}, {net.conv("x", "y", 3, 4): [1, 4, 16, 16]}), spiking=8)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"spiking": 0}, EdgekitError, "from 2 to 16"),
        ({"spiking": 17}, EdgekitError, "from 2 to 16"),
        ({"spiking": 4.5}, EdgekitError, "whole number"),
        ({"hybrid": True}, EdgekitError, "add --spiking"),
        ({"spiking": 9, "precision": "int8"}, EdgekitError, "leave --precision out"),
        ({"spiking": 8, "recover": 1}, EdgekitError, "--recover"),
        ({"spiking": 16, "calib": None}, DataError, "--spiking needs calibration data"),
    ],
)
def test_wrong_requests(export, options, error, message):
    with pytest.raises(error, match=message):
        export(resnet(), **options)


@pytest.mark.parametrize("steps", [7, 8])
def test_padding_may_depend_on_the_size_of_the_picture(export, steps):
    net = Net()
    x = net.node("Relu", net.conv("x", "stem", 3, 8))
    y = net.node("Conv", x, net.weight(4, 8, 3, 3, fan_in=72), auto_pad="SAME_UPPER", strides=[2, 2])
    model = net.model({"x": ["n", 3, "h", "w"]}, {y: ["n", 4, None, None]})
    path = export(model, spiking=steps).path
    with edgekit.load(path) as engine, SpikingNetwork(path) as network:
        for x in (X, X[..., :15, :13].copy()):
            expected = run_unoptimised(model, {"x": x})[y]
            assert max(relative_error(expected, run(x)) for run in (engine, network)) < 0.05

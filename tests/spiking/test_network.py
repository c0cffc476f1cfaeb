import subprocess
import sys

import numpy as np
import pytest

import edgekit
from edgekit import BackendError, BundleError, EdgekitError, InputError, ModelError
from edgekit.bundle.manifest import Population, Spiking
from edgekit.profiling.energy_model import spiking_estimates
from edgekit.spiking import SpikingNetwork, simulation
from tests.export.networks import pictures, relative_error
from tests.support.bundles import save_bundle
from tests.support.graphs import GraphBuilder, int8_classifier

X = pictures(4, seed=1)
FIRST = np.float32([[1, 0, 0], [0, 1, 0], [0, 0, 1]])
SECOND = np.float32([[1, 2, 0], [-1, 0, 3]])


def by_hand(path, name="h"):
    """Three steps: the inputs are the first potentials, and two more neurons follow."""
    graph = GraphBuilder()

    def neurons(value, name):
        return graph.node("Round", graph.node("Clip", value, np.float32(0), np.float32(7)), name=name)

    hidden = neurons(graph.node("Gemm", graph.input("x", [1, 3]), FIRST, transB=1), "h")
    last = neurons(graph.node("Gemm", hidden, SECOND, np.float32([-4, 0.5]), transB=1), "g")
    model = graph.model({graph.node("Gemm", last, np.float32([[1, 10]]), transB=1): [1, 1]})
    populations = [Population(name=each, output=each, lowest=0, is_signed=False) for each in (name, "g")]
    return save_bundle(path / "hand.edgekit", model, spiking=Spiking(steps=3, populations=populations))


def test_a_case_worked_by_hand(tmp_path):
    activity = SpikingNetwork(by_hand(tmp_path)).record(np.float32([[5.2, -3, 2.5]]))
    first, second = activity.layers
    # 5, 0 and 2 give potentials of 5 - 4 and -5 + 6 + 0.5, which ties to 2.
    assert first.spikes[:, 0].T.astype(int).tolist() == [[1, 0, 1], [0, 0, 0], [0, 1, 0]]
    assert second.spikes[:, 0].T.astype(int).tolist() == [[0, 0, 1], [0, 1, 0]]
    assert [output.item() for output in activity.outputs.values()] == [21]
    assert (first.rate, first.first_step, second.first_step, activity.latency_steps) == (3 / 9, 0, 3, 6)
    assert (first.synaptic_operations, first.dense_macs, first.nonzero_macs) == (2 * 2 + 1, 4, 3)

    spiking, dense, skipping = spiking_estimates(activity, "int8")
    events, updates = 5 + 2, 2 * 3 * 5
    assert spiking.arithmetic_mj == pytest.approx((events + updates) * 0.03e-9, rel=1e-9, abs=0)
    assert spiking.memory_mj == pytest.approx((9 * events + 8 * updates) * 1.25e-9, rel=1e-9, abs=0)
    assert dense.total_mj - skipping.total_mj == pytest.approx((0.23 + 9 * 1.25) * 1e-9, rel=1e-9, abs=0)


def test_rate_coding_is_textbook_integrate_and_fire(tmp_path):
    x = np.float32([[5.2, -3, 2.6]])
    first, second = SpikingNetwork(by_hand(tmp_path), rate_steps=20).record(x).layers
    membranes = [np.full(3, 0.5), np.full(2, 0.5)]
    for step in range(20):
        current = x[0] / 7
        for membrane, layer in zip(membranes, (first, second), strict=True):
            membrane += current
            spikes = membrane >= 1
            membrane -= spikes
            assert layer.spikes[step, 0].tolist() == spikes.tolist()
            current = SECOND @ spikes + np.array([-4, 0.5]) / 7 if layer is first else None


def test_rate_coding_converges_but_needs_far_more_steps(exported):
    path = exported("resnet", 8).path
    binary = SpikingNetwork(path)(X)
    few, many = (relative_error(binary, SpikingNetwork(path, rate_steps=steps)(X)) for steps in (8, 256))
    assert many < 0.1
    assert few > 4 * many


def test_a_full_pipeline_gives_one_answer_for_each_train(exported):
    network, frame = SpikingNetwork(exported("resnet", 4).path), np.empty_like(X[:1])

    def frames():
        for x in X:
            frame[:] = x
            yield frame

    clocks, results = zip(*network.stream(frames()), strict=True)
    assert network.latency_steps == 4 * 5
    assert clocks == (20, 24, 28, 32)
    np.testing.assert_array_equal(np.concatenate(results), network(X))
    assert list(network.stream([])) == []


def test_the_kernels_send_the_same_spikes(exported, monkeypatch):
    path = exported("mobile", 8).path
    plain = SpikingNetwork(path, kernels=False).record(X)
    monkeypatch.setattr(simulation, "_LEAST_MACS_FOR_KERNELS", 1)
    with SpikingNetwork(path) as network:
        for layer, other in zip(plain.layers, network.record(X).layers, strict=True):
            np.testing.assert_array_equal(layer.spikes, other.spikes)


def test_free_sizes_stay_free(exported):
    path, x = exported("unet", 8).path, pictures(2)[:, :, :12, :8]
    with edgekit.load(path) as engine:
        for deployed, stepped in zip(engine(x), SpikingNetwork(path)(x), strict=True):
            assert relative_error(deployed, stepped) < 0.01


def test_mistakes_are_named(tmp_path):
    with pytest.raises(ModelError, match="--spiking STEPS"):
        SpikingNetwork(save_bundle(tmp_path / "plain.edgekit", int8_classifier()))
    with pytest.raises(BundleError, match="lacks the neurons 'absent'"):
        SpikingNetwork(by_hand(tmp_path, name="absent"))
    with pytest.raises(EdgekitError, match="rate_steps is 0"):
        SpikingNetwork(by_hand(tmp_path), rate_steps=0)
    with SpikingNetwork(by_hand(tmp_path)) as network, pytest.raises(InputError, match="float32"):
        network.record(np.zeros((1, 3)))
    with pytest.raises(BackendError, match="closed"):
        network.record(np.zeros((1, 3), np.float32))


def test_stepping_needs_no_torch_and_snntorch_names_its_extra(tmp_path):
    code = f"""
import sys; sys.modules.update(dict.fromkeys(["torch", "snntorch", "scipy", "onnxscript"]))
import numpy; from edgekit.spiking import SpikingNetwork
network = SpikingNetwork({str(by_hand(tmp_path))!r})
network.record(numpy.ones((1, 3), "float32"))
network.to_snntorch()
"""
    assert (
        '.[snntorch]"' in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )

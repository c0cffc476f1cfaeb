"""Real engines. Nothing here depends on how long a call takes."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import edgekit
from edgekit.runtime.backends import import_backend
from tests.support.bundles import save_bundle
from tests.support.graphs import CLASSES, SIDE, GraphBuilder, accumulator, int8_classifier

QUICKLY = {"seconds": 0.02, "sensor": "none"}
MACS = {
    "stem": 32 * 27 * SIDE**2,
    "inner": 32 * 288 * SIDE**2,
    "outer": 32 * 288 * SIDE**2,
    "y": 32 * CLASSES,
}


def profiled(tmp_path, model, backend="onnxruntime", inputs=None):
    onnx.save(model, tmp_path / "net.onnx")
    with edgekit.load(tmp_path / "net.onnx", backend, threads=1) as engine:
        return edgekit.profile(engine, inputs, **QUICKLY).results[0]


@pytest.mark.parametrize("backend", ["cpu", "onnxruntime"])
def test_kernels_are_traced_to_the_stored_layers(backend, tmp_path):
    try:
        import_backend(backend)
    except edgekit.BackendError as error:
        pytest.skip(str(error))
    result = profiled(tmp_path, int8_classifier(), backend)
    layers = {layer.name: layer for layer in result.layers if layer.macs}
    assert {name: layer.macs for name, layer in layers.items()} == MACS
    assert [name for name, layer in layers.items() if layer.weights_2_4] == ["inner", "outer"]
    assert {layer.precision for layer in layers.values()} == {"int8"}
    assert all(layer.ran_sparse == ("2:4" in layer.kernel) for layer in result.layers)
    assert result.model.sparse_share == pytest.approx(2 * MACS["inner"] / sum(MACS.values()))


@pytest.mark.parametrize("name", ["", 'a "quoted" \\ name\n'])
def test_onnx_runtime_with_fused_float_layers_and_odd_names(name, tmp_path):
    graph = GraphBuilder()
    first = graph.node("Conv", graph.input("x", ["n", 16, 8, 8]), graph.normal(32, 16, 1, 1))
    model = graph.model({graph.node("Conv", graph.node("Relu", first), graph.normal(16, 32, 3, 3)): None})
    for number, node in enumerate(model.graph.node):
        node.name = name and f"{name}{number}"
    result = profiled(tmp_path, model, inputs=np.zeros((3, 16, 8, 8), np.float32))
    assert [layer.macs for layer in result.layers if layer.macs] == [3 * 512 * 64, 3 * 4608 * 36]


def test_the_body_of_an_if_is_not_counted_twice(tmp_path):
    def branch(op):
        output = helper.make_tensor_value_info(op, TensorProto.FLOAT, [256, 256])
        return helper.make_graph([helper.make_node(op, ["x"], [op])], op, [], [output])

    graph = GraphBuilder()
    graph.input("x", [256, 256])
    choice = graph.node(
        "If", graph.input("flag", [], "bool"), then_branch=branch("Sin"), else_branch=branch("Cos")
    )
    assert [layer.kernel for layer in profiled(tmp_path, graph.model({choice: [256, 256]})).layers] == ["If"]


def test_a_files_start_is_measured_without_this_process(tmp_path):
    ballast = np.ones(500_000_000, np.uint8)
    path = save_bundle(tmp_path / "net.edgekit", accumulator())
    with edgekit.load(path, "onnxruntime") as engine:
        own, shared = edgekit.profile([path, engine], backend="onnxruntime", **QUICKLY).results
    assert (own.name, shared.name) == ("net.edgekit (1)", "net.edgekit (2)")
    assert (own.startup.in_new_process, shared.startup.in_new_process) == (True, False)
    assert 1e7 < own.startup.peak_memory_bytes < ballast.nbytes < shared.startup.peak_memory_bytes
    assert min(own.startup.load_ms, own.startup.first_call_ms, shared.startup.load_ms) > 0


def test_figures_of_known_work(load):
    slow, fast = edgekit.profile([load.engine(8), load.engine(2)], sensor="none").results
    assert (slow.latency.p50_ms, slow.latency.calls_per_s, fast.latency.calls) == (8, 125, 1500)
    assert fast.comparison.speedup.value == 4
    assert [(layer.ms, layer.gmacs_per_s) for layer in slow.layers] == [(6, 1), (2, 0.5)]
    assert slow.estimated_arithmetic_mj == pytest.approx((3e6 * 0.23 + 1e6 * 4.6) / 1e9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": []}, "takes an engine"),
        ({"models": object()}, "takes an engine"),
        ({"seconds": 0}, "above 0"),
        ({"rate_hz": float("nan")}, "above 0"),
        ({"battery_wh": "50"}, "above 0"),
        ({"sensor": "wall"}, "one of auto"),
        ({"host_root": "absent"}, "not a folder"),
        ({"inputs": np.zeros(1)}, "astype"),
        ({"limits": {"p50": 5}}, "needs a baseline"),
    ],
)
def test_bad_arguments(options, message, load):
    with pytest.raises(edgekit.EdgekitError, match=message):
        edgekit.profile(**{"models": load.engine(1)} | options)


def test_on_tensorrt(board, tmp_path):
    path = save_bundle(tmp_path / "net.edgekit", int8_classifier())
    with edgekit.load(path, "tensorrt") as engine:
        (result,) = edgekit.profile(engine, **QUICKLY).results
    assert result.model.backend == "tensorrt"
    assert {layer.name: layer.macs for layer in result.layers if layer.macs} == MACS
    assert all(layer.weights_2_4 for layer in result.layers if layer.ran_sparse)

"""Each test with `torch_gpu` runs on stand-ins, and under the marker `gpu` on the real thing."""

import numpy as np
import onnx
import pytest

import edgekit
from edgekit import BackendError
from edgekit.bundle import compare_output
from edgekit.bundle.plain import bundle_of
from edgekit.runtime import Engine, cuda_backend
from edgekit.runtime.probe import probe_bundle
from tests.support.bundles import save_bundle
from tests.support.graphs import GraphBuilder, accumulator, int8_classifier, run_unoptimised

torch = pytest.importorskip("torch")

from edgekit.runtime.cuda_backend import layers  # noqa: E402
from edgekit.runtime.cuda_backend.session import CudaSession  # noqa: E402

HALF = onnx.TensorProto.FLOAT16


def engine_for(model, sparse="timed"):
    bundle = bundle_of(model)
    return Engine(CudaSession(bundle, sparse), bundle.manifest, "cuda", "a test", 1)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def kernels(engine, inputs):
    return {step.nodes[0]: step.kernel for step, _ in engine.time_layers(inputs)}


def half_layer(op, input_shape, weight_shape, biased=True, **attributes):
    """A float16 layer called "layer", whose mask differs from group to group."""
    graph = GraphBuilder()
    axis = 1 if op == "Conv" or attributes.get("transB") else 0
    rows = np.moveaxis(graph.normal(*weight_shape, spread=0.2), axis, -1).copy()
    rows.reshape(-1, 4)[graph.random.random((rows.size // 4, 4)).argsort() >= 2] = 0
    constants = [np.moveaxis(rows, -1, axis), *([graph.normal(len(rows))] if biased else [])]
    x = graph.node("Cast", graph.input("x", input_shape), to=HALF)
    product = graph.node(
        op, x, *(array.astype(np.float16) for array in constants), name="layer", **attributes
    )
    return graph.model({graph.node("Cast", product, to=onnx.TensorProto.FLOAT, name="y"): None})


LAYERS = {
    "3x3": ("Conv", [2, 32, 9, 7], [48, 32, 3, 3], {"pads": [1, 1, 1, 1]}),
    "1x1": ("Conv", [1, 64, 8, 8], [32, 64, 1, 1], {"biased": False}),
    "ragged": (
        "Conv",
        [1, 12, 11, 9],
        [7, 12, 3, 2],
        {"pads": [2, 0, 1, 1], "strides": [2, 1], "dilations": [1, 2]},
    ),
    "same": ("Conv", [1, 8, 6, 6], [16, 8, 3, 3], {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    "1-D": ("Conv", [3, 16, 20], [16, 16, 5], {}),
    "one row": ("Gemm", [1, 20], [10, 20], {"transB": 1}),
    "Gemm": ("Gemm", [32, 64], [64, 48], {}),
    "tokens": ("MatMul", [2, 17, 64], [64, 96], {"biased": False}),
}


@pytest.mark.parametrize("sparse", ["always", "never"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_agrees_with_onnx_runtime(torch_gpu, name, sparse):
    op, input_shape, weight_shape, options = LAYERS[name]
    model, inputs = half_layer(op, input_shape, weight_shape, **options), {"x": noise(*input_shape)}
    with engine_for(model, sparse) as engine:
        expected = run_unoptimised(model, inputs)["y"]
        np.testing.assert_allclose(engine.run(inputs)["y"], expected, atol=0.02, rtol=0.005)
        assert ("2:4" in kernels(engine, inputs)["layer"]) == (sparse == "always")


@pytest.mark.parametrize("sparse", ["timed", "always"])
def test_int8_layers_run_in_float16(torch_gpu, sparse, caplog):
    model, inputs = int8_classifier(), {"image": noise(1, 3, 16, 16).clip(-1, 1)}
    with engine_for(model, sparse) as engine:
        assert compare_output(run_unoptimised(model, inputs)["y"], engine.run(inputs)["y"]).error < 0.02
        found = kernels(engine, inputs)
    assert (found["stem"], found["y"]) == ("torch Conv fp16", "torch Gemm fp16")
    assert sparse == "timed" or found["inner"] == found["outer"] == "cuSPARSELt 2:4 fp16"
    assert not caplog.text


@pytest.mark.parametrize("scale", [1e3, 1e-9])
def test_an_int8_layer_beyond_the_range_of_float16_stays_float32(torch_gpu, scale):
    graph = GraphBuilder()
    x = graph.quantized(graph.input("x", [4, 16]), scale)
    model = graph.model({graph.node("MatMul", x, graph.int8_weight((16, 8), axis=1), name="y"): [4, 8]})
    inputs = {"x": 40 * scale * noise(4, 16)}
    with engine_for(model) as engine:
        assert compare_output(run_unoptimised(model, inputs)["y"], engine.run(inputs)["y"]).error < 0.01


def test_the_test_model_passes_its_checks_and_can_be_profiled(torch_gpu, tmp_path):
    path = save_bundle(tmp_path / "net.edgekit", int8_classifier())
    with edgekit.load(path, "cuda") as engine:
        assert engine.backend == "cuda"
        assert edgekit.profile(engine, seconds=0.05, sensor="none")
    if torch_gpu == "cuda":  # Its float16 convolutions are slow on a CPU.
        edgekit.runtime.open_engine(probe_bundle(), "cuda").close()


def test_sizes_that_the_graph_works_out_follow_the_input(torch_gpu):
    graph = GraphBuilder()
    x = graph.input("x", ["batch", "length", 8])
    sizes = graph.node("Concat", graph.node("Shape", x, end=2), np.int64([2, 4]), axis=0)
    halves = graph.node("Slice", graph.node("Reshape", x, sizes), *np.int64([[-1], [-99], [1], [-2]]))
    model = graph.model({graph.node("ReduceSum", halves, np.int64([2]), keepdims=0, name="y"): None})
    with engine_for(model) as engine:
        for length in [*range(1, 11), 1]:  # More than the engine keeps graphs for.
            inputs = {"x": noise(2, length, 8)}
            np.testing.assert_allclose(
                engine.run(inputs)["y"], run_unoptimised(model, inputs)["y"], atol=1e-6
            )


def test_a_plain_model_of_an_old_opset_keeps_its_meaning(torch_gpu):
    graph = GraphBuilder()
    model = graph.model({graph.node("ReduceMean", graph.input("x", [2, 3]), axes=[1], name="y"): [2, 1]})
    model.opset_import[0].version = 11
    with engine_for(model) as engine:
        np.testing.assert_allclose(engine(noise(2, 3)), noise(2, 3).mean(1, keepdims=True), rtol=1e-5)


def test_the_callers_modes_of_torch_change_nothing(torch_gpu):
    graph = GraphBuilder()
    model = graph.model({graph.node("MatMul", graph.input("x", [1, 8]), noise(8, 8), name="y"): [1, 8]})
    with torch.inference_mode(), torch.autocast(torch_gpu):
        engine = engine_for(model)
    np.testing.assert_allclose(engine(noise(1, 8)), noise(1, 8) @ noise(8, 8), atol=1e-5)


@pytest.mark.parametrize("wins", [True, False])
def test_timing_chooses_once_for_layers_of_one_shape(cusparselt, monkeypatch, wins):
    times = iter([1, 2] * 7 if wins else [2, 1] * 7)
    with monkeypatch.context() as patch:
        patch.setattr(layers.Replay, "seconds", lambda _: next(times))
        engine = engine_for(int8_classifier())
    products, inputs = cusparselt.products, {"image": noise(1, 3, 16, 16)}
    engine.run(inputs)
    assert (cusparselt.searches, cusparselt.products) == (1, products)  # A call only replays.
    assert ("2:4" in kernels(engine, inputs)["outer"]) == wins


def test_a_wrong_sparse_product_is_not_used(cusparselt, monkeypatch, caplog):
    monkeypatch.setattr(torch, "_cslt_compress", lambda matrix: matrix.flip(0))
    monkeypatch.setattr(layers, "_is_faster", lambda *_: True)
    engine = engine_for(int8_classifier())
    assert "layer 'inner' stays dense" in caplog.text
    assert "2:4" not in kernels(engine, {"image": noise(1, 3, 16, 16)})["inner"]


@pytest.mark.parametrize(
    ("op", "message"), [("NonZero", "no form in torch"), ("ConstantOfShape", "depend on")]
)
def test_what_no_graph_can_hold_is_named_and_a_list_falls_back(cusparselt, tmp_path, op, message):
    graph = GraphBuilder()
    result = graph.node("Cast", graph.node(op, graph.input("x", [2], "int64")), to=onnx.TensorProto.FLOAT)
    onnx.save(graph.model({result: ["rows", "columns"]}), path := tmp_path / "net.onnx")
    with pytest.raises(BackendError, match=message):
        edgekit.load(path, "cuda")
    assert edgekit.load(path, ["cuda", "onnxruntime"]).backend == "onnxruntime"


def test_auto_never_takes_it(cusparselt, tmp_path, monkeypatch):
    for name in ("cpu", "onnxruntime_backend"):
        monkeypatch.setattr(f"edgekit.runtime.{name}.unavailable_reason", lambda: "switched off")
    with pytest.raises(BackendError, match=r"onnxruntime: switched off$"):
        edgekit.load(save_bundle(tmp_path / "net.edgekit", accumulator()))


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_it_says_why(monkeypatch):
    monkeypatch.setattr(cuda_backend.ctypes, "CDLL", lambda _: None)
    assert "finds no GPU" in cuda_backend.unavailable_reason()


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_tensors_on_the_gpu_go_in_and_come_out():
    with engine_for(accumulator()) as engine, torch.cuda.stream(torch.cuda.Stream()):
        x, state, product = (torch.full((1, 4), value, device="cuda") for value in (2.0, 3.0, 0.0))
        assert engine(x, state, out=(state, product))[0] is state
        assert (state.tolist(), product.tolist()) == ([[5] * 4], [[6] * 4])

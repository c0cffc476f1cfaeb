"""ONNX models with free sizes, control flow or Q/DQ of their own, and engines that take frames."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnxruntime import quantization

import edgekit
from edgekit import DataError, ModelError
from tests.export import networks
from tests.support.graphs import run_unoptimised
from tests.support.pictures import noise


def run(model, **inputs):
    return next(iter(run_unoptimised(model, inputs).values()))


def any_size():
    net = networks.Net()
    y = net.node("Conv", "x", net.weight(4, 3, 3, 3, fan_in=27))
    return net.model({"x": ["n", 3, "height", "width"]}, {y: ["n", 4, None, None]})


def test_free_sizes_stay_free_and_a_guess_is_said(path):
    report = edgekit.export_model(any_size(), path)
    assert "usual size of 64" in report.notes[0]
    with edgekit.load(path, backend="onnxruntime") as engine:
        assert engine(np.zeros((2, 3, 9, 5), np.float32)).shape == (2, 4, 7, 3)


@pytest.mark.parametrize("shapes", [[(2, 3, 8, 6)], {"x": (2, 3, 8, 6)}])
def test_shapes_fix_free_axes(path, shapes):
    manifest = edgekit.export_model(any_size(), path, shapes=shapes).manifest
    assert (manifest.inputs[0].shape, manifest.outputs[0].shape) == ((2, 3, 8, 6), (2, 4, 6, 4))


@pytest.mark.parametrize("shapes", [[(1, 4, 8, 8)], {"y": (1, 3, 8, 8)}, [(1, 3, 8, 8)] * 2])
def test_shapes_that_the_model_does_not_take_are_refused(path, shapes):
    with pytest.raises(ModelError, match="--shape"):
        edgekit.export_model(any_size(), path, shapes=shapes)


def test_a_setting_that_picks_a_branch_keeps_its_value_in_the_checks(path):
    def branch(length):
        net = networks.Net()
        weight = helper.make_node(
            "Constant", [], [f"w{length}"], value=onnx.numpy_helper.from_array(net.normal(length, 2))
        )
        product = helper.make_node("MatMul", ["x", f"w{length}"], [f"y{length}"])
        result = helper.make_tensor_value_info(f"y{length}", onnx.TensorProto.FLOAT, [1, 2])
        return helper.make_graph([weight, product], "branch", [], [result])

    net = networks.Net()
    is_fast = net.node("Equal", net.input("rate", [], "int64"), np.int64(16000))
    y = net.node("If", is_fast, then_branch=branch(6), else_branch=branch(3))
    model = net.model({"x": [1, "length"]}, {y: [1, 2]})
    example = {"rate": np.array(16000), "x": net.normal(1, 6)}
    edgekit.export_model(model, path, example_inputs=example)
    with edgekit.load(path) as engine:
        np.testing.assert_allclose(engine.run(example)[y], run(model, **example), atol=1e-5)


@pytest.fixture
def quantised(tmp_path):
    """By ONNX Runtime's own quantiser, which drops each Relu and stores biases as integers."""
    batches = iter([{"x": networks.pictures(32)}])
    reader = type("Reader", (), {"get_next": lambda _: next(batches, None)})()
    onnx.save(networks.resnet(), tmp_path / "float.onnx")
    quantization.quantize_static(tmp_path / "float.onnx", tmp_path / "qdq.onnx", reader, per_channel=True)
    return onnx.load(tmp_path / "qdq.onnx")


def test_a_quantised_model_keeps_its_own_scales(path, quantised):
    report, x = (
        edgekit.export_model(quantised, path, calib=networks.pictures(8)),
        networks.pictures(8, seed=1),
    )
    assert {layer.precision_reason for layer in report.layers} == {"already quantised in the source model"}
    np.testing.assert_array_equal(run(networks.stored_graph(path), x=x), run(quantised, x=x))


def test_a_quantised_model_can_still_be_pruned(path, quantised):
    report = edgekit.export_model(quantised, path, calib=networks.pictures(64), sparse24=True)
    x = networks.pictures(16, seed=1)
    assert report.sparse_share > 0.5
    assert networks.relative_error(run(quantised, x=x), run(networks.stored_graph(path), x=x)) < 0.15


@pytest.mark.parametrize(
    ("color", "layout"), [("rgb", "nchw"), ("bgr", "nchw"), ("rgb", "nhwc"), ("gray", "nchw")]
)
def test_an_engine_can_take_frames_as_the_camera_gives_them(path, color, layout):
    net, channels = networks.Net(), 1 if color == "gray" else 3
    x = net.node("Transpose", "x", perm=[0, 3, 1, 2]) if layout == "nhwc" else "x"
    shape = ["n", 8, 12, channels] if layout == "nhwc" else ["n", channels, 8, 12]
    model = net.model({"x": shape}, {net.conv(x, "y", channels, 4): ["n", 4, 8, 12]})
    mean, std = np.float32([0.1, 0.4, 0.7][:channels]), np.float32([0.2, 0.3, 0.5][:channels])
    steps = {"fit": "stretch", "color": color, "scale": 1 / 255, "mean": mean.tolist(), "std": std.tolist()}
    edgekit.export_model(model, path, preprocessing=steps, uint8_input=True)

    frame = noise(8, 12)[..., :channels]
    values = ((frame[..., ::-1] if color == "rgb" else frame) / np.float32(255) - mean) / std
    expected = run(model, x=values[None] if layout == "nhwc" else values.transpose(2, 0, 1)[None])
    with edgekit.load(path) as engine:
        np.testing.assert_array_equal(engine.preprocess(frame), frame[None])
        np.testing.assert_allclose(engine(np.ascontiguousarray(frame[None])), expected, atol=1e-4)


def test_frames_need_preprocessing(path):
    with pytest.raises(DataError, match="--fit"):
        edgekit.export_model(networks.resnet(), path, uint8_input=True)

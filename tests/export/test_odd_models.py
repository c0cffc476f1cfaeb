"""Models as other tools write them. Each bundle is held to the model as it was given."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import edgekit
from edgekit import DataError, ModelError
from edgekit.export.equalise import equalise
from edgekit.export.recordings import open_data
from edgekit.export.sources import Request, load_source
from edgekit.export.units import find_units
from edgekit.graph.io import serialize
from tests.export.networks import Net, correlated, pictures, relative_error, resnet
from tests.support.graphs import run_unoptimised

X = pictures(2, seed=1)


@pytest.fixture
def export(tmp_path):
    """Also checks the bundle's outputs for `x`."""

    def run(model, x=X, limit=0.05, **options):
        report = edgekit.export_model(model, tmp_path / "net.edgekit", **{"calib": pictures(24)} | options)
        with edgekit.load(report.path) as engine:
            actual = engine.run({"x": x})
        for name, expected in run_unoptimised(model, {"x": x}).items():
            assert (actual[name].shape, actual[name].dtype) == (expected.shape, expected.dtype)
            assert relative_error(expected.astype(float), actual[name]) < limit
        return report

    return run


def round_a_node(between=lambda net, x: x, takes=("n", 3, 16, 16), gives=("n", 4, None, None), opset=20):
    net = Net()
    y = net.conv(between(net, net.node("Relu", net.conv("x", "first", 3, 8))), "last", 8, 4)
    return net.model({"x": takes}, {y: gives}, opset)


@pytest.mark.parametrize("gives", [None, [], [-1, 4, 16, 16], [1, 4, 16, 16], ["n", 4, 8, 8]])
@pytest.mark.parametrize("batch", ["n", -1])
def test_an_outputs_stated_shape_may_be_missing_or_wrong(export, batch, gives):
    model = round_a_node(takes=[batch, 3, 16, 16], gives=gives)
    model.graph.name = ""
    assert export(model).manifest.outputs[0].fixed_sizes == (None, 4, 16, 16)


def test_a_bias_after_torchs_mm_is_kept(export):
    net = Net()
    y = net.node("Add", net.node("Gemm", "x", net.normal(16, 4), beta=0.0), net.normal(4, spread=9))
    export(net.model({"x": ["n", 16]}, {y: ["n", 4]}, opset=13), correlated(3, 16), calib=None)


def test_rows_that_are_only_called_the_batch_are_not_flattened(export):
    net = Net()
    y = net.node("Reshape", net.conv("x", "conv", 3, 4), np.array([-1, 4]))
    export(net.model({"x": ["n", 3, 16, 16]}, {y: ["n", 4]}))


def test_a_mean_of_doubles_stays_a_mean(export):
    def mean(net, x):
        wide = net.node("Cast", x, to=onnx.TensorProto.DOUBLE)
        return net.node("Cast", net.node("ReduceMean", wide, np.array([2, 3])), to=onnx.TensorProto.FLOAT)

    export(round_a_node(mean))


def test_a_max_pool_may_be_padded_with_minus_infinity(export):
    def pool(net, x):
        padded = net.node("Pad", x, np.array([0, 0, 0, 0, 0, 0, 1, 1]), np.float32(-np.inf))
        return net.node("MaxPool", padded, kernel_shape=[3, 3], strides=[2, 2])

    assert {layer.precision for layer in export(round_a_node(pool)).layers} == {"int8"}


def test_a_model_that_onnxs_converter_changes_is_refused(export):
    model = round_a_node(lambda net, x: net.node("Resize", x, np.float32([1, 1, 0.7, 0.7])), opset=10)
    with pytest.raises(ModelError, match=r"changes 'last' by .* export it again with opset 20"):
        export(model)


def test_a_layer_that_mixes_tokens_can_be_paired(export):
    net = Net()
    x = net.node("Transpose", net.node("MatMul", "x", net.normal(16, 32)), perm=[0, 2, 1])
    y = net.node("MatMul", net.node("Relu", net.node("MatMul", x, net.normal(8, 8))), net.normal(8, 4))
    model = net.model({"x": [1, 8, 16]}, {y: [1, 32, 4]})
    export(
        model, correlated(1, 8, 16, seed=1), 0.15, calib=correlated(40, 8, 16), sparse24=True, target="cpu"
    )


def picking_rows(threshold):
    net = Net()
    x = net.node("Relu", net.gemm("x", "first", 16, 16))
    is_kept = net.node("Greater", net.node("Gather", x, np.array(0), axis=1), np.float32(threshold))
    picked = net.gemm(net.node("Compress", x, is_kept, axis=0), "picked", 16, 4)
    y = net.node("Add", net.node("ReduceSum", picked, np.array([0])), net.gemm(x, "all", 16, 4))
    return net.model({"x": [50, 16]}, {y: [50, 4]})


@pytest.mark.parametrize("threshold", [0.3, 2])
def test_a_layer_may_read_any_number_of_rows_or_none(export, threshold):
    options = {"calib": correlated(40, 50, 16), "precision": "int8", "max_error": 0.5}
    export(picking_rows(threshold), correlated(50, 16, seed=1), 0.5, **options)


def test_data_that_never_reaches_a_layer_is_explained(export):
    with pytest.raises(DataError, match="empty for all"):
        export(picking_rows(1000), calib=correlated(8, 50, 16), precision="int8")


def test_a_residual_is_found_at_free_picture_sizes():
    model = resnet()
    for axis in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        axis.dim_param = "side"
    units = find_units(load_source(Request(model)).model.graph)
    assert [name for name, unit in units.items() if unit.skip is not None] == ["a2", "b2"]


def test_no_channel_is_evened_into_the_ceiling_of_a_relu6():
    net = Net()
    loud = net.node("Conv", "x", net.normal(8, 3, 1, 1), np.float32([200] + [0] * 7))
    capped = net.node("Clip", net.conv("x", "capped", 3, 8, gain=3), np.float32(0), np.float32(6))
    y = net.conv(net.node("Add", loud, capped), "y", 8, 4)
    source = load_source(Request(net.model({"x": ["n", 3, 16, 16]}, {y: ["n", 4, 16, 16]})))
    evened = equalise(source.model, open_data(pictures(32), source))
    before, after = (run_unoptimised(serialize(model), {"x": X})[y] for model in (source.model, evened))
    np.testing.assert_allclose(after, before, atol=1e-3)


def half_resnet():
    model = resnet()
    for weight in model.graph.initializer:
        weight.CopyFrom(
            numpy_helper.from_array(numpy_helper.to_array(weight).astype(np.float16), weight.name)
        )
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    return model


@pytest.mark.parametrize(
    ("options", "precision"),
    [({}, "int8"), ({"sparse24": True}, "int8"), ({"sparse24": True, "precision": "fp16"}, "fp16")],
)
def test_a_float16_model_is_compressed_and_keeps_its_types(export, options, precision):
    report = export(half_resnet(), X.astype(np.float16), 0.15, calib=pictures(48), **options)
    assert {layer.precision for layer in report.layers} == {precision}
    assert (report.sparse_share > 0.5) == ("sparse24" in options)


@pytest.mark.parametrize("options", [{"calib": None}, {"precision": "fp16"}])
def test_a_float16_model_is_otherwise_left_alone(export, options):
    report = export(half_resnet(), X.astype(np.float16), **options)
    assert ({layer.precision for layer in report.layers}, report.accuracy) == ({"fp16"}, None)

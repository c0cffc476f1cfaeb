import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from edgekit import ModelError
from edgekit.graph.io import check_model, read_model, serialize
from edgekit.graph.simplify import simplify
from tests.export.networks import Net
from tests.support.graphs import run_unoptimised


def simplified_ops(model, x):
    """Also checks that the outputs are what they were."""
    result = onnx.load_model_from_string(serialize(simplify(read_model(model.SerializeToString()))))
    onnx.checker.check_model(result, full_check=True)
    assert result.opset_import[0].version == 20
    expected, actual = run_unoptimised(model, {"x": x}), run_unoptimised(result, {"x": x})
    assert list(actual) == list(expected)
    np.testing.assert_allclose(*actual.values(), *expected.values(), atol=1e-4)
    return [
        (node.op_type, node.name) if node.op_type == "Conv" else node.op_type for node in result.graph.node
    ]


@pytest.mark.parametrize("opset", [11, 13, 17])
def test_an_old_spelling_of_a_classifier_becomes_four_nodes(opset):
    net = Net()
    x = net.conv(net.node("Pad", "x", np.array([0, 0, 0, 0, 0, 0, 1, 1])), "stem", 3, 8)
    x = net.node("BatchNormalization", x, *np.abs(net.weight(4, 8, fan_in=1)))
    x = net.node("ReduceMean", x, axes=[2, 3], keepdims=0)
    y = net.node("Add", net.node("MatMul", x, net.weight(8, 5, fan_in=8)), net.weight(5, fan_in=1))
    model = net.model({"x": ["n", 3, 6, 6]}, {y: ["n", 5]}, opset)
    ops = simplified_ops(model, net.weight(2, 3, 6, 6, fan_in=2))
    assert [op if isinstance(op, str) else op[0] for op in ops] == [
        "Conv",
        "GlobalAveragePool",
        "Flatten",
        "Gemm",
    ]
    assert ops[0][1] == "stem"


def test_gemm_factors_and_a_pruning_mask_are_folded():
    net = Net()
    weight = net.node("Mul", net.weight(4, 6, fan_in=2), np.eye(4, 6, dtype=np.float32))
    y = net.node("Gemm", "x", weight, net.weight(6, fan_in=2), alpha=0.5, beta=2.0)
    assert simplified_ops(net.model({"x": [3, 4]}, {y: [3, 6]}), net.weight(3, 4, fan_in=2)) == ["Gemm"]


def test_a_constant_that_varies_over_the_picture_is_not_taken_for_a_bias():
    net = Net()
    y = net.node("Add", net.conv("x", "conv", 4, 4), net.weight(4, fan_in=2))
    model = net.model({"x": [1, 4, 4, 4]}, {y: [1, 4, 4, 4]})
    assert simplified_ops(model, net.weight(1, 4, 4, 4, fan_in=2)) == [("Conv", "conv"), "Add"]


def test_a_reshape_that_regroups_rows_is_not_taken_for_a_flatten():
    net = Net()
    y = net.node("Reshape", "x", np.array([-1, 4]))
    assert simplified_ops(net.model({"x": ["n", 3, 4]}, {y: ["m", 4]}), net.weight(2, 3, 4, fan_in=2)) == [
        "Reshape"
    ]


def test_a_value_that_is_written_twice_is_explained():
    net = Net()
    model = net.model({"x": [1]}, {net.node("Relu", "x", name="x"): [1]})
    with pytest.raises(ModelError, match="not valid ONNX"):
        read_model(model.SerializeToString())


def test_a_custom_operator_is_named():
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [1])] for name in "xy")
    graph = helper.make_graph([helper.make_node("Decode", ["x"], ["y"], domain="vendor")], "net", *ends)
    with pytest.raises(ModelError, match="vendor::Decode"):
        check_model(read_model(helper.make_model(graph).SerializeToString()))


@pytest.mark.parametrize(
    ("contents", "message"), [(None, "check the path"), (b"", "no ONNX"), (b"text", "not an")]
)
def test_an_unreadable_file_is_explained(tmp_path, contents, message):
    path = tmp_path / "net.onnx"
    if contents is not None:
        path.write_bytes(contents)
    with pytest.raises(ModelError, match=message):
        read_model(path)


@pytest.mark.parametrize(
    ("axis", "square", "is_affine", "is_joined"),
    [(-1, "Pow", True, True), (2, "Mul", False, True), (1, "Pow", True, False)],
)
def test_a_layer_norm_that_is_spelt_out_becomes_one_node(axis, square, is_affine, is_joined):
    net = Net()
    centred = net.node("Sub", "x", net.node("ReduceMean", "x", axes=[axis]))
    squares = net.node(square, centred, np.float32(2) if square == "Pow" else centred)
    variance = net.node("Add", net.node("ReduceMean", squares, axes=[axis]), np.float32(0.1))
    y = net.node("Div", centred, net.node("Sqrt", variance))
    if is_affine:
        y = net.node("Add", net.node("Mul", y, net.weight(6, fan_in=1)), net.weight(6, fan_in=1))
    ops = simplified_ops(net.model({"x": ["n", 6, 6]}, {y: ["n", 6, 6]}, 13), net.weight(2, 6, 6, fan_in=1))
    assert (ops == ["LayerNormalization"]) == is_joined


def test_paddings_that_follow_from_earlier_paddings_become_constants():
    """timm's tf_* models work out each layer's SAME padding from the size of its input."""
    net, y = Net(), "x"
    for _ in range(6):
        odd = net.node("Mod", net.node("Shape", y), np.int64([1, 1, 2, 2]))
        y = net.node("Pad", y, net.node("Concat", np.zeros(4, np.int64), odd, axis=0))
        y = net.node("MaxPool", y, kernel_shape=[2, 2], strides=[2, 2])
    model = net.model({"x": [1, 1, 129, 129]}, {y: [1, 1, 3, 3]}, 13)
    assert set(simplified_ops(model, np.abs(net.weight(1, 1, 129, 129, fan_in=1)))) <= {"Pad", "MaxPool"}


@pytest.mark.parametrize("second", [("Relu",), ("Clip", np.float32(3), np.float32(4))])
@pytest.mark.parametrize("top", [-1, 1])
def test_clips_whose_ranges_do_not_meet_are_not_joined(second, top):
    net = Net()
    y = net.node(second[0], net.node("Clip", "x", np.float32(-2), np.float32(top)), *second[1:])
    simplified_ops(net.model({"x": [1, 8]}, {y: [1, 8]}, 13), net.weight(1, 8, fan_in=1))


def test_a_value_that_is_flattened_in_two_ways():
    net = Net()
    rows, images = (net.node("Flatten", "x", axis=axis) for axis in (2, 1))
    y = net.node("Add", rows, net.node("Reshape", net.node("Relu", images), np.int64([6, 4])))
    simplified_ops(net.model({"x": [2, 3, 4]}, {y: [6, 4]}, 13), net.weight(2, 3, 4, fan_in=1))

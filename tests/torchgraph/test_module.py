"""Each operator against ONNX Runtime."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch

from edgekit.errors import ModelError
from edgekit.torchgraph import GraphModule
from edgekit.torchgraph.module import OPERATORS
from tests.support.graphs import GraphBuilder, run_unoptimised

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((2, 4, 6, 8), np.float32)
ONE = np.float32(1)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def ints(*values):
    return np.array(values, np.int64)


def case(op, *operands, **attributes):
    """An operand that is a tuple is a node of its own."""
    return op, operands, attributes


POSITIVE, IS_LOW = case("Abs", "x"), case("Less", "x", ONE)
UNARY = "Neg Abs Reciprocal Exp Erf Sin Cos Tanh Floor Ceil Round Sign Relu Sigmoid IsNaN Identity HardSwish"
UNARY += " Mish Softplus Softmax LogSoftmax Gelu Elu LeakyRelu HardSigmoid Shape Flatten Transpose ReduceSum"
BINARY = "Add Sub Mul Div Max Min Less Greater Equal LessOrEqual GreaterOrEqual PRelu"
CASES = [
    *(case(op, "x") for op in [*UNARY.split(), "GlobalAveragePool", "GlobalMaxPool"]),
    *(case(op, "x", normal(4, 1, 1)) for op in BINARY.split()),
    *(case(op, POSITIVE) for op in ("Sqrt", "Log")),
    *(case(op, IS_LOW, normal(8) > 0) for op in ("And", "Or")),
    *(case(f"Reduce{op}", "x", ints(1, -1), keepdims=0) for op in ("Mean", "Max", "Min", "L2")),
    case("Where", case("Not", IS_LOW), "x", ONE),
    case("Pow", "x", ints(2)),
    case("Div", case("Cast", case("Mul", "x", 9 * ONE), to=onnx.TensorProto.INT64), ints(2)),
    case("Clip", "x", "", ONE),
    case("CumSum", "x", np.array(2), reverse=1, exclusive=1),
    case("DequantizeLinear", case("QuantizeLinear", "x", ONE / 99, np.int8(3)), ONE / 99, np.int8(3)),
    case("Conv", "x", case("DequantizeLinear", np.int8(normal(3, 4, 1, 1) * 9), normal(3), axis=0)),
    case("Conv", "x", normal(6, 2, 3, 3), normal(6), group=2, pads=[1, 0, 2, 1], dilations=[1, 2]),
    case("Conv", "x", normal(6, 4, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER"),
    case("ConvTranspose", "x", normal(4, 3, 3, 3), strides=[2, 2], pads=[1, 0, 1, 1], output_padding=[1, 0]),
    case("Gemm", case("Flatten", "x", axis=3), normal(5, 8), normal(5), transB=1, alpha=2.0, beta=0.5),
    case("MatMul", "x", normal(8, 3)),
    case("MaxPool", "x", kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1),
    case("MaxPool", "x", kernel_shape=[2, 2], pads=[0, 0, 1, 1]),
    case("AveragePool", "x", kernel_shape=[3, 3], pads=[0, 1, 1, 1]),
    case("AveragePool", "x", kernel_shape=[3, 3], pads=[1, 1, 1, 1], count_include_pad=1),
    case("Resize", "x", "", "", ints(2, 4, 9, 5), mode="linear"),
    case(
        "Resize", "x", "", "", ints(2, 4, 9, 5), mode="cubic", coordinate_transformation_mode="align_corners"
    ),
    case(
        "Resize",
        "x",
        "",
        ONE * ints(1, 1, 2, 3).astype("f"),
        nearest_mode="floor",
        coordinate_transformation_mode="asymmetric",
    ),
    case("LayerNormalization", "x", normal(8), normal(8)),
    case("BatchNormalization", "x", *normal(3, 4), np.abs(normal(4))),
    case("InstanceNormalization", "x", *normal(2, 4)),
    case("Reshape", "x", ints(0, -1, 3)),
    case("Squeeze", case("Unsqueeze", "x", ints(-1, 1)), ints(1)),
    case("Concat", "x", POSITIVE, axis=-2),
    case("Split", "x", axis=1, num_outputs=1),
    case("Slice", "x", ints(1, -1, 0), ints(99, -99, 5), ints(1, 2, 3), ints(1, -2, 2)),
    case("Gather", "x", ints([0, -1], [2, 2]), axis=2),
    case("Gather", "x", np.array(1), axis=1),
    case("Pad", "x", ints(1, 0, 2, 3), ONE, ints(1, -1)),
    case("Pad", "x", ints(0, 0, 1, 2, 0, 0, 3, 0), mode="reflect"),
    case("Expand", "x", ints(3, 1, 1, 1, 1)),
    case("Tile", "x", ints(1, 2, 1, 3)),
    *(
        case("DepthToSpace", case("Concat", "x", POSITIVE, axis=1), blocksize=2, mode=m)
        for m in ("DCR", "CRD")
    ),
    case("SpaceToDepth", "x", blocksize=2),
    case("ConstantOfShape", case("Shape", "x", start=2)),
    case("Range", np.array(1), case("Gather", case("Shape", "x"), np.array(3)), np.array(3)),
]


def model_of(last):
    graph = GraphBuilder()
    graph.input("x", X.shape)

    def add(op, operands, attributes):
        return graph.node(op, *(add(*o) if isinstance(o, tuple) else o for o in operands), **attributes)

    name = add(*last)
    model = graph.model({})
    model.graph.output.add(name=name)
    return model


@pytest.mark.parametrize("last", CASES, ids=lambda last: last[0])
def test_agrees_with_onnx_runtime(last):
    model = model_of(last)
    (expected,) = run_unoptimised(model, {"x": X}).values()
    (actual,) = GraphModule(ir.from_proto(model))({"x": torch.tensor(X)}).values()
    np.testing.assert_allclose(actual.numpy(), expected, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("last", CASES, ids=lambda last: last[0])
def test_for_fixed_shapes_no_operator_reads_from_the_device_or_mixes_in_the_host(last, monkeypatch):
    """A CUDA graph allows neither, and nor does torch's meta device."""
    model, inputs = model_of(last), {"x": torch.tensor(X)}
    module = GraphModule.for_shapes(ir.from_proto(model), inputs, {})
    (expected,), (actual,) = run_unoptimised(model, {"x": X}).values(), module(inputs).values()
    np.testing.assert_allclose(actual.numpy(), expected, rtol=1e-4, atol=1e-4, strict=True)
    inputs = {"x": inputs["x"].to("meta")}
    monkeypatch.delattr(torch, "tensor")
    assert [result.shape for result in module.to("meta")(inputs).values()] == [expected.shape]


def test_every_operator_has_a_case():
    assert {node.op_type for last in CASES for node in model_of(last).graph.node} == set(OPERATORS)


def test_gradients_pass_the_rounding_and_reach_an_int8_weight():
    graph = GraphBuilder()
    x = graph.quantized(graph.input("x", [3, 8]), 0.25)
    model = ir.from_proto(
        graph.model({graph.node("MatMul", x, graph.int8_weight((8, 2), axis=1), name="y"): [3, 2]})
    )
    x, weight = (torch.tensor(normal(*shape), requires_grad=True) for shape in ((3, 8), (8, 2)))
    GraphModule(model)({"x": x, model.graph.node("y").inputs[1].name: weight})["y"].sum().backward()
    torch.testing.assert_close(x.grad, weight.detach().sum(dim=1).expand(3, 8))
    torch.testing.assert_close(weight.grad, ((x.detach() * 4).round() / 4).sum(dim=0)[:, None].expand(8, 2))


def test_an_operator_without_a_torch_form_is_named_but_only_if_it_is_needed():
    model = ir.from_proto(model_of(case("NonZero", case("Relu", "x", name="kept"))))
    with pytest.raises(ModelError, match="NonZero"):
        GraphModule(model)
    np.testing.assert_array_equal(GraphModule(model, ["kept"])({"x": torch.tensor(X)})["kept"], X.clip(0))

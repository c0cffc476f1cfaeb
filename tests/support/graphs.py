"""Small ONNX models, written node by node."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

CLASSES = 6
SIDE = 16


class GraphBuilder:
    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self._nodes, self._weights, self._inputs = [], [], []

    def input(self, name, shape, dtype="float32"):
        self._inputs.append(_value(name, shape, dtype))
        return name

    def node(self, op, *operands, name=None, **attributes):
        """Operands that are not names become initializers. Returns the name of the output."""
        name = name or f"{op.lower()}_{len(self._nodes)}"
        inputs = [operand if isinstance(operand, str) else self._weight(operand) for operand in operands]
        self._nodes.append(helper.make_node(op, inputs, [name], name=name, **attributes))
        return name

    def split(self, value, count, axis):
        names = [f"split_{len(self._nodes)}_{index}" for index in range(count)]
        self._nodes.append(helper.make_node("Split", [value], names, axis=axis, num_outputs=count))
        return names

    def quantized(self, value, scale):
        """Symmetric int8 Q/DQ."""
        parameters = np.float32(scale), np.int8(0)
        return self.node("DequantizeLinear", self.node("QuantizeLinear", value, *parameters), *parameters)

    def int8_weight(self, shape, *, axis=0, sparse=False):
        """Random codes behind a DQ, scaled so that the layer keeps the size of its input."""
        codes = self.random.integers(-127, 128, shape).astype(np.int8)
        if sparse:
            codes[:, 0::2] = 0
        channels = shape[axis]
        scales = self.random.uniform(0.8, 1.2, channels) / (60 * np.sqrt(codes.size / channels))
        zeros = np.zeros(channels, np.int8)
        return self.node("DequantizeLinear", codes, scales.astype(np.float32), zeros, axis=axis)

    def normal(self, *shape, spread=1.0):
        return self.random.normal(0, spread, shape).astype(np.float32)

    def model(self, outputs, dtype="float32"):
        """`outputs` maps names to shapes."""
        values = [_value(name, shape, dtype) for name, shape in outputs.items()]
        graph = helper.make_graph(self._nodes, "test", self._inputs, values, self._weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)

    def _weight(self, array):
        self._weights.append(numpy_helper.from_array(np.asarray(array), f"weight_{len(self._weights)}"))
        return self._weights[-1].name


def _value(name, shape, dtype):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def int8_classifier(seed=0):
    """A stem, a 2:4 residual block, pooling and a Gemm, with Q/DQ where export puts it."""
    graph = GraphBuilder(seed)

    def convolve(value, inputs, name, sparse=False):
        weight = graph.int8_weight((32, inputs, 3, 3), sparse=sparse)
        return graph.node("Conv", value, weight, graph.normal(32, spread=0.1), pads=[1] * 4, name=name)

    image = graph.quantized(graph.input("image", [1, 3, SIDE, SIDE]), 1 / 127)
    stem = graph.quantized(graph.node("Relu", convolve(image, 3, "stem")), 0.025)
    inner = graph.quantized(graph.node("Relu", convolve(stem, 32, "inner", sparse=True)), 0.02)
    total = graph.node("Add", convolve(inner, 32, "outer", sparse=True), stem)
    pooled = graph.node("GlobalAveragePool", graph.quantized(graph.node("Relu", total), 0.03))
    features = graph.quantized(graph.node("Flatten", pooled), 0.02)
    graph.node("Gemm", features, graph.int8_weight((CLASSES, 32)), graph.normal(CLASSES), transB=1, name="y")
    return graph.model({"y": [1, CLASSES]})


def channel_means(batch=1):
    """Classifies a picture by its strongest channel."""
    graph = GraphBuilder()
    pooled = graph.node("GlobalAveragePool", graph.input("image", [batch, 3, SIDE, SIDE]))
    return graph.model({graph.node("Flatten", pooled, name="means"): [batch, 3]})


def accumulator(batch=1):
    """total = x + state, and product = x * state."""
    graph = GraphBuilder()
    x, state = graph.input("x", [batch, 4]), graph.input("state", [batch, 4])
    outputs = graph.node("Add", x, state, name="total"), graph.node("Mul", x, state, name="product")
    return graph.model({name: [batch, 4] for name in outputs})


def run_unoptimised(model, inputs):
    """The outputs by name, from ONNX Runtime used directly."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # Errors arrive as exceptions.
    data = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))

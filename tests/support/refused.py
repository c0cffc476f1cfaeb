"""Models that TensorRT refuses, each with the message expected for it."""

import numpy as np

from tests.support.graphs import GraphBuilder

SHAPE = [1, 4, 8, 8]
ONE, ZERO = np.float32(1), np.int8(0)


def _model(body, input_type="float32", output_type="float32", opset=20):
    def make():
        graph = GraphBuilder()
        model = graph.model({body(graph, graph.input("x", SHAPE, input_type)): None}, output_type)
        model.opset_import[0].version = opset
        return model

    return make


def _quantised(scale, zero_point):
    def body(graph, x):
        codes = graph.node("QuantizeLinear", x, scale, zero_point, name="culprit")
        return graph.node("DequantizeLinear", codes, scale, zero_point)

    return _model(body)


def _int32_bias(graph, x):
    bias = graph.node("DequantizeLinear", np.ones(4, np.int32), ONE, np.int32(0), name="culprit")
    return graph.node("Conv", graph.quantized(x, 0.1), graph.int8_weight((4, 4, 1, 1)), bias)


def _integer_convolution(graph, x):
    product = graph.node("ConvInteger", x, np.ones((4, 4, 1, 1), np.int8), name="culprit")
    return graph.node("Cast", product, to=1)


def _antialiased(graph, x):
    scales = np.array([1, 1, 0.5, 0.5], np.float32)
    return graph.node("Resize", x, "", scales, mode="linear", antialias=1, name="culprit")


REFUSED = {
    "zero point": (_quantised(ONE, np.int8(3)), r"'culprit' .*zero point other than 0.*edgekit export"),
    "zero scale": (_quantised(np.float32(0), ZERO), r"'culprit' .*not positive"),
    "uint8 codes": (_quantised(ONE, np.uint8(0)), r"'culprit' .*uint8 codes"),
    "scales by channel": (
        _quantised(np.ones(4, np.float32), np.zeros(4, np.int8)),
        r"'culprit' .*each channel",
    ),
    "weight axis": (
        _model(
            lambda graph, x: graph.node(
                "Conv", graph.quantized(x, 0.1), graph.int8_weight((4, 4, 1, 1), axis=1)
            )
        ),
        r"DequantizeLinear.*another axis",
    ),
    "int32 bias": (_model(_int32_bias), r"'culprit' .*INT32 bias.*--calib"),
    "integer operator": (_model(_integer_convolution, "int8"), r"'culprit' \(ConvInteger\).*only Q/DQ"),
    "absent operator": (
        _model(lambda graph, x: graph.node("Det", x, name="culprit")),
        r"'culprit' \(Det\).*your own code",
    ),
    "custom operator": (
        _model(lambda graph, x: graph.node("Warp", x, name="culprit", domain="mine")),
        r"'culprit' .*domain mine",
    ),
    "uint8 arithmetic": (
        _model(
            lambda graph, x: graph.node("Cast", graph.node("Transpose", x, name="culprit"), to=1), "uint8"
        ),
        r"'culprit' .*Cast to float32 first",
    ),
    "antialiasing": (_model(_antialiased), r"'culprit' .*antialias=False"),
    "dilated pool": (
        _model(
            lambda graph, x: graph.node("MaxPool", x, kernel_shape=[2, 2], dilations=[2, 2], name="culprit")
        ),
        r"'culprit' .*dilated",
    ),
    "float64": (
        _model(lambda graph, x: graph.node("Relu", x), "float64", "float64"),
        r"'x' is float64.*float32",
    ),
    "opset": (_model(lambda graph, x: graph.node("Relu", x), opset=22), r"opset 22.*edgekit export converts"),
}

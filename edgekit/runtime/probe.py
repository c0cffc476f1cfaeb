"""A small INT8 model with 2:4 layers, for proving that a backend works. This module imports onnx."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgekit.arrays import Array
from edgekit.bundle import Bundle, CheckCase
from edgekit.bundle.plain import bundle_of
from edgekit.graph.sparsity import GROUP, KEPT
from edgekit.runtime.reference import reference_engine

SHAPE = 1, 256, 14, 14
"""Wide enough for TensorRT to consider its sparse kernels."""
TOLERANCE = 0.05

_STEP = np.array(1 / 32, np.float32)


def probe_bundle() -> Bundle:
    random = np.random.default_rng(0)
    bundle = bundle_of(_model(random), "the test model")
    with reference_engine(bundle) as reference:
        feeds = [{"x": random.standard_normal(SHAPE, np.float32)} for _ in range(2)]
        cases = [CheckCase(feed, reference.run(feed)) for feed in feeds]
    manifest = bundle.manifest.model_copy(update={"tolerances": {"y": TOLERANCE}})
    return replace(bundle, manifest=manifest, checks=lambda: cases)


def _model(random: np.random.Generator) -> onnx.ModelProto:
    nodes: list[onnx.NodeProto] = []
    constants: dict[str, Array] = {"step": _STEP, "zero": np.array(0, np.int8)}
    constants["zeros"] = np.zeros(SHAPE[1], np.int8)

    def add(op_type: str, inputs: list[str], name: str, **attributes: int | list[int]) -> str:
        nodes.append(helper.make_node(op_type, inputs, [name], name, None, None, None, **attributes))
        return name

    def quantised(value: str, name: str) -> str:
        codes = add("QuantizeLinear", [value, "step", "zero"], f"{name}.codes")
        return add("DequantizeLinear", [codes, "step", "zero"], name)

    value = quantised("x", "input")
    for layer, output in (("conv1", "hidden"), ("conv2", "y")):
        constants[f"{layer}.w"], constants[f"{layer}.scale"] = _sparse_weight(random)
        weight = add("DequantizeLinear", [f"{layer}.w", f"{layer}.scale", "zeros"], f"{layer}.weight", axis=0)
        product = add("Conv", [value, weight], layer, pads=[1, 1, 1, 1])
        value = quantised(add("Relu", [product], f"{layer}.relu"), output)
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, SHAPE) for name in "xy")
    weights = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "probe", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def _sparse_weight(random: np.random.Generator) -> tuple[Array, Array]:
    """Codes, and scales that keep the size of the layer's input."""
    channels = SHAPE[1]
    groups = random.integers(-127, 128, (channels, 3, 3, channels // GROUP, GROUP), np.int8)
    groups[random.random(groups.shape).argsort() >= KEPT] = 0
    codes = np.moveaxis(groups.reshape(channels, 3, 3, channels), -1, 1)
    norms = np.sqrt(np.square(codes, dtype=np.float32).sum(axis=(1, 2, 3)))
    return np.ascontiguousarray(codes), 1 / norms

"""A bundle's graph in the form that TensorRT is given. This module imports onnx."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from edgekit.bundle import Bundle, LayerRecord
from edgekit.bundle.layers import layer_record
from edgekit.errors import BackendError
from edgekit.graph.io import read_model, serialize
from edgekit.graph.layers import sized_layers
from edgekit.graph.nodes import add_constant, attribute, constant, derived_node, is_op, operand, set_operand
from edgekit.graph.shapes import infer_shapes
from edgekit.runtime.tensorrt.refusals import refusals, summarise

JETPACK_6_OPSET = 20


@dataclass(frozen=True)
class Network:
    model: bytes
    layers: tuple[LayerRecord, ...]
    """Read from the graph."""
    has_int8: bool
    has_fp16: bool


def why_refused(model: ir.Model, greatest_opset: int = JETPACK_6_OPSET) -> str | None:
    infer_shapes(model)
    return summarise(refusals(model, greatest_opset)) or None


def prepare_network(bundle: Bundle, greatest_opset: int = JETPACK_6_OPSET) -> Network:
    model = read_model(bundle.model_bytes())
    if reason := why_refused(model, greatest_opset):
        raise BackendError(f"TensorRT would refuse this model: {reason}")
    shapes = {spec.name: spec.usual_shape for spec in bundle.manifest.inputs}
    layers = tuple(layer_record(layer, layer.why_never_sparse or "") for layer in sized_layers(model, shapes))
    for node in list(model.graph):
        _requantise_weight(model.graph, node)
    passes.NameFixPass()(model)
    nodes = list(model.graph.all_nodes())
    return Network(
        serialize(model),
        layers,
        has_int8=any(is_op(node, "DequantizeLinear") for node in nodes),
        has_fp16=any(value.dtype == ir.DataType.FLOAT16 for node in nodes for value in node.outputs),
    )


def _requantise_weight(graph: ir.Graph, node: ir.Node) -> None:
    """int8 -> DQ becomes float -> Q -> DQ, the form that every TensorRT fuses. The codes are the same."""
    if not is_op(node, "DequantizeLinear") or attribute(node, "block_size", 0):
        return
    codes, scale = constant(operand(node, 0)), constant(operand(node, 1))
    if codes is None or scale is None or codes.dtype != np.int8:
        return
    axis = attribute(node, "axis", 1)
    along_axis = [1] * codes.ndim
    if scale.size > 1:
        along_axis[axis] = -1
    weight = add_constant(graph, f"{node.name}/float", np.asarray(codes * scale.reshape(along_axis)))
    # Without a zero point, Q would give uint8.
    zeros = add_constant(graph, f"{node.name}/zero_point", np.zeros(scale.shape, np.int8))
    quantise = derived_node(
        "QuantizeLinear", [weight, operand(node, 1), zeros], f"{node.name}/codes", axis=axis
    )
    quantise.outputs[0].dtype = ir.DataType.INT8
    graph.insert_before(node, quantise)
    set_operand(node, 0, quantise.outputs[0])
    set_operand(node, 2, zeros)

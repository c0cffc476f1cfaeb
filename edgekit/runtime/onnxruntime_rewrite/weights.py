"""Int8 weights in the form that ONNX Runtime multiplies exactly, and fastest, on this CPU."""

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.graph.layers import Layer
from edgekit.graph.nodes import (
    add_constant,
    attribute,
    constant,
    is_op,
    operand,
    optional_operand,
    set_operand,
)
from edgekit.runtime import onnxruntime_backend
from edgekit.runtime.onnxruntime_rewrite.activations import code_range, dequantized
from edgekit.runtime.onnxruntime_rewrite.edits import insert

GREATEST_SAFE_CODE = 128
"""Two products of this with int8 weights still add up within 16 bits."""


def weight_scales(layer: Layer) -> Array | None:
    """For each output channel, if the weight is symmetric int8 behind a DQ."""
    node = operand(layer.node, 1).producer()
    if node is None or not is_op(node, "DequantizeLinear"):
        return None
    stored, scales = constant(operand(node, 0)), constant(operand(node, 1))
    zero_point = optional_operand(node, 2)
    if stored is None or scales is None or stored.dtype != np.int8 or scales.dtype != np.float32:
        return None
    if zero_point is not None and ((zeros := constant(zero_point)) is None or zeros.any()):
        return None
    is_per_channel = attribute(node, "axis", 1) % stored.ndim == layer.output_axis
    if scales.size != 1 and not (is_per_channel and scales.shape == (layer.out_channels,)):
        return None
    return np.broadcast_to(scales.ravel(), layer.out_channels).copy()


def exact_codes(layer: Layer, weight: Array) -> tuple[Array, Array]:
    """The weight and its zero points: int8 where that cannot saturate, else uint8, which is slower."""
    source = dequantized(operand(layer.node, 0))
    has_small_codes = source is not None and code_range(source.codes)[1] <= GREATEST_SAFE_CODE
    is_depthwise = 1 < layer.groups == layer.in_channels == layer.out_channels  # Those kernels widen first.
    if has_small_codes or is_depthwise or not onnxruntime_backend.products_saturate():
        return weight, np.zeros(layer.out_channels, np.int8)
    return (weight.astype(np.int16) + 128).astype(np.uint8), np.full(layer.out_channels, 128, np.uint8)


def settle_weight(layer: Layer) -> None:
    """For a layer that no step has fused."""
    scales = weight_scales(layer)
    if scales is None:
        return
    if _is_foreign(layer):
        codes, zeros = exact_codes(layer, layer.weight)
        weight = insert(layer.node, "DequantizeLinear", codes, scales, zeros, axis=layer.output_axis)
    else:
        assert isinstance(layer.node.graph, ir.Graph)
        values = layer.weight_from(layer.matrix * scales[:, None])
        weight = add_constant(layer.node.graph, f"{layer.name}/weight", values)
    set_operand(layer.node, 1, weight)


def _is_foreign(layer: Layer) -> bool:
    """Whether another quantiser wrote the layer, in a form that ONNX Runtime fuses unaided."""
    source, bias = operand(layer.node, 0), optional_operand(layer.node, 2)
    has_other_input = is_op(source.producer(), "DequantizeLinear") and dequantized(source) is None
    return has_other_input or (bias is not None and is_op(bias.producer(), "DequantizeLinear"))

"""Turns symmetric int8 Q/DQ into the uint8 operators that ONNX Runtime has fast kernels for.

As stored, its optimiser fuses nothing: biases are float, and no Q follows a convolution that feeds an Add.

1. An activation's code c becomes the uint8 c + 128. A Relu or Clip before its Q becomes a Clip of the codes.
2. Conv -> Q becomes QLinearConv, and Conv -> Add -> Q becomes QLinearConv -> QLinearAdd.
3. Gemm and MatMul become MatMulIntegerToFloat.
4. Any other quantised weight becomes a float constant, so that it is not dequantised in every run.

Inputs and outputs keep their names and types. Steps 1, 3 and 4 are exact. Step 2 rounds the bias to the
accumulator's unit, and before an Add it rounds the convolution's result once more.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from edgekit.arrays import Array
from edgekit.graph.io import read_model, serialize
from edgekit.graph.layers import Layer, as_layer, weight_layers
from edgekit.graph.nodes import (
    add_constant,
    attribute,
    constant,
    is_op,
    name_of,
    operand,
    optional_operand,
    set_operand,
    sole_consumer,
)

ZERO = 128
CONTRIB = "com.microsoft"
LEAST_OPSET = 13  # Per-channel scales, and Clip on integers.
BIAS_LIMIT = 2**30  # Leaves the other half of int32 to the products.


def rewrite(model: onnx.ModelProto) -> bytes:
    """The model, or a piece of one, serialised in the form that runs fastest."""
    stored: bytes = model.SerializeToString()
    return rewrite_bytes(stored) or stored


def rewrite_bytes(stored: bytes) -> bytes | None:
    """None if there is nothing to rewrite."""
    if b"DequantizeLinear" not in stored:
        return None
    model = read_model(stored)
    if model.opset_imports.get("", 0) < LEAST_OPSET:
        return None
    graph = model.graph
    for step in (_unsign_quantize, _unsign_dequantize, _fuse_convolution, _fuse_matrix_product):
        for node in list(graph):
            step(node)
    model.opset_imports[CONTRIB] = 1
    passes.RemoveUnusedNodesPass()(model)
    for layer in weight_layers(graph):
        _fold_weight(layer)
    passes.RemoveUnusedNodesPass()(model)
    passes.NameFixPass()(model)
    return serialize(model)


@dataclass(frozen=True)
class _Activation:
    codes: ir.Value
    scale: np.float32
    zero: int = ZERO

    @property
    def operands(self) -> list[Any]:
        return [self.codes, self.scale, np.uint8(self.zero)]


def _insert(anchor: ir.Node, op_type: str, *operands: Any, domain: str = "", **attributes: Any) -> ir.Value:
    """Adds a node before `anchor`. Operands that are NumPy values become constants."""
    graph, name = anchor.graph, f"{name_of(anchor)}/{op_type}"
    assert isinstance(graph, ir.Graph)
    inputs = [
        add_constant(graph, f"{name}/{index}", np.asarray(value))
        if isinstance(value, np.ndarray | np.generic)
        else value
        for index, value in enumerate(operands)
    ]
    node = ir.node(op_type, inputs, attributes, domain=domain, name=name)
    graph.insert_before(anchor, node)
    return node.outputs[0]


def _replace(old: ir.Value, new: ir.Value) -> None:
    new.name, old.name = old.name, f"{old.name}/replaced"
    new.type, new.shape = old.type, old.shape
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def _scale(node: ir.Node | None, op_type: str, zero: np.integer[Any]) -> np.float32 | None:
    """The scale of an activation's Q or DQ that has just one, and this zero point."""
    if node is None or not is_op(node, op_type) or constant(operand(node, 0)) is not None:
        return None
    scale, zero_point = constant(operand(node, 1)), constant(optional_operand(node, 2))
    if scale is None or zero_point is None or scale.size != 1 or scale.dtype != np.float32:
        return None
    fits = zero_point.dtype == zero.dtype and (zero_point == zero).all() and 0 < scale.item() < np.inf
    return np.float32(scale.item()) if fits else None


def _dequantized(value: ir.Value) -> _Activation | None:
    node = value.producer()
    scale = _scale(node, "DequantizeLinear", np.uint8(ZERO))
    return None if node is None or scale is None else _Activation(operand(node, 0), scale)


def _unsign_quantize(node: ir.Node) -> None:
    scale = _scale(node, "QuantizeLinear", np.int8(0))
    if scale is None:
        return
    source, bounds = _unclamped(operand(node, 0))
    codes = _insert(node, "QuantizeLinear", source, scale, np.uint8(ZERO))
    if bounds is not None:
        # Rounding keeps order, so clamping the codes is the same as clamping the values.
        low, high = (np.rint(bounds / scale) + ZERO).clip(0, 255).astype(np.uint8)
        codes = _insert(node, "Clip", codes, low, high)
    restored = _insert(node, "DequantizeLinear", codes, scale, np.uint8(ZERO))
    # The int8 Q lives on only if something other than a DQ needs its codes.
    node.replace_input_with(0, restored)
    for reader in node.outputs[0].consumers():
        if _scale(reader, "DequantizeLinear", np.int8(0)) == scale and reader.graph is node.graph:
            _replace(reader.outputs[0], _insert(reader, "DequantizeLinear", codes, scale, np.uint8(ZERO)))


def _unsign_dequantize(node: ir.Node) -> None:
    """For int8 codes that no Q made, such as the inputs of a piece of a graph."""
    scale = _scale(node, "DequantizeLinear", np.int8(0))
    if scale is None or not node.outputs[0].uses():
        return
    values = _insert(node, "DequantizeLinear", *node.inputs)
    codes = _insert(node, "QuantizeLinear", values, scale, np.uint8(ZERO))
    _replace(node.outputs[0], _insert(node, "DequantizeLinear", codes, scale, np.uint8(ZERO)))


def _unclamped(value: ir.Value) -> tuple[ir.Value, Array | None]:
    """Looks through a Relu or Clip that nothing else reads. Also returns its bounds."""
    node = value.producer()
    if node is None or not is_op(node, "Relu", "Clip") or sole_consumer(value) is None:
        return value, None
    bounds = np.array([0 if node.op_type == "Relu" else -np.inf, np.inf], np.float32)
    for side in (0, 1):
        if (limit := optional_operand(node, 1 + side)) is not None:
            if (number := constant(limit)) is None:
                return value, None
            bounds[side] = number.item()
    source = operand(node, 0)
    node.replace_input_with(0, None)  # It is dead from here on, and must not count as a reader.
    return source, bounds


def _value_range(codes: ir.Value, scale: np.float32) -> tuple[float, float]:
    """The least and the greatest value that these codes can stand for."""
    node, low, high = codes.producer(), 0, 255
    if node is not None and is_op(node, "Clip"):
        least, greatest = constant(optional_operand(node, 1)), constant(optional_operand(node, 2))
        if least is not None and greatest is not None:
            low, high = least.item(), greatest.item()
    elif node is not None and is_op(node, "QuantizeLinear"):
        pool = operand(node, 0).producer()
        pooled = _dequantized(operand(pool, 0)) if pool and is_op(pool, "MaxPool") else None
        if pooled and pooled.scale == scale:
            return _value_range(pooled.codes, scale)
    return float(scale) * (low - ZERO), float(scale) * (high - ZERO)


def _weight_scales(layer: Layer) -> Array | None:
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


@dataclass(frozen=True)
class _IntegerLayer:
    layer: Layer
    source: _Activation
    scales: Array
    bias: Array


def _integer_layer(node: ir.Node | None) -> _IntegerLayer | None:
    layer = as_layer(node) if node else None
    if layer is None:
        return None
    source, scales = _dequantized(operand(layer.node, 0)), _weight_scales(layer)
    stated_bias = optional_operand(layer.node, 2)
    bias = np.zeros(layer.out_channels, np.float32) if stated_bias is None else constant(stated_bias)
    if source is None or scales is None or bias is None or bias.shape != scales.shape:
        return None
    return _IntegerLayer(layer, source, scales, bias)


def _fuse_convolution(quantize: ir.Node) -> None:
    scale = _scale(quantize, "QuantizeLinear", np.uint8(ZERO))
    if scale is None or sole_consumer(operand(quantize, 0)) is None:
        return
    result, producer = quantize.outputs[0], operand(quantize, 0).producer()
    if producer is None or not is_op(producer, "Add"):
        if codes := _convolve(quantize, operand(quantize, 0), scale, ZERO):
            _replace(result, codes)
        return

    reader = sole_consumer(result)
    low, high = _value_range(reader.outputs[0] if reader and is_op(reader, "Clip") else result, scale)
    for side in (0, 1):
        skip = _dequantized(operand(producer, side))
        if skip is None:
            continue
        # Past these limits the sum saturates whatever the skip holds, so no calibration is needed.
        skip_low, skip_high = _value_range(skip.codes, skip.scale)
        least, greatest = min(low - skip_high, 0), max(high - skip_low, float(scale))
        step = np.float32((greatest - least) / 255)
        zero = round(-least / float(step))
        if codes := _convolve(quantize, operand(producer, 1 - side), step, zero):
            terms = [*_Activation(codes, step, zero).operands, *skip.operands]
            _replace(result, _insert(quantize, "QLinearAdd", *terms, scale, np.uint8(ZERO), domain=CONTRIB))
            return


def _convolve(anchor: ir.Node, value: ir.Value, scale: np.float32, zero: int) -> ir.Value | None:
    """The codes of `value`, if it comes from an INT8 convolution and is not needed in float."""
    found = _integer_layer(value.producer())
    if found is None or found.layer.op_type != "Conv" or sole_consumer(value) is None:
        return None
    # A channel with no weights has an arbitrary scale, which could round its bias away or overflow it.
    is_live = found.layer.matrix.any(axis=1)
    scales = np.where(is_live, found.scales, scale / found.source.scale / 256).astype(np.float32)
    bias = np.rint(found.bias.astype(np.float64) / (found.source.scale * scales))
    if not (np.abs(bias) < BIAS_LIMIT).all():
        return None
    weight = [found.layer.weight, scales, np.zeros(len(scales), np.int8)]
    operands = [*found.source.operands, *weight, scale, np.uint8(zero), bias.astype(np.int32)]
    attributes: dict[str, Any] = dict(found.layer.node.attributes)
    return _insert(anchor, "QLinearConv", *operands, **attributes)


def _fuse_matrix_product(node: ir.Node) -> None:
    found = _integer_layer(node) if is_op(node, "Gemm", "MatMul") else None
    factors = attribute(node, "alpha", 1.0), attribute(node, "beta", 1.0)
    if found is None or attribute(node, "transA", 0) or factors != (1, 1):
        return
    codes, scale, zero = found.source.operands
    weight, weight_zeros = np.ascontiguousarray(found.layer.matrix.T), np.zeros(len(found.scales), np.int8)
    operands = [codes, weight, scale, found.scales, zero, weight_zeros, found.bias]
    _replace(node.outputs[0], _insert(node, "MatMulIntegerToFloat", *operands, domain=CONTRIB))


def _fold_weight(layer: Layer) -> None:
    scales = _weight_scales(layer)
    if scales is None or _has_foreign_codes(layer):
        return
    assert isinstance(layer.node.graph, ir.Graph)
    weight = layer.weight_from(layer.matrix * scales[:, None])
    set_operand(layer.node, 1, add_constant(layer.node.graph, f"{layer.name}/weight", weight))


def _has_foreign_codes(layer: Layer) -> bool:
    """Whether another quantiser wrote the layer, in a form that ONNX Runtime fuses unaided."""
    source, bias = operand(layer.node, 0), optional_operand(layer.node, 2)
    has_other_input = is_op(source.producer(), "DequantizeLinear") and _dequantized(source) is None
    return has_other_input or (bias is not None and is_op(bias.producer(), "DequantizeLinear"))

"""Layers between uint8 activations, as integer operators."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.graph.layers import Layer, as_layer
from edgekit.graph.nodes import attribute, constant, is_op, operand, optional_operand, sole_consumer
from edgekit.runtime.onnxruntime_rewrite.activations import Activation, Grid, dequantized, grid_of
from edgekit.runtime.onnxruntime_rewrite.edits import insert, replace
from edgekit.runtime.onnxruntime_rewrite.weights import exact_codes, weight_scales

CONTRIB = "com.microsoft"
BIAS_LIMIT = 2**30  # Leaves the other half of int32 to the products.


@dataclass(frozen=True)
class _IntegerLayer:
    layer: Layer
    source: Activation
    scales: Array
    bias: Array


def fuse_convolution(quantize: ir.Node) -> None:
    grid = grid_of(quantize, "QuantizeLinear")
    if grid is None or sole_consumer(operand(quantize, 0)) is None:
        return
    result, producer = quantize.outputs[0], operand(quantize, 0).producer()
    if producer is None or not is_op(producer, "Add"):
        if convolved := _convolve(quantize, operand(quantize, 0), grid):
            replace(result, convolved.codes)
        return

    reader = sole_consumer(result)
    low, high = Activation(reader.outputs[0] if reader and is_op(reader, "Clip") else result, grid).range
    for side in (0, 1):
        skip = dequantized(operand(producer, side))
        if skip is None:
            continue
        # Past these limits the sum saturates whatever the skip holds, so no calibration is needed.
        skip_low, skip_high = skip.range
        least, greatest = min(low - skip_high, 0), max(high - skip_low, float(grid.scale))
        step = np.float32((greatest - least) / 255)
        if convolved := _convolve(quantize, operand(producer, 1 - side), Grid(step, round(-least / step))):
            operands = [*convolved.operands, *skip.operands, *grid.operands]
            replace(result, insert(quantize, "QLinearAdd", *operands, domain=CONTRIB))
            return


def fuse_matrix_product(node: ir.Node) -> None:
    found = _integer_layer(node) if is_op(node, "Gemm", "MatMul") else None
    factors = attribute(node, "alpha", 1.0), attribute(node, "beta", 1.0)
    if found is None or attribute(node, "transA", 0) or factors != (1, 1):
        return
    codes, scale, zero = found.source.operands
    weight, weight_zeros = exact_codes(found.layer, np.ascontiguousarray(found.layer.matrix.T))
    operands = [codes, weight, scale, found.scales, zero, weight_zeros, found.bias]
    replace(node.outputs[0], insert(node, "MatMulIntegerToFloat", *operands, domain=CONTRIB))


def _convolve(anchor: ir.Node, value: ir.Value, grid: Grid) -> Activation | None:
    """`value` on the grid, if it comes from an INT8 convolution and is not needed in float."""
    found = _integer_layer(value.producer())
    if found is None or found.layer.op_type != "Conv" or sole_consumer(value) is None:
        return None
    # A channel with no weights has an arbitrary scale, which could round its bias away or overflow it.
    is_live, source_scale = found.layer.matrix.any(axis=1), found.source.grid.scale
    scales = np.where(is_live, found.scales, grid.scale / source_scale / 256).astype(np.float32)
    bias = np.rint(found.bias.astype(np.float64) / (source_scale * scales))
    if not (np.abs(bias) < BIAS_LIMIT).all():
        return None
    weight, weight_zeros = exact_codes(found.layer, found.layer.weight)
    operands = [*found.source.operands, weight, scales, weight_zeros, *grid.operands, bias.astype(np.int32)]
    attributes: dict[str, Any] = dict(found.layer.node.attributes)
    return Activation(insert(anchor, "QLinearConv", *operands, **attributes), grid)


def _integer_layer(node: ir.Node | None) -> _IntegerLayer | None:
    layer = as_layer(node) if node else None
    if layer is None:
        return None
    source, scales = dequantized(operand(layer.node, 0)), weight_scales(layer)
    stated_bias = optional_operand(layer.node, 2)
    bias = np.zeros(layer.out_channels, np.float32) if stated_bias is None else constant(stated_bias)
    if source is None or scales is None or bias is None or bias.shape != scales.shape:
        return None
    return _IntegerLayer(layer, source, scales, bias)

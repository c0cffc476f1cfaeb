"""The nodes that run otherwise than the graph spells them out: weight layers, and Q/DQ pairs."""

from functools import partial

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

from edgekit.graph.layers import Layer, weight_layers
from edgekit.graph.nodes import constant, is_op, name_of, operand, optional_operand
from edgekit.graph.slicing import nodes_between
from edgekit.runtime.cuda_backend.layers import SparseUse, Timings, WeightLayer, is_plain_product
from edgekit.torchgraph import GraphModule
from edgekit.torchgraph.module import Substitute

_HALF = torch.finfo(torch.float16)


def substitutes(model: ir.Model, device: torch.device, use: SparseUse) -> dict[ir.Node, Substitute]:
    found: dict[ir.Node, Substitute] = {}
    for node in model.graph:
        if is_op(node, "QuantizeLinear") and (grid := _grid(node)) and _only_rounds(model.graph, node):
            found[node] = partial(_rounded, grid)
            found |= dict.fromkeys(node.outputs[0].consumers(), torch.detach)

    layers = [layer for layer in weight_layers(model.graph) if _can_run(model.graph, layer)]
    values = GraphModule(model, [name_of(v) for layer in layers for v in layer.node.inputs[1:] if v])({})
    timings: Timings = {}
    for layer in layers:
        weight, *rest = (values[name_of(value)] for value in layer.node.inputs[1:] if value)
        bias = next(iter(rest), None)
        dtype = torch.float16 if _fits_half(layer, weight, bias) else weight.dtype
        bias = None if bias is None else bias.to(device, dtype)
        found[layer.node] = WeightLayer(layer, weight.to(device, dtype), bias, use, timings)
    return found


def _grid(node: ir.Node | None) -> tuple[float, int, int, int] | None:
    """The one scale, the zero point and the least and greatest code of a Q or DQ node."""
    if node is None or not is_op(node, "QuantizeLinear", "DequantizeLinear"):
        return None
    scale, zero = constant(operand(node, 1)), constant(optional_operand(node, 2))
    if scale is None or zero is None or scale.size != 1 or zero.dtype not in (np.int8, np.uint8):
        return None
    return scale.item(), zero.item(), int(np.iinfo(zero.dtype).min), int(np.iinfo(zero.dtype).max)


def _only_rounds(graph: ir.Graph, quantise: ir.Node) -> bool:
    """Whether it takes an activation, and its codes are read only to undo it."""
    codes = quantise.outputs[0]
    is_undone = (
        is_op(node, "DequantizeLinear") and _grid(node) == _grid(quantise) for node in codes.consumers()
    )
    return all(is_undone) and not codes.is_graph_output() and not _is_constant(graph, operand(quantise, 0))


def _rounded(grid: tuple[float, int, int, int], x: Tensor) -> Tensor:
    """One kernel in place of seven."""
    return torch.fake_quantize_per_tensor_affine(x, *grid)


def _is_constant(graph: ir.Graph, value: ir.Value) -> bool:
    read = [value, *(each for node in nodes_between(graph, (), [value]) for each in node.inputs if each)]
    return not any(each.is_graph_input() for each in read)


def _can_run(graph: ir.Graph, layer: Layer) -> bool:
    bias = optional_operand(layer.node, 2)
    has_plain_bias = bias is None or (_is_constant(graph, bias) and bias.shape == (layer.out_channels,))
    return has_plain_bias and is_plain_product(layer.node)


def _fits_half(layer: Layer, weight: Tensor, bias: Tensor | None) -> bool:
    """Whether it is an INT8 layer that loses no code in float16, and that no input can make overflow."""
    grid = _grid(operand(layer.node, 0).producer())
    if layer.precision != "int8" or grid is None:
        return False
    scale, zero, least, greatest = grid
    reach = scale * max(greatest - zero, zero - least)
    gains = weight.float().movedim(layer.output_axis, 0).flatten(1).abs().sum(1)
    bound = float((reach * gains + (0 if bias is None else bias.abs())).max())
    peak = float(weight.abs().max())
    return min(scale, peak / 127, bound / 127) >= _HALF.tiny / 16 and max(reach, peak, bound) < _HALF.max

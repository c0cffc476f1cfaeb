"""One spelling for each thing that exporters spell in several ways."""

from typing import Any

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.graph.layers import Layer, as_layer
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
from edgekit.graph.norms import join_layer_norm

_POOLED_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16)


def canonicalize(graph: ir.Graph) -> None:
    """Needs inferred shapes, and leaves dead nodes behind."""
    for rewrite in (
        join_layer_norm,
        _mean_to_pool,
        _reshape_to_flatten,
        _matmul_to_gemm,
        _fold_gemm_factors,
        _fold_affine,
    ):
        for node in graph:
            rewrite(graph, node)


def _replace(graph: ir.Graph, old: ir.Node, *new: ir.Node) -> None:
    new[-1].name = old.name
    ir.convenience.replace_nodes_and_values(graph, old, [old], new, old.outputs, new[-1].outputs)


def _mean_to_pool(graph: ir.Graph, node: ir.Node) -> None:
    if not is_op(node, "ReduceMean") or operand(node, 0).dtype not in _POOLED_TYPES:
        return
    source, axes = operand(node, 0), constant(optional_operand(node, 1))
    if axes is None or source.shape is None or len(source.shape) != 4 or sorted(axes % 4) != [2, 3]:
        return
    pool = ir.node("GlobalAveragePool", [source], name=f"{node.name}_pool")
    if attribute(node, "keepdims", 1):
        _replace(graph, node, pool)
    else:
        _replace(graph, node, pool, ir.node("Flatten", pool.outputs))


def _reshape_to_flatten(graph: ir.Graph, node: ir.Node) -> None:
    if not is_op(node, "Reshape", "Squeeze"):
        return
    before, after = operand(node, 0).shape, node.outputs[0].shape
    if before is None or after is None or len(before) < 2 or len(after) != 2:
        return
    # An output's axes are named by hand, and its first is called the batch whatever it counts.
    is_trusted = before.is_static(0) or not (before.is_unknown_dim(0) or node.outputs[0].is_graph_output())
    keeps_batch = before[0] == after[0] and is_trusted
    features = ir.Shape(before[1:])
    keeps_features = features.is_static() and np.prod(features.numpy()) == after[1]
    if keeps_batch or keeps_features:
        _replace(graph, node, ir.node("Flatten", [operand(node, 0)]))


def _matmul_to_gemm(graph: ir.Graph, node: ir.Node) -> None:
    """Gemm takes a bias. Higher ranks stay MatMul, which TensorRT runs faster than a reshaped Gemm."""
    if is_op(node, "MatMul") and _float_layer(node) and len(operand(node, 0).shape or ()) == 2:
        _replace(graph, node, ir.node("Gemm", node.inputs))


def _fold_gemm_factors(graph: ir.Graph, node: ir.Node) -> None:
    """Leaves a Gemm with one row of weights per output, and no alpha or beta."""
    layer = _float_layer(node) if is_op(node, "Gemm") else None
    if layer is None:
        return
    alpha, beta = attribute(node, "alpha", 1.0), attribute(node, "beta", 1.0)
    if alpha != 1 or layer.output_axis != 0:
        weight = np.ascontiguousarray(layer.matrix * alpha)
        set_operand(node, 1, add_constant(graph, f"{layer.name}.weight", weight))
        node.attributes.pop("alpha", None)
        node.attributes.add(ir.AttrInt64("transB", 1))
    bias = constant(optional_operand(node, 2))
    if beta != 1 and bias is not None:
        set_operand(node, 2, add_constant(graph, f"{layer.name}.bias", np.asarray(bias * beta)))
    # torch.mm gives a beta of 0 and no bias, which would cancel one that is added later.
    if beta != 1 and (bias is not None or optional_operand(node, 2) is None):
        del node.attributes["beta"]


def _fold_affine(graph: ir.Graph, node: ir.Node) -> None:
    """Takes the per-channel Add, Mul and batch norm nodes that follow a layer into its weight and bias."""
    while is_op(node, "Conv", "Gemm") and (layer := _float_layer(node)):
        follower = sole_consumer(node.outputs[0])
        bias = bias_of(layer)
        affine = None if follower is None else _as_affine(follower, layer)
        if follower is None or bias is None or affine is None:
            return
        gain, shift = affine
        weight = layer.weight_from((layer.matrix * gain[:, None]).astype(np.float32))
        set_operand(node, 1, add_constant(graph, f"{layer.name}.weight", weight))
        set_operand(
            node, 2, add_constant(graph, f"{layer.name}.bias", (bias * gain + shift).astype(np.float32))
        )
        folded, output = follower.outputs[0], node.outputs[0]
        folded.replace_all_uses_with(output, replace_graph_outputs=True)
        graph.remove(follower, safe=True)
        output.name, output.shape, output.type = name_of(folded), folded.shape, folded.type


def bias_of(layer: Layer) -> Array | None:
    """A value per output channel, zero if there is no bias; None if the node adds anything else."""
    value = optional_operand(layer.node, 2)
    if value is None:
        return np.zeros(layer.out_channels, np.float32)
    bias = constant(value)
    return bias if layer.op_type == "Conv" else _per_channel(bias, layer)


def _as_affine(node: ir.Node, layer: Layer) -> tuple[Array, Array] | None:
    """The gain and shift per channel that `node` applies to the layer's output."""
    others: list[Any] = [constant(value) for value in node.inputs if value is not layer.node.outputs[0]]
    if any(other is None for other in others):
        return None
    if is_op(node, "BatchNormalization") and not attribute(node, "training_mode", 0):
        scale, shift, mean, variance = others
        gain = scale / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
        return gain, shift - mean * gain
    values = _per_channel(others[0], layer) if is_op(node, "Add", "Mul") else None
    if values is None:
        return None
    return (values, np.zeros_like(values)) if node.op_type == "Mul" else (np.ones_like(values), values)


def _per_channel(array: Array | None, layer: Layer) -> Array | None:
    """The values by channel, if that is the only axis of the layer's output along which `array` varies."""
    rank = layer.weight.ndim
    if array is None or array.ndim > rank:
        return None
    shape = (1,) * (rank - array.ndim) + array.shape
    if array.size != shape[1] or array.size not in (1, layer.out_channels):
        return None
    return np.broadcast_to(array.ravel(), layer.out_channels)


def _float_layer(node: ir.Node) -> Layer | None:
    layer = as_layer(node)
    plain = layer is not None and operand(node, 1).is_initializer() and layer.weight.dtype == np.float32
    return layer if plain else None

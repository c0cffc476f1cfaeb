"""For each ONNX operator that has a kernel, the rule that lowers it."""

import contextlib
import math
from collections.abc import Callable, Iterator

import numpy as np
import onnx
import onnx_ir as ir

from edgekit.graph.nodes import is_op, operand
from edgekit.kernels.isa import InstructionSet
from edgekit.runtime.cpu.leftovers import all_inputs
from edgekit.runtime.cpu.lowering import Lowering, quantised_scale, require_float32
from edgekit.runtime.cpu.operations import UnsupportedError
from edgekit.runtime.cpu.rules import (
    channels,
    elementwise,
    frames,
    heads,
    layers,
    moves,
    norms,
    pools,
    resampling,
    traces,
    views,
)
from edgekit.runtime.cpu.tensor import MOST_ELEMENTS, Tensor
from edgekit.runtime.cpu.tuning import Chooser

Rule = Callable[[Lowering, ir.Node], Tensor | list[Tensor]]

_RULES: dict[str, Rule] = {
    **dict.fromkeys(elementwise.FUNCTIONS, elementwise.lower),
    "QuantizeLinear": elementwise.quantise,
    "DequantizeLinear": elementwise.dequantise,
    "Conv": layers.convolution,
    "Gemm": layers.matrix_product,
    "MatMul": layers.matrix_product,
    "ConvTranspose": layers.transposed_convolution,
    "MaxPool": pools.max_pool,
    "AveragePool": pools.average_pool,
    "GlobalAveragePool": pools.global_average_pool,
    "ReduceMean": pools.mean,
    "Concat": channels.concatenate,
    "Split": channels.split,
    "Slice": channels.slice_channels,
    "Resize": resampling.resize,
    "Pad": channels.pad,
    "DepthToSpace": resampling.depth_to_space,
    "SpaceToDepth": frames.read_frame,
    "Cast": frames.write_frame,
    "LayerNormalization": norms.layer_norm,
    "InstanceNormalization": norms.instance_norm,
    "Softmax": norms.softmax,
    **dict.fromkeys(traces.RESHAPES, views.reshape),
    "Transpose": views.transpose,
    "Gather": moves.pick,
}
_WORTH_AN_IMPORT = ("Conv", "ConvTranspose", "Gemm", "MatMul", "LayerNormalization")
_LOOK_FURTHER_BACK = ("SpaceToDepth", "Cast")
_MOST_FUSED_NODES = 24
_LEAST_OPSET = 7
"""Before it, operators broadcast by other rules."""


def lower_graph(graph: ir.Graph, isa: InstructionSet, choose: Chooser) -> tuple[Lowering, dict[ir.Node, str]]:
    """Returns the lowering, and for each node that it leaves out the reason."""
    lowering, left_out = Lowering(isa, choose), {}
    for node in graph:
        try:
            results = _checked_results(lowering, node)
        except UnsupportedError as reason:
            left_out[node] = str(reason)
            for value in all_inputs(node):
                lowering.export(value)
            lowering.work.append(node)
            continue
        for output, tensor in zip(node.outputs, results, strict=False):
            lowering.tensors[output] = tensor
            branches = len(output.consumers()) + output.is_graph_output() > 1
            is_costly = (producer := tensor.expression.producer) and not producer.only_moves
            is_shared = branches and is_costly and len(set(_final_readers(output))) > 1
            if is_shared or len(tensor.nodes) > _MOST_FUSED_NODES:
                lowering.settle(output)
            if output.is_graph_output():
                lowering.export(output)
    lowering.check_sizes()
    return lowering, left_out


def _checked_results(lowering: Lowering, node: ir.Node) -> list[Tensor]:
    """Rules size their buffers from both their own arithmetic and inferred shapes, so the two must agree."""
    with np.errstate(all="ignore"):
        results = _lower(lowering, node)
    tensors = results if isinstance(results, list) else [results]
    for output, tensor in zip(node.outputs, tensors, strict=False):
        if tensor.view.shape != lowering.shape(output):
            raise UnsupportedError("its shapes do not add up")
        require_float32(tensor.expression)
    return tensors


def _lower(lowering: Lowering, node: ir.Node) -> Tensor | list[Tensor]:
    """Some rules start at the last of several nodes. Those before it are dropped once nothing needs them."""
    for rule in (heads.attend, norms.group_norm) if is_op(node, "Reshape") else ():
        with contextlib.suppress(UnsupportedError):
            return rule(lowering, node)
    try:
        return _lower_alone(lowering, node)
    except UnsupportedError:
        if is_op(node, *traces.RESHAPES, *traces.PICKS):
            with contextlib.suppress(UnsupportedError):
                return [moves.rearrange(lowering, node, output) for output in node.outputs]
        raise


def _lower_alone(lowering: Lowering, node: ir.Node) -> Tensor | list[Tensor]:
    if node.domain != "" or node.op_type not in _RULES:
        raise UnsupportedError(f"there is no kernel for {node.op_type}")
    if node.op_type != "Split" and any(extra.uses() or extra.is_graph_output() for extra in node.outputs[1:]):
        raise UnsupportedError("its second output is used")
    is_near = any(value in lowering.tensors for value in node.inputs)
    # ONNX Runtime pools INT8 slowly, and a first layer has mostly imported the same codes.
    is_near |= is_op(node, "AveragePool") and quantised_scale(operand(node, 0)) is not None
    if not is_near and node.op_type not in (*_WORTH_AN_IMPORT, *_LOOK_FURTHER_BACK):
        raise UnsupportedError("its input is not on the kernels' side")
    _require_known_form(lowering, node)
    return _RULES[node.op_type](lowering, node)


def _require_known_form(lowering: Lowering, node: ir.Node) -> None:
    """Inference gives no shape to a node that it finds wrong, but it does not look at types."""
    assert node.graph is not None
    opset = node.graph.opset_imports.get("", 0)
    if not _LEAST_OPSET <= opset <= onnx.defs.onnx_opset_version() or not onnx.defs.has(node.op_type, opset):
        raise UnsupportedError(f"there is no kernel for {node.op_type} of opset {opset}")
    for formal, value in zip(onnx.defs.get_schema(node.op_type, opset).inputs, node.inputs, strict=False):
        if value is not None and f"tensor({value.dtype and value.dtype.name.lower()})" not in formal.types:
            raise UnsupportedError("one of its inputs has a wrong or unknown type")
    if math.prod(lowering.shape(node.outputs[0])) > MOST_ELEMENTS:
        raise UnsupportedError("its output is very large")


def _final_readers(value: ir.Value) -> Iterator[ir.Node | ir.Value]:
    """Whatever reads the value, looking through elementwise nodes. Each would compute it anew."""
    pending, seen = [value], {value}
    while pending:
        value = pending.pop()
        if value.is_graph_output():
            yield value
        for node in value.consumers():
            if node.op_type not in elementwise.FUNCTIONS or len(seen) > _MOST_FUSED_NODES:
                yield node
            elif node.outputs[0] not in seen:
                seen.add(node.outputs[0])
                pending.append(node.outputs[0])

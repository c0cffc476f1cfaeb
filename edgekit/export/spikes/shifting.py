"""Fitting the codes of eight steps, 0 to 255, into INT8, whose zero point must be 0.

128 is taken off before the codes, and given back after them. Biases take both where they can. A convolution
must then pad with -128, between two quantisers: with the Pad straight before it, TensorRT leaves INT8.
"""

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array
from edgekit.export.placement import only_moves, quantising_pair
from edgekit.export.spikes.edits import follow_with, precede_with
from edgekit.graph.canonical import bias_of
from edgekit.graph.layers import Layer, as_layer
from edgekit.graph.nodes import (
    add_constant,
    attribute,
    constant,
    derived_node,
    is_op,
    operand,
    set_operand,
    sole_consumer,
)
from edgekit.graph.windows import Window
from edgekit.runtime.onnxruntime_rewrite.weights import weight_scales

SHIFT = 128
_NOTHING = np.zeros(())


def shift_to_int8(model: ir.Model) -> ir.Model:
    """Rewrites, in place, every uint8 Q/DQ pair. Each has a scale of 1."""
    graph = model.graph
    owed: dict[ir.Value, Array] = {}  # What has to be added to a value for it to be as it was.
    for node in list(graph):
        debts = [owed.get(value, _NOTHING) if value else _NOTHING for value in node.inputs]
        output = node.outputs[0]
        if is_op(node, "QuantizeLinear") and output.dtype == ir.DataType.UINT8:
            _add_to_operand(graph, node, 0, debts[0] - SHIFT)
            zero = add_constant(graph, f"{node.name}.zero_point", np.zeros((), np.int8))
            for user in (node, *output.consumers()):
                set_operand(user, 2, zero)
            output.dtype, owed[output] = ir.DataType.INT8, np.array(SHIFT, float)
        elif not any(debt.any() for debt in debts) or is_op(node, "Shape"):
            continue
        elif (layer := as_layer(node)) and _can_read_shifted(layer):
            _pad_explicitly(graph, layer, float(debts[0]))
            scales = weight_scales(layer)
            sums = layer.matrix.sum(axis=1, dtype=np.float64) * (1 if scales is None else scales)
            _add_to_bias(graph, layer, sums * debts[0])
        elif not output.is_graph_output() and (passed := _passed_on(node, debts)) is not None:
            owed[output] = passed
        else:
            for index, debt in enumerate(debts):
                _add_to_operand(graph, node, index, debt)
    return model


def _can_read_shifted(layer: Layer) -> bool:
    """Whether it reads the codes themselves, and its padding is the same for inputs of every size."""
    node = layer.node
    if not is_op(operand(node, 0).producer(), "DequantizeLinear") or bias_of(layer) is None:
        return False
    is_automatic = attribute(node, "auto_pad", "NOTSET").startswith("SAME")
    return not (is_automatic and None in _map_sizes(layer) and max(attribute(node, "strides", [1])) > 1)


def _map_sizes(layer: Layer) -> list[int | None]:
    stated = (operand(layer.node, 0).shape or ())[2:] or [None] * (layer.weight.ndim - 2)
    return [size if isinstance(size, int) else None for size in stated]


def _passed_on(node: ir.Node, debts: list[Array]) -> Array | None:
    if is_op(node, "Add"):
        return np.asarray(debts[0] + debts[1])
    if is_op(node, "Mul") and (gain := constant(operand(node, 1))) is not None:
        return np.asarray(debts[0] * gain)
    is_uniform = not any(debt.ndim for debt in debts)
    if is_op(node, "Concat"):
        return debts[0] if is_uniform and all(debt == debts[0] for debt in debts) else None
    keeps_values = only_moves(node) or is_op(node, "DequantizeLinear", "GlobalAveragePool")
    return debts[0] if is_uniform and keeps_values else None


def _add_to_operand(graph: ir.Graph, node: ir.Node, index: int, amount: Array) -> None:
    if amount.any() and not _absorbed(graph, operand(node, index), amount):
        precede_with(graph, node, index, "Add", amount)


def _absorbed(graph: ir.Graph, value: ir.Value, amount: Array) -> bool:
    """Adds the amount to a bias that only this value's reader sees, if there is one."""
    node = value.producer()
    if node is None or sole_consumer(value) is None:
        return False
    if is_op(node, "Add"):
        return any(_absorbed(graph, addend, amount) for addend in filter(None, node.inputs))
    layer = as_layer(node) if is_op(node, "Conv", "Gemm") else None
    if layer is None or bias_of(layer) is None:
        return False
    fits = amount.shape in ((), (layer.out_channels, *[1] * (layer.weight.ndim - 2)))
    if fits:
        _add_to_bias(graph, layer, amount)
    return fits


def _add_to_bias(graph: ir.Graph, layer: Layer, amount: Array) -> None:
    if layer.op_type == "MatMul":
        follow_with(graph, layer.node.outputs[0], "Add", amount)
    else:
        bias = np.asarray(amount.ravel() + bias_of(layer), np.float32)
        set_operand(layer.node, 2, add_constant(graph, f"{layer.name}.shifted_bias", bias))


def _pad_explicitly(graph: ir.Graph, layer: Layer, debt: float) -> None:
    node, source, kernel = layer.node, operand(layer.node, 0), layer.weight.shape[2:]
    pads = Window.of(node, kernel, tuple(size or 1 for size in _map_sizes(layer))).pads
    if not np.any(pads):
        return
    amounts = add_constant(graph, f"{layer.name}.pads", np.array([(0, 0), (0, 0), *pads], np.int64).T.ravel())
    silence = add_constant(graph, f"{layer.name}.silence", np.array(-debt, np.float32))
    pad = derived_node("Pad", [source, amounts, silence], f"{layer.name}.padded")
    pad.outputs[0].shape = None
    nodes = [pad, *quantising_pair(graph, pad.outputs[0], f"{layer.name}.padded", 1)]
    graph.insert_before(node, nodes)
    node.replace_input_with(0, nodes[-1].outputs[0])
    for name in ("pads", "auto_pad"):
        node.attributes.pop(name, None)

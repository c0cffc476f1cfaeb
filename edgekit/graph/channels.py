"""Sets of tensors whose channels are tied together, so that they can only be rescaled as one."""

from dataclasses import dataclass, field

import onnx_ir as ir

from edgekit.graph.layers import Layer
from edgekit.graph.nodes import is_op, operand

# f(g * x) == g * f(x) for any positive gain g for each channel.
_POINTWISE = ("Relu", "LeakyRelu", "Identity")
_SPATIAL = ("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")


@dataclass(eq=False)
class TiedChannels:
    """Tensors with channels on axis 1. Only `writers` feed them, and only `readers` take from them."""

    values: list[ir.Value] = field(default_factory=list)
    writers: list[Layer] = field(default_factory=list)
    readers: list[Layer] = field(default_factory=list)


def scalable_channels(layers: list[Layer]) -> list[TiedChannels]:
    """The sets in which a gain on a channel's writers and its inverse on the readers change nothing."""
    by_node = {layer.node: layer for layer in layers if _has_channels_on_axis_1(layer)}
    found, seen = [], set()
    for layer in by_node.values():
        if layer.node.outputs[0] not in seen:
            tied, is_closed = _spread(layer.node.outputs[0], by_node)
            seen.update(tied.values)
            if is_closed and tied.readers:
                found.append(tied)
    return found


def _has_channels_on_axis_1(layer: Layer) -> bool:
    transposes = "transA" in layer.node.attributes and layer.node.attributes["transA"].value
    return layer.op_type != "MatMul" and not transposes


def _spread(start: ir.Value, layers: dict[ir.Node, Layer]) -> tuple[TiedChannels, bool]:
    """Everything tied to `start`, and whether nothing else touches it."""
    tied, is_closed = TiedChannels([start]), True
    for value in tied.values:
        producer = value.producer()
        is_closed &= producer is not None and not value.is_graph_output()
        for node in [*([producer] if producer else []), *value.consumers()]:
            if node in layers and (node is producer or operand(node, 0) is value):
                (tied.writers if node is producer else tied.readers).append(layers[node])
            elif node.graph is start.graph and _passes_gains(node):
                ends = (end for end in (*node.inputs, *node.outputs) if end is not None)
                tied.values += [end for end in dict.fromkeys(ends) if end not in tied.values]
            else:
                is_closed &= is_op(node, "Shape") and node is not producer
    return tied, is_closed


def _passes_gains(node: ir.Node) -> bool:
    if len(node.outputs) != 1 or not is_op(node, "Add", "Flatten", *_POINTWISE, *_SPATIAL):
        return False
    shapes = [None if end is None else end.shape for end in (*node.inputs, *node.outputs)]
    channels = {None if shape is None or len(shape) < 2 else shape[1] for shape in shapes}
    if len(channels) != 1 or not isinstance(channels.pop(), int):
        return False
    if is_op(node, "Flatten"):
        return all(size == 1 for size in (shapes[0] or ())[2:])
    return len({len(shape or ()) for shape in shapes}) == 1

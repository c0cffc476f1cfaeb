"""Sets of tensors whose channels are tied together, so that they can only be rescaled as one."""

from dataclasses import dataclass, field

import onnx_ir as ir

from edgekit.graph.layers import Layer
from edgekit.graph.nodes import attribute, constant, is_op, operand, optional_operand

# f(g * x) == g * f(x) for any positive gain g for each channel.
_POINTWISE = ("Relu", "LeakyRelu", "Identity")
_SPATIAL = ("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
# No gain passes these. Backends run them in float, so a Mul after one costs little.
_CURVED = ("Mul", "Gelu", "HardSwish", "Mish", "Elu", "Selu", "Softplus")


@dataclass(eq=False)
class TiedChannels:
    """Tensors that only `writers` and `entries` feed, and that only `readers` take from."""

    values: list[ir.Value]
    axis: int = 1
    writers: list[Layer] = field(default_factory=list)
    entries: list[ir.Value] = field(default_factory=list)
    """Values that no layer's weight can scale."""
    readers: list[Layer] = field(default_factory=list)
    members: set[ir.Node] = field(default_factory=set)
    """The nodes that must see the scaled values."""


def scalable_channels(layers: list[Layer]) -> list[TiedChannels]:
    """The sets in which a gain on a channel where it enters, and its inverse on the readers, cancel.

    Through ReLU6 that holds only while the scaled channel stays under the ceiling.
    """
    return _feature_map_sets(layers) + _token_sets(layers)


def _feature_map_sets(layers: list[Layer]) -> list[TiedChannels]:
    by_node = {
        layer.node: layer
        for layer in layers
        if layer.op_type != "MatMul" and not attribute(layer.node, "transA", 0)
    }
    found, seen = [], set()
    for node in by_node:
        if operand(node, 0) not in seen:
            tied, is_closed = _spread(operand(node, 0), by_node)
            seen.update(tied.values)
            if is_closed:
                found.append(tied)
    return found


def _token_sets(layers: list[Layer]) -> list[TiedChannels]:
    """A MatMul's input is scaled on its way in, and the residual stream keeps the value as it was."""
    sets: dict[ir.Value, TiedChannels] = {}
    for layer in layers:
        if layer.op_type == "MatMul":
            source = operand(layer.node, 0)
            tied = sets.setdefault(source, TiedChannels([source], axis=-1, entries=[source]))
            tied.readers.append(layer)
            tied.members.add(layer.node)
    return list(sets.values())


def _spread(start: ir.Value, layers: dict[ir.Node, Layer]) -> tuple[TiedChannels, bool]:
    """Everything tied to `start`, and whether nothing else touches it."""
    tied, is_closed = TiedChannels([start]), True

    def joins(node: ir.Node, value: ir.Value) -> bool:
        ends = _tied_ends(node) if node.graph is start.graph else []
        if value in ends:
            tied.values += [end for end in dict.fromkeys(ends) if end not in tied.values]
            tied.members.add(node)
        return value in ends

    for value in tied.values:
        producer = value.producer()
        is_closed &= producer is not None and not value.is_graph_output()
        if producer in layers:
            tied.writers.append(layers[producer])
        elif producer is not None and not joins(producer, value):
            tied.entries.append(value)
            is_closed &= is_op(producer, *_CURVED)
        for node in value.consumers():
            if node in layers and operand(node, 0) is value:
                tied.readers.append(layers[node])
                tied.members.add(node)
            elif not joins(node, value):
                is_closed &= is_op(node, "Shape")
    return tied, is_closed


def _tied_ends(node: ir.Node) -> list[ir.Value]:
    """The inputs and the output between which the node passes gains, if it does."""
    if len(node.outputs) != 1:
        return []
    if is_op(node, "Add", "Flatten", *_POINTWISE, *_SPATIAL) or is_capped_relu(node):
        sources = [value for value in node.inputs[: 1 + is_op(node, "Add")] if value is not None]
    elif is_op(node, "Mul"):
        # Squeeze-excite: a map times one factor for each of its channels.
        sources = [value for value in node.inputs if value is not None and not _is_one_pixel(value)]
        if len(sources) != 1:
            return []
    else:
        return []
    ends = [*sources, node.outputs[0]]
    channels = {None if end.shape is None or len(end.shape) < 2 else end.shape[1] for end in ends}
    if len(channels) != 1 or not isinstance(channels.pop(), int):
        return []
    if is_op(node, "Flatten"):
        return ends if _is_one_pixel(sources[0]) else []
    return ends if len({len(end.shape or ()) for end in ends}) == 1 else []


def _is_one_pixel(value: ir.Value) -> bool:
    return value.shape is not None and all(size == 1 for size in value.shape[2:])


def is_capped_relu(node: ir.Node) -> bool:
    floor = constant(optional_operand(node, 1)) if is_op(node, "Clip") else None
    return floor is not None and not floor.any()

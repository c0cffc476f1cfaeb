"""Which operators a spiking network can hold."""

from collections import Counter
from collections.abc import Collection, Iterable

import onnx_ir as ir

from edgekit.errors import ModelError
from edgekit.export.units import why_fixed
from edgekit.graph.channels import is_capped_relu
from edgekit.graph.layers import as_layer
from edgekit.graph.nodes import attribute, constant, is_op, operand

# Whatever these do to the sum of a train, they could have done to each of its spikes.
_LINEAR = (
    *("Add", "Sub", "Sum", "Neg", "BatchNormalization", "Identity", "Concat", "Split", "Slice", "Pad"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "DepthToSpace"),
    *("SpaceToDepth", "Resize", "AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceSum"),
)
# These pick among potentials, before the neuron fires.
_MAXIMA = ("MaxPool", "GlobalMaxPool", "ReduceMax")
_WEIGHTED = (
    *("Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "LSTM", "GRU", "RNN"),
    *("QLinearConv", "QLinearMatMul", "ConvInteger", "MatMulInteger"),
)
_NAMED_KINDS = 6


def is_rectifier(node: ir.Node) -> bool:
    return is_op(node, "Relu") or is_capped_relu(node)


def takes_spikes(node: ir.Node) -> bool:
    """Whether it is a layer whose weights can be synapses."""
    if is_op(node, "ConvTranspose"):
        arrays = [constant(value) for value in node.inputs[1:] if value is not None]
        return all(array is not None and array.dtype.name == "float32" for array in arrays)
    layer = as_layer(node)
    return layer is not None and why_fixed(layer) is None and not attribute(node, "transA", 0)


class Anatomy:
    """Where a graph's nodes lie among its layers."""

    def __init__(self, graph: ir.Graph) -> None:
        if nested := next((node for node in graph if is_op(node, "If", "Loop", "Scan")), None):
            raise ModelError(f"a model with control flow cannot spike ({_named([nested])}); drop --spiking")
        self._varying = _downstream(graph, graph.inputs)
        self._nodes = [node for node in graph if node.outputs[0] in self._varying]
        weighted = [node for node in self._nodes if is_op(node, *_WEIGHTED)]
        self.hidden = _downstream(graph, [value for node in weighted for value in node.outputs])
        """The values that come after a layer."""
        self.next_layers: dict[ir.Value, set[ir.Node]] = {}
        """For each value, the first layer on each way from it to the outputs."""
        for node in reversed(self._nodes):
            later = (self.next_layers.get(value, ()) for value in node.outputs)
            found = {node} if is_op(node, *_WEIGHTED) else set[ir.Node]().union(*later)
            for value in filter(None, node.inputs):
                self.next_layers.setdefault(value, set()).update(found)

    def is_between_layers(self, node: ir.Node) -> bool:
        return any(value in self.hidden and self.next_layers.get(value) for value in node.outputs)

    def remarks(self, allows_hybrid: bool) -> list[str]:
        """Sentences about the operators that cannot spike. Raises for those that only a hybrid can have."""
        foreign = [node for node in self._nodes if not self._can_spike(node)]
        inside = [node for node in foreign if self.is_between_layers(node) or is_op(node, *_WEIGHTED)]
        if inside and not allows_hybrid:
            raise ModelError(
                f"this model has operators that cannot spike: {_named(inside)}; use ReLU or ReLU6 in their "
                "place, or add --hybrid to compute them on real values between the spiking layers"
            )
        outside = [node for node in foreign if node not in inside]
        places = {"between the spiking layers": inside, "before the first layer or after the last": outside}
        return [f"Computed on real values {at}: {_named(nodes)}." for at, nodes in places.items() if nodes]

    def _can_spike(self, node: ir.Node) -> bool:
        varying = [index for index, value in enumerate(node.inputs) if value in self._varying]
        if is_op(node, "Mul"):
            return len(varying) == 1
        if is_op(node, "Div", "Gather"):
            return varying == [0]
        if is_op(node, "Cast"):
            return bool(operand(node, 0).dtype == node.outputs[0].dtype) or node.outputs[0] not in self.hidden
        return is_op(node, *_LINEAR, *_MAXIMA) or is_rectifier(node) or takes_spikes(node)


def _downstream(graph: ir.Graph, starts: Iterable[ir.Value]) -> set[ir.Value]:
    """The values whose contents, and not only their shapes, follow from these."""
    reached = set(starts)
    for node in graph:
        if not is_op(node, "Shape", "Size") and reached.intersection(node.inputs):
            reached.update(node.outputs)
    return reached


def _named(nodes: Collection[ir.Node]) -> str:
    counts = Counter(node.op_type for node in nodes)
    firsts = {node.op_type: node.name for node in reversed(list(nodes))}
    kinds = [
        f"{kind} (node '{firsts[kind]}'{f' and {count - 1} more' if count > 1 else ''})"
        for kind, count in counts.most_common(_NAMED_KINDS)
    ]
    return ", ".join(kinds) + (" and others" if len(counts) > _NAMED_KINDS else "")

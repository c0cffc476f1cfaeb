"""What kind of model it is, where that decides a default."""

from collections.abc import Collection

from edgekit.data.steps import picture_axes
from edgekit.export.sources import Source
from edgekit.graph.layers import Layer, Precision
from edgekit.graph.nodes import is_op

_SMALL_POLICY_WEIGHTS = 2_000_000
_LEAST_CLASSES = 10
"""Fewer raw numbers from a picture could as well be a pose or a steering command."""


def default_precision(source: Source, layers: Collection[Layer], has_data: bool, sparse24: bool) -> Precision:
    if not has_data:
        return "fp16" if sparse24 else "fp32"
    return "int8" if sparse24 or not (_is_small_policy(layers) or _has_state(source)) else "fp32"


def _is_small_policy(layers: Collection[Layer]) -> bool:
    """It runs in microseconds as it is, and its errors feed back through the world."""
    is_perceptron = all(layer.op_type != "Conv" and layer.macs <= layer.weight.size for layer in layers)
    return is_perceptron and sum(layer.weight.size for layer in layers) < _SMALL_POLICY_WEIGHTS


def _has_state(source: Source) -> bool:
    if source.state or any(is_op(node, "LSTM", "GRU", "RNN") for node in source.model.graph.all_nodes()):
        return True
    fed_back = {(spec.dtype, spec.usual_shape) for spec in source.inputs[1:]}
    return any((spec.dtype, spec.usual_shape) in fed_back for spec in source.outputs[1:])


def class_count(source: Source, has_labels: bool) -> int | None:
    """None unless the first output is one score for each class."""
    output = source.outputs[0]
    sizes = [size for size in (output.shape or ())[1:] if size != 1]
    if len(sizes) != 1 or not isinstance(sizes[0], int) or not output.dtype.startswith("float"):
        return None
    takes_pictures = any(picture_axes(spec.usual_shape) for spec in source.inputs)
    # A detector's score for each anchor has much the same shape, but comes with boxes.
    stands_alone = len(source.outputs) == 1 and len(output.usual_shape) != 3
    is_picture_classifier = takes_pictures and stands_alone and sizes[0] >= _LEAST_CLASSES
    return sizes[0] if has_labels or ends_in_softmax(source) or is_picture_classifier else None


def ends_in_softmax(source: Source) -> bool:
    return is_op(source.model.graph.outputs[0].producer(), "Softmax", "LogSoftmax")

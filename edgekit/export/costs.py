"""What each target gains from each form of a layer. The tables are fixed, never timed."""

from typing import Literal, TypeAlias

from edgekit.export.solver import Form
from edgekit.graph.layers import Layer, Precision
from edgekit.graph.sparsity import Sparsity

Target: TypeAlias = Literal["any", "orin", "cpu"]

# Of one multiply-add, against dense INT8.
_PRECISION_COSTS: dict[Target, dict[Precision, float]] = {
    "any": {"int8": 1, "fp16": 4, "fp32": 8},
    "orin": {"int8": 1, "fp16": 2, "fp32": 4},
    "cpu": {"int8": 1, "fp16": 4.9, "fp32": 5},
}
_SPARSITY_FACTORS: dict[Target, dict[Sparsity, float]] = {
    "any": {"dense": 1, "2:4": 0.75, "paired": 0.75},
    "orin": {"dense": 1, "2:4": 0.75, "paired": 0.75},
    "cpu": {"dense": 1, "2:4": 0.7, "paired": 0.58},
}

# TensorRT's sparse kernels tend to win from about 256 channels, and sooner with a 3x3 window.
_ORIN_LEAST_CHANNELS = 256
_ORIN_LEAST_CHANNELS_WITH_WINDOW = 128


def cost(form: Form, target: Target) -> float:
    return _PRECISION_COSTS[target][form.precision] * _SPARSITY_FACTORS[target][form.sparsity]


def why_not_pruned(layer: Layer, target: Target) -> str | None:
    """Whatever the budget."""
    if layer.why_never_sparse or target != "orin":
        return layer.why_never_sparse
    has_window = layer.weight.size > layer.in_channels * layer.out_channels
    least = _ORIN_LEAST_CHANNELS_WITH_WINDOW if has_window else _ORIN_LEAST_CHANNELS
    if min(layer.in_channels, layer.out_channels) < least:
        return f"TensorRT is unlikely to gain on Orin with fewer than {least} channels"
    return None


def sparser_patterns(layer: Layer, target: Target) -> list[Sparsity]:
    """Those worth trying, from the least strict."""
    if layer.sparsity != "dense" or why_not_pruned(layer, target):
        return []
    return ["2:4", "paired"] if target == "cpu" and layer.out_channels % 2 == 0 else ["2:4"]

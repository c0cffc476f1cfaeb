"""Elementwise operators, reductions and quantisation."""

from collections.abc import Callable
from functools import reduce

import onnx_ir as ir
import torch
from torch import Tensor
from torch.nn import functional

from edgekit.graph.nodes import attribute
from edgekit.torchgraph.operator import Operator, plain, torch_type


def _divide(dividend: Tensor, divisor: Tensor) -> Tensor:
    return torch.div(dividend, divisor, rounding_mode=None if dividend.is_floating_point() else "trunc")


def _clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return x if low is None and high is None else x.clamp(low, high)


def _hard_sigmoid(node: ir.Node, x: Tensor) -> Tensor:
    return torch.clamp(x * attribute(node, "alpha", 0.2) + attribute(node, "beta", 0.5), 0, 1)


def _reduction(function: Callable[..., Tensor]) -> Operator:
    def run(node: ir.Node, x: Tensor, axes: Tensor | None = None) -> Tensor:
        chosen = [] if axes is None else axes.tolist()
        if not chosen and attribute(node, "noop_with_empty_axes", 0):
            return x
        return function(x, dim=chosen or list(range(x.ndim)), keepdim=bool(attribute(node, "keepdims", 1)))

    return run


def _running_sum(node: ir.Node, x: Tensor, axis: Tensor) -> Tensor:
    sums = x.cumsum(int(axis), dtype=x.dtype)
    if attribute(node, "reverse", 0):
        sums = x.sum(int(axis), keepdim=True, dtype=x.dtype) - sums + x
    return sums - x if attribute(node, "exclusive", 0) else sums


def _along_axis(node: ir.Node, x: Tensor, parameter: Tensor) -> Tensor:
    if parameter.numel() == 1:
        return parameter.reshape(())
    return parameter.reshape(-1, *[1] * (x.ndim - 1 - attribute(node, "axis", 1) % x.ndim))


def _quantise(node: ir.Node, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    """The codes stay in float."""
    limits = torch.iinfo(torch.uint8 if zero is None else zero.dtype)
    steps, shift = x / _along_axis(node, x, scale), 0 if zero is None else _along_axis(node, x, zero)
    codes = steps.clone()
    with torch.no_grad():  # Unseen by autograd, so that the gradient is that of no rounding at all.
        codes.round_().add_(shift).clamp_(limits.min, limits.max)
    return codes


def _dequantise(node: ir.Node, codes: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    codes = codes.to(scale.dtype)
    return (codes if zero is None else codes - _along_axis(node, codes, zero)) * _along_axis(
        node, codes, scale
    )


_SAME_IN_TORCH = (
    *("Add", "Sub", "Mul", "Neg", "Abs", "Sqrt", "Reciprocal", "Exp", "Log", "Erf", "Sin", "Cos", "Tanh"),
    *("Floor", "Ceil", "Round", "Sign", "Relu", "Sigmoid", "Where", "Less", "Greater", "IsNaN"),
)

OPERATORS: dict[str, Operator] = {
    **{name: plain(getattr(torch, name.lower())) for name in _SAME_IN_TORCH},
    "Div": plain(_divide),
    "Pow": plain(lambda base, exponent: torch.pow(base, exponent).to(base.dtype)),
    "Max": plain(lambda *operands: reduce(torch.maximum, operands)),
    "Min": plain(lambda *operands: reduce(torch.minimum, operands)),
    "Equal": plain(torch.eq),
    "LessOrEqual": plain(torch.le),
    "GreaterOrEqual": plain(torch.ge),
    "And": plain(torch.logical_and),
    "Or": plain(torch.logical_or),
    "Not": plain(torch.logical_not),
    "Cast": lambda node, x: x.to(torch_type(attribute(node, "to"))),
    "Clip": plain(_clip),
    "PRelu": plain(lambda x, slope: torch.where(x < 0, x * slope, x)),
    "LeakyRelu": lambda node, x: functional.leaky_relu(x, attribute(node, "alpha", 0.01)),
    "Elu": lambda node, x: functional.elu(x, attribute(node, "alpha", 1.0)),
    "Gelu": lambda node, x: functional.gelu(x, approximate=attribute(node, "approximate", "none")),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": plain(functional.hardswish),
    "Mish": plain(functional.mish),
    "Softplus": plain(functional.softplus),
    "Softmax": lambda node, x: x.softmax(attribute(node, "axis", -1)),
    "LogSoftmax": lambda node, x: x.log_softmax(attribute(node, "axis", -1)),
    "CumSum": _running_sum,
    "ReduceMean": _reduction(torch.mean),
    "ReduceSum": _reduction(torch.sum),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMin": _reduction(torch.amin),
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "QuantizeLinear": _quantise,
    "DequantizeLinear": _dequantise,
}

"""Elementwise operators, which become part of the epilogue of the kernel before them."""

import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from edgekit.graph.nodes import attribute, constant, operand, optional_operand
from edgekit.runtime.cpu.expression import Expression, apply
from edgekit.runtime.cpu.lowering import Lowering, require_float32, symmetric_scale
from edgekit.runtime.cpu.operations import UnsupportedError
from edgekit.runtime.cpu.tensor import Tensor, View

_number = Expression.constant


def _clip(node: ir.Node, x: Expression) -> Expression:
    def limit(index: int, name: str, default: float) -> float:
        value = optional_operand(node, index)
        given = constant(value)
        if value is not None and (given is None or given.size != 1 or np.isnan(given).any()):
            raise UnsupportedError("its limits are not constant numbers")
        return float(attribute(node, name, default) if given is None else given.item())

    return x.clamped(limit(1, "min", -math.inf), limit(2, "max", math.inf))


def _divide(node: ir.Node, x: Expression, divisor: Expression) -> Expression:
    if divisor.gains:
        return apply("div", x, divisor)
    if not divisor.offset.all():
        raise UnsupportedError("it divides by zero")
    return x.scaled(1 / divisor.offset)


def _sigmoid(x: Expression) -> Expression:
    return apply("sigmoid", x, bounds=(0, 1))


def _hard_sigmoid(x: Expression, slope: float, middle: float) -> Expression:
    return (x.scaled(slope) + _number(middle)).clamped(0, 1)


def _tanh(x: Expression) -> Expression:
    return _sigmoid(x.scaled(2)).scaled(2) + _number(-1)


def _erf(x: Expression) -> Expression:
    return apply("erf", x, bounds=(-1, 1))


def _gelu(node: ir.Node, x: Expression) -> Expression:
    if attribute(node, "approximate", "none") == "none":
        return x * (_erf(x.scaled(0.5**0.5)).scaled(0.5) + _number(0.5))
    return x * _sigmoid(x * ((x * x).scaled(0.044715) + _number(1)).scaled(2 * math.sqrt(2 / math.pi)))


def _elu(node: ir.Node, x: Expression) -> Expression:
    below = apply("exp", x.clamped(-math.inf, 0), bounds=(0, 1)) + _number(-1)
    return x.clamped(0, math.inf) + below.scaled(attribute(node, "alpha", 1.0))


def _softplus(node: ir.Node, x: Expression) -> Expression:
    small = apply("exp", apply("abs", x).scaled(-1), bounds=(0, 1))
    return x.clamped(0, math.inf) + apply("log1p", small, bounds=(0, 1))


def _mish(node: ir.Node, x: Expression) -> Expression:
    """tanh(softplus(x)) is n / (n + 2), where n is (1 + e**x)**2 - 1. It rounds to 1 long before x is 20."""
    power = apply("exp", x.clamped(-math.inf, 20))
    n = power * (power + _number(2))
    return x * apply("div", n, n + _number(2), bounds=(0, 1))


def _power(node: ir.Node, x: Expression, exponent: Expression) -> Expression:
    if exponent.gains or exponent.bounds not in ((2, 2), (3, 3)):
        raise UnsupportedError("it is neither a square nor a cube")
    return x * x if exponent.bounds == (2, 2) else x * x * x


def _batch_norm(node: ir.Node, x: Expression) -> Expression:
    gain, shift, mean, variance = (constant(value) for value in node.inputs[1:])
    if gain is None or shift is None or mean is None or variance is None or attribute(node, "training_mode"):
        raise UnsupportedError("its statistics are not constant")
    gain = gain / np.sqrt(variance.astype(np.float64) + attribute(node, "epsilon", 1e-5))
    return x.scaled(gain) + _number(shift - mean * gain)


def _leaky(x: Expression, slope: Expression) -> Expression:
    return x * slope + x.clamped(0, math.inf) * (_number(1) + slope.scaled(-1))


def _limit(node: ir.Node, *operands: Expression) -> Expression:
    """Min or Max. The constant goes first, so that NaN in the other comes through."""
    fixed, *rest = sorted(operands, key=lambda expression: bool(expression.gains))
    if fixed.gains or len(rest) != 1:
        raise UnsupportedError("it does not compare one tensor with a constant for each channel")
    low, high = map(min if node.op_type == "Min" else max, fixed.bounds, rest[0].bounds)
    return apply(node.op_type.lower(), fixed, *rest, bounds=(low, high))


def _round(node: ir.Node, x: Expression) -> Expression:
    low, high = np.rint(x.bounds).tolist()
    return apply("round", x, bounds=(low, high))


FUNCTIONS: dict[str, Callable[..., Expression]] = {
    "Add": lambda node, a, b: a + b,
    "Sub": lambda node, a, b: a + b.scaled(-1),
    "Mul": lambda node, a, b: a * b,
    "Div": _divide,
    "Relu": lambda node, x: x.clamped(0, math.inf),
    "Clip": _clip,
    "Min": _limit,
    "Max": _limit,
    "Round": _round,
    "LeakyRelu": lambda node, x: _leaky(x, _number(attribute(node, "alpha", 0.01))),
    "PRelu": lambda node, x, slope: _leaky(x, slope),
    "Neg": lambda node, x: x.scaled(-1),
    "Abs": lambda node, x: apply("abs", x, bounds=(0, math.inf)),
    "BatchNormalization": _batch_norm,
    "Tanh": lambda node, x: _tanh(x),
    "Erf": lambda node, x: _erf(x),
    "Gelu": _gelu,
    "Elu": _elu,
    "Softplus": _softplus,
    "Mish": _mish,
    "Pow": _power,
    "Sqrt": lambda node, x: apply("sqrt", x),
    "Reciprocal": lambda node, x: apply("div", _number(1), x),
    "Sigmoid": lambda node, x: _sigmoid(x),
    "HardSigmoid": lambda node, x: _hard_sigmoid(
        x, attribute(node, "alpha", 0.2), attribute(node, "beta", 0.5)
    ),
    "HardSwish": lambda node, x: x * _hard_sigmoid(x, 1 / 6, 0.5),
}


def lower(lowering: Lowering, node: ir.Node) -> Tensor:
    has_parameters = node.op_type in ("Clip", "BatchNormalization")
    values = [operand(node, index) for index in range(1 if has_parameters else len(node.inputs))]
    held = [lowering.tensors[value] for value in values if value in lowering.tensors]
    if not held or any(value.dtype != ir.DataType.FLOAT for value in values):
        raise UnsupportedError("its inputs are not float32 tensors on the kernels' side")
    widest = max(held, key=lambda tensor: math.prod(tensor.view.shape)).view
    view = View(lowering.shape(node.outputs[0]), widest.planar or node.op_type == "BatchNormalization")
    tensors: list[Tensor] = []
    for value in values:
        tensor = _operand(lowering, value, view)
        producers = {other.expression.producer for other in (*tensors, tensor)} - {None}
        if len(producers) > 1:
            tensor = lowering.settle(value)
        tensors.append(tensor)
    expression = FUNCTIONS[node.op_type](node, *(tensor.expression for tensor in tensors))
    nodes = dict.fromkeys(earlier for tensor in tensors for earlier in tensor.nodes)
    return Tensor(view, expression, (*nodes, node))


def _operand(lowering: Lowering, value: ir.Value, view: View) -> Tensor:
    """The value as an expression over the pixels and channels of `view`."""
    fixed = constant(value)
    if fixed is not None and (row := view.per_channel(fixed)) is not None:
        return Tensor(view, Expression.constant(row))
    own = View(lowering.shape(value), view.planar)
    if own.shape == view.shape:
        return lowering.tensor(value, view.planar)
    stretches = all(size in (1, full) for size, full in zip(own.shape, view.shape, strict=False))
    if not (stretches and len(own.shape) == len(view.shape) <= 4):
        raise UnsupportedError("kernels do not broadcast these shapes")
    # A broadcast finds its pixel by image, row and column, so the operand must be stored by those.
    if value in lowering.tensors:
        lowering.settle(value)
    tensor = lowering.tensor(value, view.planar)
    buffer, _ = tensor.as_buffer()
    if buffer is not None and buffer.grid == own.grid:
        return tensor
    return Tensor(own, Expression.of(lowering.store(tensor, to_codes=False)))


def _scale(node: ir.Node) -> float:
    scale = symmetric_scale(node)
    if scale is None:
        raise UnsupportedError("it is not symmetric INT8 with one scale")
    return scale


def quantise(lowering: Lowering, node: ir.Node) -> Tensor:
    scale, output = _scale(node), node.outputs[0]
    if output.is_graph_output() or any(symmetric_scale(reader) is None for reader in output.consumers()):
        raise UnsupportedError("its codes are used without being dequantised")
    tensor = lowering.tensors[operand(node, 0)]
    buffer, held_scale = tensor.as_buffer()
    if buffer is None or buffer.encoding.size != 1 or held_scale != scale:
        scaled = Tensor(tensor.view, tensor.expression.scaled(1 / scale), (*tensor.nodes, node))
        require_float32(scaled.expression)
        buffer = lowering.store(scaled, to_codes=True)
    return Tensor(tensor.view, Expression.of(buffer))


def dequantise(lowering: Lowering, node: ir.Node) -> Tensor:
    scale, tensor = _scale(node), lowering.tensors[operand(node, 0)]
    return Tensor(tensor.view, tensor.expression.scaled(scale))

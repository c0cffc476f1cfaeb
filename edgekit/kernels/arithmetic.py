"""The operations of a formula, on vectors of float32. Each gives NaN for NaN."""

import math
from collections.abc import Callable, Sequence

from edgekit.kernels.emit import F32, I32, Emitter, Value, filled

_EXP_RANGE = 64.0
"""Far enough from float32's limits that what is computed from the result is not subnormal, and so slow."""

# Abramowitz and Stegun, formula 7.1.28: within 3e-7.
_ERF_SERIES = (1.0, 0.0705230784, 0.0422820123, 0.0092705272, 0.0001520143, 0.0002765672, 0.0000430638)


def _polynomial(code: Emitter, x: Value, coefficients: Sequence[float]) -> Value:
    """Coefficients from the constant term up."""
    total = filled(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = code.elementwise("fma", total, x, filled(x, coefficient))
    return total


def greater(code: Emitter, a: Value, b: Value) -> Value:
    """`b` where either is NaN, which takes one instruction on x86."""
    return code.ir.select(code.ir.fcmp_ordered(">", a, b), a, b)


def lesser(code: Emitter, a: Value, b: Value) -> Value:
    return code.ir.select(code.ir.fcmp_ordered("<", a, b), a, b)


def exp(code: Emitter, x: Value, at_most_zero: bool = False) -> Value:
    """As 2**n times a series in the remainder. Saturates beyond `_EXP_RANGE`."""
    x = greater(code, filled(x, -_EXP_RANGE), x)
    x = x if at_most_zero else lesser(code, filled(x, _EXP_RANGE), x)
    # Adding 1.5 * 2**23 leaves the nearest integer in the low bits, here with the exponent's bias.
    rounder = filled(x, 1.5 * 2**23 + 127)
    shifted = code.elementwise("fma", x, filled(x, 1 / math.log(2)), rounder)
    remainder = code.elementwise("fma", code.ir.fsub(shifted, rounder), filled(x, -math.log(2)), x)
    series = _polynomial(code, remainder, [1 / math.factorial(power) for power in range(7)])
    exponent = code.cast(shifted, I32)
    return code.ir.fmul(series, code.cast(code.ir.shl(exponent, filled(exponent, 23)), F32))


def _sigmoid(code: Emitter, x: Value) -> Value:
    one = filled(x, 1.0)
    return code.ir.fdiv(one, code.ir.fadd(one, exp(code, code.ir.fneg(x))))


def _erf(code: Emitter, x: Value) -> Value:
    one, power = filled(x, 1.0), _polynomial(code, code.elementwise("fabs", x), _ERF_SERIES)
    for _ in range(4):
        power = code.ir.fmul(power, power)
    return code.elementwise("copysign", code.ir.fsub(one, code.ir.fdiv(one, power)), x)


OPERATIONS: dict[str, Callable[..., Value]] = {
    "fma": lambda code, a, b, c: code.elementwise("fma", a, b, c),
    "mul": lambda code, a, b: code.ir.fmul(a, b),
    "max": greater,
    "min": lesser,
    "exp": exp,
    "sigmoid": _sigmoid,
    "erf": _erf,
}

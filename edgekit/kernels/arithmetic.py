"""The operations of a formula, on vectors of float32."""

import math
from collections.abc import Callable, Sequence

from edgekit.kernels.emit import F32, I32, Emitter, Value, filled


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


def clamp(code: Emitter, x: Value, low: float, high: float) -> Value:
    return lesser(code, greater(code, x, filled(x, low)), filled(x, high))


def exp(code: Emitter, x: Value) -> Value:
    """As 2**n times a series in the remainder. Saturates instead of overflowing."""
    x = clamp(code, x, -87.0, 87.0)
    # Adding 1.5 * 2**23 leaves the nearest integer in the low bits of the mantissa.
    rounder = filled(x, 1.5 * 2**23)
    shifted = code.elementwise("fma", x, filled(x, 1 / math.log(2)), rounder)
    remainder = code.elementwise("fma", code.ir.fsub(shifted, rounder), filled(x, -math.log(2)), x)
    series = _polynomial(code, remainder, [1 / math.factorial(power) for power in range(7)])
    exponent = code.cast(shifted, I32)
    return code.cast(code.ir.add(code.cast(series, I32), code.ir.shl(exponent, filled(exponent, 23))), F32)


def _sigmoid(code: Emitter, x: Value) -> Value:
    one = filled(x, 1.0)
    return code.ir.fdiv(one, code.ir.fadd(one, exp(code, code.ir.fneg(x))))


OPERATIONS: dict[str, Callable[..., Value]] = {
    "fma": lambda code, a, b, c: code.elementwise("fma", a, b, c),
    "mul": lambda code, a, b: code.ir.fmul(a, b),
    "max": greater,
    "min": lesser,
    "sigmoid": _sigmoid,
}

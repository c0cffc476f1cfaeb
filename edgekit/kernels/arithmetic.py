"""The operations of a formula, on vectors of float32. Each gives NaN for NaN."""

import math
from collections.abc import Callable, Sequence

from edgekit.kernels.emit import F32, I32, Emitter, Value, filled

_EXP_RANGE = 64.0
"""Far enough from float32's limits that what is computed from the result is not subnormal, and so slow."""

_EXP2_SERIES = (1.0, 0.693146856, 0.240222380, 0.0555089295, 0.00967169794, 0.00132186725)
_ROUGH_EXP2_SERIES = (0.999928072, 0.693260987, 0.242611143, 0.0551716704)
"""Fits to 2**x from -0.5 to 0.5, within 2e-7 and 8e-5."""

_ROUNDER = 1.5 * 2**23 + 127
"""Adding it leaves the nearest integer in the low bits, with the exponent's bias."""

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


def exp(code: Emitter, x: Value) -> Value:
    """As 2**n times a series in the remainder. Saturates beyond `_EXP_RANGE`."""
    x = lesser(code, filled(x, _EXP_RANGE), greater(code, filled(x, -_EXP_RANGE), x))
    rounder = filled(x, _ROUNDER)
    shifted = code.elementwise("fma", x, filled(x, 1 / math.log(2)), rounder)
    remainder = code.elementwise("fma", x, filled(x, 1 / math.log(2)), code.ir.fsub(rounder, shifted))
    return _times_power(code, _polynomial(code, remainder, _EXP2_SERIES), shifted)


def falling_exp2(code: Emitter, x: Value, is_rough: bool) -> Value:
    """2**x, for x of at most zero."""
    x, rounder = greater(code, filled(x, -_EXP_RANGE), x), filled(x, _ROUNDER)
    shifted = code.ir.fadd(x, rounder)
    remainder = code.ir.fadd(x, code.ir.fsub(rounder, shifted))
    series = _polynomial(code, remainder, _ROUGH_EXP2_SERIES if is_rough else _EXP2_SERIES)
    return _times_power(code, series, shifted)


def _times_power(code: Emitter, series: Value, shifted: Value) -> Value:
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


def _log1p(code: Emitter, x: Value) -> Value:
    """For x from 0 to 1, as 2 atanh(x / (2 + x))."""
    ratio = code.ir.fdiv(x, code.ir.fadd(x, filled(x, 2.0)))
    series = _polynomial(code, code.ir.fmul(ratio, ratio), [2 / odd for odd in range(1, 15, 2)])
    return code.ir.fmul(ratio, series)


def _odd_ratio(
    middle: float, reach: float, above: Sequence[float], below: Sequence[float]
) -> Callable[[Emitter, Value], Value]:
    """`middle` + x * above(x * x) / below(x * x), and constant beyond `reach`."""

    def function(code: Emitter, x: Value) -> Value:
        x = lesser(code, filled(x, reach), greater(code, filled(x, -reach), x))
        square = code.ir.fmul(x, x)
        ratio = code.ir.fdiv(_polynomial(code, square, above), _polynomial(code, square, below))
        return code.elementwise("fma", x, ratio, filled(x, middle)) if middle else code.ir.fmul(x, ratio)

    return function


OPERATIONS: dict[str, Callable[..., Value]] = {
    "fma": lambda code, a, b, c: code.elementwise("fma", a, b, c),
    "mul": lambda code, a, b: code.ir.fmul(a, b),
    "div": lambda code, a, b: code.ir.fdiv(a, b),
    "abs": lambda code, a: code.elementwise("fabs", a),
    "round": lambda code, a: code.elementwise("roundeven", a),
    "max": greater,
    "min": lesser,
    "sqrt": lambda code, a: code.elementwise("sqrt", a),
    "exp": exp,
    "log1p": _log1p,
    "sigmoid": _sigmoid,
    "erf": _erf,
    # Minimax fits that reach their limits and are within 1e-5: ample for what is then rounded to INT8.
    "rough sigmoid": _odd_ratio(
        0.5, 12.0, (0.249991396, 0.00713076312, 2.29892449e-5), (1, 0.111829415, 0.0010840346, 8.38133469e-7)
    ),
    "rough erf": _odd_ratio(
        0.0,
        3.2,
        (1.12837833, 0.15394775, 0.0433517473, 0.000757725103),
        (1, 0.469800092, 0.0948696865, 0.00935678011),
    ),
}

"""The arithmetic that a kernel applies to each value before storing it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Term:
    """One float32 step of a formula.

    `sum` is what the kernel itself computed. `tensor`, `channel` and `scalar` read the operand or the
    row of constants that their argument numbers. Any other operation is in `arithmetic.OPERATIONS`, and
    its arguments number earlier terms.
    """

    operation: str
    arguments: tuple[int, ...] = ()


@dataclass(frozen=True)
class Formula:
    terms: tuple[Term, ...]
    """The last is the result. It is rounded if the output holds codes, and must then fit in 32 bits."""
    code_range: tuple[int, int] = (-128, 127)

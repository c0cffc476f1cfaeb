"""Elementwise arithmetic, kept symbolic until a kernel's epilogue computes it.

Scales, biases and residuals gather into one linear form, so each costs at most one multiply-add.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from edgekit.arrays import Array
from edgekit.kernels.arithmetic import OPERATIONS
from edgekit.kernels.formula import Formula, Term
from edgekit.kernels.layout import Encoding
from edgekit.runtime.cpu.operations import Buffer, Producer

Bounds: TypeAlias = tuple[float, float]
_UNBOUNDED = (-math.inf, math.inf)
_ROUNDABLE = 2.0**30
_MOST_GAIN_OF_ROUGH_FUNCTIONS = 4096


@dataclass(frozen=True, eq=False)
class Applied:
    """One of the kernels' operations on other expressions."""

    operation: str
    arguments: tuple[Expression, ...]
    bounds: Bounds = _UNBOUNDED


@dataclass(frozen=True, eq=False)
class Clamped:
    argument: Expression
    low: float
    high: float


Atom: TypeAlias = Producer | Buffer | Applied | Clamped


@dataclass(frozen=True, eq=False)
class Expression:
    """`offset` plus each atom times its gain. Gains and offset are float64, single or one per channel."""

    gains: dict[Atom, Array]
    offset: Array

    @staticmethod
    def of(atom: Atom) -> Expression:
        return Expression({atom: np.ones(1)}, np.zeros(1))

    @staticmethod
    def constant(values: Array | float) -> Expression:
        return Expression({}, np.asarray(values, np.float64).ravel())

    def __add__(self, other: Expression) -> Expression:
        gains = {
            atom: self.gains.get(atom, 0.0) + other.gains.get(atom, 0.0) for atom in self.gains | other.gains
        }
        return Expression(
            {atom: np.asarray(gain) for atom, gain in gains.items()}, self.offset + other.offset
        )

    def __mul__(self, other: Expression) -> Expression:
        if not other.gains:
            return self.scaled(other.offset)
        return other.scaled(self.offset) if not self.gains else apply("mul", self, other)

    def scaled(self, gain: Array | float) -> Expression:
        return Expression({atom: old * gain for atom, old in self.gains.items()}, self.offset * gain)

    def clamped(self, low: float, high: float) -> Expression:
        return Expression.of(Clamped(self, low, high))

    def as_scaled_atom(self) -> tuple[Atom, float] | None:
        """If this is nothing but one atom times one positive number."""
        if len(self.gains) != 1 or self.offset.any():
            return None
        ((atom, gain),) = self.gains.items()
        return (atom, float(gain[0])) if (gain == gain[0]).all() and gain[0] > 0 else None

    @cached_property
    def bounds(self) -> Bounds:
        low, high = self.offset, self.offset
        for atom, gain in self.gains.items():
            ends = [np.where(gain == 0, 0.0, end) * gain for end in bounds_of(atom)]
            low, high = low + np.minimum(*ends), high + np.maximum(*ends)
        return float(low.min()), float(high.max())

    @cached_property
    def atoms(self) -> dict[Atom, None]:
        """At every depth, in order."""
        found: dict[Atom, None] = {}
        for atom in self.gains:
            for argument in _arguments(atom):
                found |= argument.atoms
            found[atom] = None
        return found

    @property
    def producer(self) -> Producer | None:
        return next((atom for atom in self.atoms if isinstance(atom, Producer)), None)


def apply(operation: str, *arguments: Expression, bounds: Bounds = _UNBOUNDED) -> Expression:
    return Expression.of(Applied(operation, arguments, bounds))


def _arguments(atom: Atom) -> tuple[Expression, ...]:
    if isinstance(atom, Clamped):
        return (atom.argument,)
    return atom.arguments if isinstance(atom, Applied) else ()


def bounds_of(atom: Atom) -> Bounds:
    if isinstance(atom, Buffer):
        return {Encoding.FLOAT: _UNBOUNDED, Encoding.POSITIVE: (0, 127)}.get(atom.encoding, (-128, 127))
    if isinstance(atom, Clamped):
        low, high = (min(max(end, atom.low), atom.high) for end in atom.argument.bounds)
        return low, high
    return atom.bounds if isinstance(atom, Applied) else (atom.low, atom.high)


class Compiled:
    """An expression as a formula, with the buffers and the constants that it reads."""

    def __init__(self, expression: Expression, to_codes: bool) -> None:
        self.buffers: list[Buffer] = []
        self._rows: list[Array] = []
        self._terms: list[Term] = []
        self._places: dict[Atom | Expression, int] = {}
        code_range = (-128, 127)
        if to_codes:
            expression, code_range = _ready_to_round(expression)
        gains = (np.abs(gain).max() for gain in expression.gains.values())
        self._is_rough = to_codes and max(gains, default=0) <= _MOST_GAIN_OF_ROUGH_FUNCTIONS
        self._expression(expression)
        self.formula = Formula(tuple(self._terms), code_range)

    def constants(self, channels: int, padded_channels: int) -> Array:
        table = np.zeros((len(self._rows), padded_channels), np.float32)
        for target, row in zip(table, self._rows, strict=True):
            target[: channels if row.size > 1 else None] = row
        return table

    def _add(self, operation: str, *arguments: int) -> int:
        self._terms.append(Term(operation, arguments))
        return len(self._terms) - 1

    def _constant(self, values: Array | float) -> int:
        row = np.ravel(values)
        self._rows.append(row[:1] if (row == row[0]).all() else row)
        return self._add("scalar" if self._rows[-1].size == 1 else "channel", len(self._rows) - 1)

    def _expression(self, expression: Expression) -> int:
        if expression not in self._places:
            has_offset = expression.offset.any() or not expression.gains
            total = self._constant(expression.offset) if has_offset else None
            for atom, gain in expression.gains.items():
                term = self._atom(atom)
                if total is not None:
                    total = self._add("fma", term, self._constant(gain), total)
                else:
                    total = term if (gain == 1).all() else self._add("mul", term, self._constant(gain))
            assert total is not None
            self._places[expression] = total
        return self._places[expression]

    def _atom(self, atom: Atom) -> int:
        if atom not in self._places:
            self._places[atom] = self._new_atom(atom)
        return self._places[atom]

    def _new_atom(self, atom: Atom) -> int:
        if isinstance(atom, Producer):
            return self._add("sum")
        if isinstance(atom, Buffer):
            self.buffers.append(atom)
            return self._add("tensor", len(self.buffers) - 1)
        if isinstance(atom, Applied):
            rough = f"rough {atom.operation}"
            operation = rough if self._is_rough and rough in OPERATIONS else atom.operation
            return self._add(operation, *map(self._expression, atom.arguments))
        term = self._expression(atom.argument)
        for operation, limit in (("max", atom.low), ("min", atom.high)):
            if math.isfinite(limit):
                term = self._add(operation, self._constant(limit), term)
        return term


def _ready_to_round(expression: Expression) -> tuple[Expression, tuple[int, int]]:
    """Rounding keeps order, so a final clamp can wait until the values are bytes, where it is cheapest."""
    low, high = (round(min(max(end, -128), 127)) for end in expression.bounds)
    scaled = expression.as_scaled_atom()
    if scaled is not None and isinstance(scaled[0], Clamped):
        clamp = scaled[0]
        expression = clamp.argument.scaled(scaled[1])
    else:
        low, high = (0 if low >= 0 else -128), 127
    if max(map(abs, expression.bounds)) > _ROUNDABLE:
        expression = expression.clamped(-math.inf, 127)
    return expression, (low, high)

"""The names, types and shapes of a model's inputs and outputs."""

import math
from typing import Literal, TypeAlias

import numpy as np
from pydantic import NonNegativeInt, model_validator

from edgekit.arrays import Shape
from edgekit.bundle.record import Record

DType: TypeAlias = Literal[
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "float32",
    "float64",
]

UNNAMED_AXIS = "?"
MOST_AXES = 32
MOST_VALUES = 2**31


class Axis(Record):
    """An axis whose size may change from call to call."""

    name: str = UNNAMED_AXIS
    least: NonNegativeInt = 1
    usual: NonNegativeInt = 1
    greatest: NonNegativeInt | None = None
    """None when the model sets no limit."""

    @model_validator(mode="after")
    def _sizes_are_in_order(self) -> "Axis":
        if not self.allows(self.usual):
            raise ValueError(f"axis '{self.name}' needs least <= usual <= greatest")
        return self

    @property
    def is_named(self) -> bool:
        return self.name != UNNAMED_AXIS

    def allows(self, size: int) -> bool:
        return self.least <= size and (self.greatest is None or size <= self.greatest)

    def __str__(self) -> str:
        return self.name if self.greatest is None else f"{self.name}:{self.least}..{self.greatest}"


class TensorSpec(Record):
    name: str
    dtype: DType
    shape: tuple[NonNegativeInt | Axis, ...] | None
    """None when the graph does not even state the rank."""
    usual_value: int | None = None
    """For an input that is one integer. That is a setting, such as a sample rate, and cannot be made up."""

    @model_validator(mode="after")
    def _an_array_can_hold_it(self) -> "TensorSpec":
        if len(self.usual_shape) > MOST_AXES or math.prod(filter(None, self.usual_shape)) > MOST_VALUES:
            raise ValueError(f"{self} has over {MOST_AXES} axes or {MOST_VALUES} values")
        if self.usual_value is not None:
            limits = np.iinfo(self.dtype)  # It refuses other types with a ValueError.
            if not limits.min <= self.usual_value <= limits.max:
                raise ValueError(f"{self} cannot hold its usual value")
        return self

    @property
    def usual_shape(self) -> Shape:
        return tuple(size if isinstance(size, int) else size.usual for size in self.shape or ())

    @property
    def fixed_sizes(self) -> tuple[int | None, ...] | None:
        """The shape, with None for each dynamic axis."""
        if self.shape is None:
            return None
        return tuple(size if isinstance(size, int) else None for size in self.shape)

    @property
    def is_static(self) -> bool:
        return self.shape is not None and all(isinstance(size, int) for size in self.shape)

    def allows(self, shape: Shape) -> bool:
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(
            size == axis if isinstance(axis, int) else axis.allows(size)
            for size, axis in zip(shape, self.shape, strict=True)
        )

    @property
    def shape_text(self) -> str:
        return "[any shape]" if self.shape is None else f"[{', '.join(map(str, self.shape))}]"

    def __str__(self) -> str:
        return f"'{self.name}' {self.dtype} {self.shape_text}"

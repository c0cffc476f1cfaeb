"""A model compiled for one set of input shapes. It is plain data, so it can be cached."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from edgekit.arrays import Shape
from edgekit.kernels.image import Image
from edgekit.runtime.session import Placement

Pointer: TypeAlias = tuple[Literal["arena", "constants"], int] | tuple[Literal["outside"], str]
"""A byte offset into a block of memory, or the name of an array."""

Form: TypeAlias = tuple[Shape, str]
"""An array's shape and type."""


@dataclass(frozen=True)
class Step:
    function: str
    items: range
    pointers: tuple[Pointer, ...]
    layer: int
    """Its place among the stage's placements. A layer in a chain has many steps."""


@dataclass(frozen=True)
class KernelStage:
    steps: tuple[Step, ...]
    placements: tuple[Placement, ...]
    inputs: dict[str, Form]
    outputs: dict[str, Form]
    work: int
    """Roughly, in INT8 multiply-adds."""


@dataclass(frozen=True)
class LeftoverStage:
    model: bytes
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    placement: Placement
    work: int


@dataclass(frozen=True)
class Program:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    stages: tuple[KernelStage | LeftoverStage, ...]
    image: Image
    constants_size: int
    arena_size: int
    arena_fills: list[tuple[int, int, int]]

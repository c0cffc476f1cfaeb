"""What a graph is lowered to: operations on buffers, whose layouts are settled only at the end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import onnx_ir as ir

from edgekit.arrays import Array, Shape
from edgekit.kernels.epilogue import Epilogue
from edgekit.kernels.kernel import Kernel
from edgekit.kernels.layout import CHANNEL_UNIT, Encoding, Layout, round_up

Grid: TypeAlias = tuple[int, int, int]
"""Images, rows and columns."""


class UnsupportedError(Exception):
    """No kernel takes this node. The message says why, and ONNX Runtime runs it."""


@dataclass(eq=False)
class Buffer:
    """A tensor in the arena."""

    grid: Grid
    channels: int
    encoding: Encoding
    is_tight: bool = False
    """Whether pixels lie without gaps, which only a writer of single channels can manage."""
    border: tuple[int, int, int, int] = (0, 0, 0, 0)

    def widen_border(self, pads: tuple[int, int, int, int]) -> None:
        above, left, below, right = map(max, self.border, pads)
        self.border = above, left, below, right

    @property
    def layout(self) -> Layout:
        room = self.channels if self.is_tight else round_up(self.channels, CHANNEL_UNIT)
        return Layout(*self.grid, self.channels, self.encoding, room, self.border)


@dataclass(frozen=True)
class Outside:
    """A float32 array that the caller or ONNX Runtime holds."""

    value: ir.Value
    shape: Shape


Operand: TypeAlias = Buffer | Outside | Array
Call: TypeAlias = tuple[Kernel, list[Operand]]


@dataclass(eq=False)
class Operation:
    nodes: Sequence[ir.Node]
    reads: Sequence[Buffer | Outside]
    writes: Buffer | Outside
    build: Callable[[], Call]
    macs: int = 0
    may_overwrite: Sequence[Buffer] = field(default_factory=tuple)
    """Buffers of which each element is read only to compute the same element of the output."""


@dataclass(eq=False)
class Producer:
    """The first half of an operation, such as a convolution. An epilogue completes it."""

    reads: Sequence[Buffer]
    build: Callable[[Epilogue], Call]
    low: float
    high: float
    """Bounds on its sums."""
    macs: int = 0

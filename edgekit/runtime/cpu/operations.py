"""What a graph is lowered to: operations on buffers, whose layouts are settled only at the end."""

import math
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
    least_room: int = 0
    border: tuple[int, int, int, int] = (0, 0, 0, 0)
    parent: "Buffer | None" = None
    first_channel: int = 0
    """A buffer with a parent is some of the parent's channels, and has no memory of its own."""

    @property
    def size(self) -> int:
        return math.prod(self.grid) * self.channels

    @property
    def root(self) -> "Buffer":
        return self if self.parent is None else self.parent.root

    @property
    def offset_in_root(self) -> int:
        if self.parent is None:
            return 0
        return self.parent.offset_in_root + self.first_channel * self.encoding.size

    def part(self, first_channel: int, channels: int) -> "Buffer":
        return Buffer(self.grid, channels, self.encoding, parent=self, first_channel=first_channel)

    def adopt(self, child: "Buffer", first_channel: int) -> None:
        """Whatever writes the child will write it here."""
        self.widen_border(child.border)
        child.parent, child.first_channel = self, first_channel

    def widen_border(self, pads: tuple[int, int, int, int]) -> None:
        above, left, below, right = map(max, self.root.border, pads)
        self.root.border = above, left, below, right

    @property
    def layout(self) -> Layout:
        root = self.root
        room = root.channels if root.is_tight else round_up(max(root.channels, root.least_room), CHANNEL_UNIT)
        return Layout(*self.grid, self.channels, self.encoding, room, root.border)


@dataclass(frozen=True)
class Outside:
    """An array that the caller or ONNX Runtime holds."""

    value: ir.Value
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> str:
        return "uint8" if self.value.dtype == ir.DataType.UINT8 else "float32"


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
    writes_once: bool = True
    """False if tiles can overlap. The output then cannot take the place of an operand."""

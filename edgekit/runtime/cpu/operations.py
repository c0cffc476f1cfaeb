"""What a graph is lowered to: operations on buffers, whose layouts are settled only at the end."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import add, sub
from typing import TypeAlias

import onnx_ir as ir

from edgekit.arrays import Array, Shape
from edgekit.kernels.epilogue import Epilogue
from edgekit.kernels.kernel import Kernel
from edgekit.kernels.layout import CHANNEL_UNIT, Encoding, Layout, round_up

Grid: TypeAlias = tuple[int, int, int]
"""Images, rows and columns."""
Pads: TypeAlias = tuple[int, int, int, int]
"""Above, to the left, below and to the right."""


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
    border: Pads = (0, 0, 0, 0)
    border_code: int = 0
    parent: "Buffer | None" = None
    first_channel: int = 0
    """A buffer with a parent is some of the parent's channels, and has no memory of its own."""
    margin: Pads = (0, 0, 0, 0)
    """How much of the root's border counts as its own pixels."""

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
        return Buffer(
            self.grid, channels, self.encoding, parent=self, first_channel=first_channel, margin=self.margin
        )

    def padded(self, pads: Pads) -> "Buffer":
        """The same memory, with that much of the border as pixels."""
        batch, height, width = self.grid
        grid = batch, pads[0] + height + pads[2], pads[1] + width + pads[3]
        return Buffer(grid, self.channels, self.encoding, parent=self, margin=_each(add, self.margin, pads))

    def adopt(self, child: "Buffer", first_channel: int) -> None:
        """Whatever writes the child will write it here."""
        self.widen_border(child.border, child.border_code)
        child.parent, child.first_channel = self, first_channel

    def can_border(self, code: int) -> bool:
        is_free = not any(self.root.border) or self.root.border_code == code
        return is_free and (code >= 0 or self.encoding is not Encoding.POSITIVE)

    def widen_border(self, pads: Pads, code: int) -> None:
        if any(pads):
            self.root.border = _each(max, self.root.border, _each(add, self.margin, pads))
            self.root.border_code = code

    @property
    def layout(self) -> Layout:
        root = self.root
        room = root.channels if root.is_tight else round_up(max(root.channels, root.least_room), CHANNEL_UNIT)
        return Layout(*self.grid, self.channels, self.encoding, room, _each(sub, root.border, self.margin))


def _each(operation: Callable[[int, int], int], first: Pads, second: Pads) -> Pads:
    above, left, below, right = map(operation, first, second)
    return above, left, below, right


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
    only_moves: bool = False
    """It is then cheap to do twice, and its pixels may be given other rows and columns."""

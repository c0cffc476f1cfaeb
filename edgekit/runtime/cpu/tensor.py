"""An ONNX value that lives on the kernels' side."""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgekit.arrays import Array, Shape
from edgekit.runtime.cpu.expression import Expression
from edgekit.runtime.cpu.operations import Buffer, Grid, UnsupportedError

MOST_ELEMENTS = 2**31


@dataclass(frozen=True)
class View:
    """How an ONNX shape maps to pixels and channels."""

    shape: Shape
    planar: bool
    """Whether channels are the second axis, as for a convolution. Otherwise they are the last."""

    def __post_init__(self) -> None:
        if len(self.shape) < 2 or min(self.shape) < 1 or math.prod(self.shape) > MOST_ELEMENTS:
            raise UnsupportedError(f"kernels do not take a tensor of shape {list(self.shape)}")

    @property
    def channel_axis(self) -> int:
        return 1 if self.planar else len(self.shape) - 1

    @property
    def channels(self) -> int:
        return self.shape[self.channel_axis]

    @property
    def grid(self) -> Grid:
        batch, *rest = (size for axis, size in enumerate(self.shape) if axis != self.channel_axis)
        return batch, math.prod(rest[:-1]), math.prod(rest[-1:])

    def per_channel(self, array: Array) -> Array | None:
        """The finite values of a constant that varies by channel at most, when broadcast to this shape."""
        shape = (1,) * (len(self.shape) - array.ndim) + array.shape
        fits = array.size == shape[self.channel_axis] and array.size in (1, self.channels)
        return array.ravel() if fits and np.isfinite(array).all() else None

    def locate(self, positions: Array) -> tuple[Array, Array]:
        """The pixel and the channel of each position in the flattened ONNX tensor."""
        inner = math.prod(self.shape[self.channel_axis + 1 :])
        outer, within = np.divmod(positions, inner)
        return outer // self.channels * inner + within, outer % self.channels

    def with_channels(self, channels: int) -> "View":
        axis = self.channel_axis
        return View((*self.shape[:axis], channels, *self.shape[axis + 1 :]), self.planar)


@dataclass(frozen=True, eq=False)
class Tensor:
    view: View
    expression: Expression
    nodes: tuple[ir.Node, ...] = ()
    """Those that the expression stands for, and that no operation has computed yet."""

    def as_buffer(self) -> tuple[Buffer | None, float]:
        """The buffer and its scale, if the tensor is no more than that."""
        atom, scale = self.expression.as_scaled_atom() or (None, 1.0)
        if isinstance(atom, Buffer) and math.prod(atom.grid) == math.prod(self.view.grid):
            return atom, scale
        return None, 1.0

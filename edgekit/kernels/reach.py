"""The rows that each item of a kernel touches, so that layers can take turns on a band of them."""

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from edgekit.arrays import Array
from edgekit.kernels.layout import Layout, Walk


class Reach(NamedTuple):
    """For each item, and never falling. Rows count through the images, with those of the border."""

    first: Array
    last: Array


@runtime_checkable
class Sweeping(Protocol):
    """A kernel whose items can go through its tensors from top to bottom."""

    def reach(self) -> list[Reach | None]:
        """For each pointer, or empty if this one does not sweep.

        None is for constants, and for a tensor that any item may touch anywhere.
        """


class Pixels(NamedTuple):
    """The first and last that each item computes."""

    first: Array
    last: Array

    @staticmethod
    def in_tiles(output: Layout, size: int) -> "Pixels":
        first = np.arange(0, output.pixels, size)
        return Pixels(first, np.minimum(first + size, output.pixels) - 1)

    @staticmethod
    def in_rows(output: Layout, items_per_row: int = 1) -> "Pixels":
        return Pixels(*(ends.repeat(items_per_row) for ends in Pixels.in_tiles(output, output.width)))

    def along(self, layout: Layout, walk: Walk | None = None, rows: int = 1) -> Reach:
        """If each pixel touches that many rows, from where the walk puts it."""
        first, last = ((walk or layout.walk()).offset(ends) // layout.row_pitch for ends in self)
        return Reach(first, last + rows - 1)


def in_each_image(layout: Layout, first: Array, last: Array) -> Reach:
    """From the rows of an image that its items touch, in any order."""
    tops = np.arange(layout.batch)[:, None] * layout.image_rows + layout.border[0]
    return Reach(
        np.minimum.accumulate((tops + first).ravel()[::-1])[::-1],
        np.maximum.accumulate((tops + last).ravel()),
    )

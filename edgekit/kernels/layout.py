"""How a tensor lies in the arena: channels last, with an optional border that stands for padding."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import TypeVar

from edgekit.arrays import Array
from edgekit.kernels.emit import Index, Int

CHANNEL_UNIT = 16
"""Kernels write whole vectors, so a pixel has room for a multiple of this many channels."""

MOST_TILE_PIXELS = 16
CACHE_LINE = 64
_WIDEST_LOAD = 64
_Pixel = TypeVar("_Pixel", Int, Array)


def round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


class Encoding(Enum):
    POSITIVE = "positive"
    """INT8 codes from 0 to 127, which read the same signed or unsigned."""
    SIGNED = "signed"
    SHIFTED = "shifted"
    """INT8 codes plus 128, for dot products that take unsigned activations."""
    FLOAT = "float"

    @property
    def size(self) -> int:
        return 4 if self is Encoding.FLOAT else 1

    @property
    def zero(self) -> int:
        """The byte that stands for zero."""
        return 128 if self is Encoding.SHIFTED else 0


@dataclass(frozen=True)
class Layout:
    batch: int
    height: int
    width: int
    channels: int
    encoding: Encoding
    room: int
    """Elements from one pixel to the next."""
    border: tuple[int, int, int, int] = (0, 0, 0, 0)
    """Pixels of padding above, to the left, below and to the right. No kernel writes there."""

    @property
    def pixels(self) -> int:
        return self.batch * self.height * self.width

    @property
    def pixel_pitch(self) -> int:
        return self.room * self.encoding.size

    @property
    def row_pitch(self) -> int:
        return (self.border[1] + self.width + self.border[3]) * self.pixel_pitch

    @property
    def image_rows(self) -> int:
        return self.border[0] + self.height + self.border[2]

    @property
    def stored_rows(self) -> int:
        return self.batch * self.image_rows

    @property
    def image_pitch(self) -> int:
        return self.image_rows * self.row_pitch

    def is_border_row(self, stored_row: int) -> bool:
        return not 0 <= stored_row % self.image_rows - self.border[0] < self.height

    @property
    def size(self) -> int:
        """Bytes to reserve. The last tile of pixels may read, but never write, past the last image."""
        images = self.batch * self.image_pitch
        return images + min(images, MOST_TILE_PIXELS * self.pixel_pitch) + _WIDEST_LOAD

    def offset(self, image: Index, row: Index, column: Index) -> Index:
        return (
            image * self.image_pitch
            + (row + self.border[0]) * self.row_pitch
            + (column + self.border[1]) * self.pixel_pitch
        )

    def walk(self) -> Walk:
        """A visit to each pixel."""
        return self.walk_for(self)

    def walk_for(self, output: Layout, strides: tuple[int, int] = (1, 1), start: int = 0) -> Walk:
        """A visit to one pixel for each pixel of `output`. A single image is broadcast."""
        origin = self.border[0] * self.row_pitch + self.border[1] * self.pixel_pitch
        steps = (
            self.image_pitch * (self.batch > 1),
            self.row_pitch * strides[0],
            self.pixel_pitch * strides[1],
        )
        return Walk(origin + start, (output.batch, output.height, output.width), steps)

    def broadcast_to(self, output: Layout) -> Walk:
        """A visit to the pixel that meets each of `output`'s in a formula."""
        if self.pixels == output.pixels:
            return self.walk()
        return self.walk_for(output, (int(self.height > 1), int(self.width > 1)))


@dataclass(frozen=True)
class Walk:
    """Byte offsets for pixels that are numbered through images, rows and columns."""

    origin: int
    counts: tuple[int, int, int]
    steps: tuple[int, int, int]

    def _axes(self) -> list[tuple[int, int]]:
        """Count and step of each axis, innermost first, with axes merged where they run on evenly."""
        axes: list[tuple[int, int]] = []
        for count, step in zip(reversed(self.counts), reversed(self.steps), strict=True):
            if axes and step == axes[-1][0] * axes[-1][1]:
                axes[-1] = (axes[-1][0] * count, axes[-1][1])
            elif count > 1:
                axes.append((count, step))
        return axes or [(1, 0)]

    def offset(self, pixel: _Pixel) -> _Pixel:
        *inner, (_, outer_step) = self._axes()
        offset: _Pixel | int = self.origin
        for count, step in inner:
            offset, pixel = pixel % count * step + offset, pixel // count
        total: _Pixel = pixel * outer_step + offset
        return total

    def even_step(self, tile_pixels: int, most_step: int) -> int | None:
        """The distance between the pixels of a tile, if it is the same in every tile.

        A last tile that is not full reads on past the end, which is safe for steps up to `most_step`.
        """
        axes = self._axes()
        count, step = axes[0]
        return step if count % tile_pixels == 0 or (len(axes) == 1 and step <= most_step) else None

"""What a counter finds in one frame, and its picture for people."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from edgekit.arrays import Array
from edgekit.data.preprocessing import ColorOrder, Picture, Size, as_image
from edgekit.errors import DataError

_COLOURS = ((40, 60, 255), (0, 220, 220), (255, 240, 0), (255, 40, 0))
_OPAQUE_FROM, _MOST_OPACITY = 0.35, 0.7
_LEAST_PEAK = 2.5e-3
"""People in a pixel of the network's input: about one head's. So an empty scene's noise is not drawn hot."""


@dataclass(frozen=True, eq=False)
class Crowd:
    density: Array
    """float32 [rows, columns]: people in each cell that the frame touches."""
    extent: tuple[float, float, float, float]
    """The frame's left, top, right and bottom, in cells."""
    size: Size
    """The frame's width and height."""
    stride: int
    """A cell's side, in pixels of the network's input."""

    @property
    def count(self) -> float:
        return float(self.density.sum(dtype=np.float64))

    def per_pixel(self) -> Array:
        """float32, of the frame's size. It adds up to `count`, so its sum over a zone counts that zone."""
        pixels = np.array(self._resized(self.density, self.size))
        pixels *= self.count / (pixels.sum(dtype=np.float64) or 1)
        return pixels

    def heat_map(self, picture: Picture, *, order: ColorOrder = "bgr") -> Array:
        """uint8: the map over the frame, or over a resized copy. An array's colour order is kept."""
        image = as_image(picture, order)
        if not math.isclose(image.width / image.height, self.size[0] / self.size[1], rel_tol=0.05):
            raise DataError(
                f"the picture is {image.height}x{image.width} and the counted frame was "
                f"{self.size[1]}x{self.size[0]}; give that frame"
            )
        # The root lets a lone person show beside a throng.
        heat = np.sqrt(self.density.clip(0) / max(self.density.max(), _LEAST_PEAK * self.stride**2))
        layer = self._resized(np.rint(255 * heat).astype(np.uint8), image.size)
        layer.putpalette(_palette(), "RGBA")
        layer = layer.convert("RGBA")
        drawn = image.copy()
        drawn.paste(layer, mask=layer)
        pixels = np.frombuffer(bytearray(drawn.tobytes("raw", order.upper())), np.uint8)
        return pixels.reshape(image.height, image.width, 3)

    def _resized(self, cells: Array, size: Size) -> Image.Image:
        return Image.fromarray(cells).resize(size, Image.Resampling.BILINEAR, self.extent)


def _palette() -> bytes:
    levels, stops = np.linspace(0, 1, 256), np.linspace(0.1, 1, len(_COLOURS))
    colours = [np.interp(levels, stops, channel) for channel in np.transpose(_COLOURS)]
    opacity = np.interp(levels, (0.05, _OPAQUE_FROM), (0, 255 * _MOST_OPACITY))
    return np.stack([*colours, opacity], 1).astype(np.uint8).tobytes()

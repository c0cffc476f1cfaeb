"""Between a frame's pixels and the shares of the input's width and height that the models work in."""

from dataclasses import dataclass

import numpy as np

from edgekit.arrays import Array
from edgekit.bundle import Preprocessing
from edgekit.data.preprocessing import Size, placement


@dataclass(frozen=True, eq=False)
class Framing:
    """A box's shares are `pixels * scale + offset`."""

    scale: Array
    offset: Array

    @classmethod
    def of_picture(cls, size: Size, steps: Preprocessing) -> "Framing":
        resized, corner = placement(size, steps)
        canvas = steps.width, steps.height
        return cls(np.tile(np.divide(resized, size) / canvas, 2), np.tile(np.divide(corner, canvas), 2))

    @classmethod
    def of_boxes(cls, boxes: Array) -> "Framing":
        """Without a picture, the frame is the least square from the origin that holds every box."""
        return cls(np.full(4, 1 / (np.abs(boxes).max(initial=0) or 1)), np.zeros(4))

    def shares(self, pixels: Array) -> Array:
        return np.asarray(pixels * self.scale + self.offset, np.float32)

    def pixels(self, shares: Array) -> Array:
        return np.asarray((shares - self.offset) / self.scale, np.float32)

"""The geometry that convolutions and pooling share."""

from dataclasses import dataclass

from edgekit.kernels.layout import Layout, Walk
from edgekit.kernels.reach import Pixels, Reach


@dataclass(frozen=True)
class Window:
    size: tuple[int, int] = (1, 1)
    strides: tuple[int, int] = (1, 1)
    dilations: tuple[int, int] = (1, 1)
    pads: tuple[int, int, int, int] = (0, 0, 0, 0)
    """Above, to the left, below and to the right, as in ONNX."""

    def output_size(self, height: int, width: int) -> tuple[int, int]:
        def along(axis: int, length: int) -> int:
            padded = length + self.pads[axis] + self.pads[axis + 2]
            return (padded - self.extent(axis)) // self.strides[axis] + 1

        return along(0, height), along(1, width)

    def extent(self, axis: int) -> int:
        return (self.size[axis] - 1) * self.dilations[axis] + 1

    def reach(self, source: Layout, output: Layout, pixels: Pixels) -> Reach:
        return pixels.along(source, self.corners(source, output), self.extent(0))

    def corners(self, source: Layout, output: Layout) -> Walk:
        """Visits the top left of each output pixel's window. The source's border must cover the pads."""
        start = -self.pads[0] * source.row_pitch - self.pads[1] * source.pixel_pitch
        return source.walk_for(output, self.strides, start)

    def taps(self, source: Layout) -> list[int]:
        """Byte offsets from the top left to each position of the window, row by row."""
        return [
            row * self.dilations[0] * source.row_pitch + column * self.dilations[1] * source.pixel_pitch
            for row in range(self.size[0])
            for column in range(self.size[1])
        ]

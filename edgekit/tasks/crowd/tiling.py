"""A picture of any size, through a network whose input has one size."""

import math
from itertools import product

import numpy as np
from PIL import Image

from edgekit.arrays import Array
from edgekit.bundle import Preprocessing, TensorSpec
from edgekit.data import preprocess
from edgekit.data.preprocessing import placement
from edgekit.errors import DataError
from edgekit.tasks.crowd.density import Crowd
from edgekit.tasks.task import Run

ALIGNMENT = 32
"""Inputs and tiles start and end at multiples of this, which every stride in the networks divides."""
_OVERLAP = 128
_MOST_PIXELS = 1 << 27


def find_crowd(
    run: Run, image: Image.Image, spec: TensorSpec, steps: Preprocessing, least_scale: float = 0.0
) -> Crowd:
    """Letterboxes the picture. If that would shrink it below `least_scale`, it is tiled at that scale."""
    canvas = _canvas(image, steps, least_scale)
    batch = preprocess(image, canvas, dtype=spec.dtype)
    rows: dict[int, list[Array]] = {}
    for (top, down), (left, across) in product(
        tiles(canvas.height, steps.height), tiles(canvas.width, steps.width)
    ):
        window = np.s_[top : top + steps.height, left : left + steps.width]
        tile = batch[(..., *window) if steps.layout == "nchw" else (slice(None), *window)]
        (density,) = run({spec.name: np.ascontiguousarray(tile)}).values()
        stride = steps.width // density.shape[-1]
        kept_rows, kept_columns = (slice(start // stride, end // stride) for start, end in (down, across))
        rows.setdefault(top, []).append(density[0, 0, kept_rows, kept_columns])

    size, corner = placement(image.size, canvas)
    x0, y0, x1, y1 = np.divide([*corner, *np.add(corner, size)], stride).tolist()
    column, row = math.floor(x0), math.floor(y0)
    cells = np.block(list(rows.values()))[row : math.ceil(y1), column : math.ceil(x1)].astype(np.float32)
    return Crowd(cells, (x0 - column, y0 - row, x1 - column, y1 - row), image.size, stride)


def tiles(length: int, side: int) -> list[tuple[int, tuple[int, int]]]:
    """Along one axis: where each starts, and the part of it that counts. Seams lie mid-overlap."""
    if length == side:
        return [(0, (0, side))]
    spare, longest_step = (length - side) // ALIGNMENT, max(side - _OVERLAP, side // 2) // ALIGNMENT
    gaps = math.ceil(spare / longest_step)
    starts = [index * spare // gaps * ALIGNMENT for index in range(gaps + 1)]
    seams = [0, *((starts[index] + side + starts[index + 1]) // 2 for index in range(gaps)), length]
    return [(start, (seams[index] - start, seams[index + 1] - start)) for index, start in enumerate(starts)]


def _canvas(image: Image.Image, steps: Preprocessing, least_scale: float) -> Preprocessing:
    """The steps with the input's own size, or a larger one that tiles cover."""
    if least_scale**2 * image.width * image.height > _MOST_PIXELS:
        raise DataError(
            f"at a scale of {least_scale:g} a frame of {image.height}x{image.width} is too large; "
            "lower least_scale"
        )

    def side(length: int, least: int) -> int:
        return least + ALIGNMENT * max(math.ceil((length * least_scale - least) / ALIGNMENT), 0)

    sides = {"height": side(image.height, steps.height), "width": side(image.width, steps.width)}
    return steps.model_copy(update=sides)

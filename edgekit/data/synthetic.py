"""Seeded inputs that come from no user's data, for a bundle's checks and for timing."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from edgekit.arrays import Array
from edgekit.bundle import Preprocessing, TensorSpec
from edgekit.bundle.manifest import GREATEST_SIDE
from edgekit.data.preprocessing import preprocess
from edgekit.data.steps import picture_axes
from edgekit.errors import ModelError

SHAPES_PER_PICTURE = 40
LEAST_PICTURE_SIDE = 8


def synthetic_inputs(
    inputs: Sequence[TensorSpec], preprocessing: Preprocessing | None = None, seed: int = 0
) -> dict[str, Array]:
    """One call's inputs at their usual shapes.

    Pictures are coloured shapes: pooling averages white noise away, and a broken layer's effect with it.
    """
    random = np.random.default_rng(seed)
    try:
        return {spec.name: _synthetic(spec, preprocessing, random) for spec in inputs}
    except MemoryError as error:
        raise ModelError(f"the model's inputs do not fit in memory ({error}); correct its shapes") from error


def _synthetic(spec: TensorSpec, stated: Preprocessing | None, random: np.random.Generator) -> Array:
    shape = spec.usual_shape
    if spec.usual_value is not None:
        return np.full(shape, spec.usual_value, spec.dtype)
    steps = stated if stated and stated.shape[1:] == shape[1:] else _steps_if_picture(spec)
    if steps and shape[0]:
        pictures = (_shapes_picture(steps.width, steps.height, random) for _ in range(shape[0]))
        return np.concatenate([preprocess(picture, steps, dtype=spec.dtype) for picture in pictures])
    if np.issubdtype(spec.dtype, np.floating):
        return np.asarray(random.standard_normal(shape), spec.dtype)
    # Wider integers are usually indices or masks, for which 0 and 1 are always in range.
    return np.asarray(random.integers(256 if spec.dtype == "uint8" else 2, size=shape), spec.dtype)


def _steps_if_picture(spec: TensorSpec) -> Preprocessing | None:
    """Only gives test values a plausible range; real data is never preprocessed by a guess."""
    shape = spec.usual_shape
    axes = picture_axes(shape)
    if axes is None or not spec.dtype.startswith(("float", "uint8")):
        return None
    channels, height, width = (shape[axis] for axis in axes[1:])
    if not LEAST_PICTURE_SIDE <= min(height, width) <= max(height, width) <= GREATEST_SIDE:
        return None
    return Preprocessing(
        height=height,
        width=width,
        fit="stretch",
        color="rgb" if channels == 3 else "gray",
        scale=1 if spec.dtype == "uint8" else 1 / 255,
        layout=axes[0],
    )


def _shapes_picture(width: int, height: int, random: np.random.Generator) -> Image.Image:
    def color() -> tuple[int, ...]:
        return tuple(random.integers(256, size=3).tolist())

    picture = Image.new("RGB", (width, height), color())
    draw = ImageDraw.Draw(picture)
    size = np.array([width, height])
    for reach in np.geomspace(0.5, 0.05, SHAPES_PER_PICTURE):  # Large ones first, so that all stay visible.
        corners = (random.random(2) + random.uniform(-reach, reach, (3, 2))) * size
        box = [*corners.min(axis=0).tolist(), *corners.max(axis=0).tolist()]
        kind = random.integers(3)
        if kind == 0:
            draw.ellipse(box, color())
        elif kind == 1:
            draw.rectangle(box, color())
        else:
            draw.polygon(corners.ravel().tolist(), color())
    return picture

"""From a picture to a model's input. Calibration, evaluation and `Engine.preprocess` all use this."""

from os import PathLike
from typing import Literal, TypeAlias

import numpy as np
from PIL import Image

from edgekit.arrays import Array
from edgekit.bundle import Preprocessing
from edgekit.data.images import as_rgb, read_image
from edgekit.errors import DataError

Picture: TypeAlias = "Array | Image.Image | str | PathLike[str]"
ColorOrder: TypeAlias = Literal["bgr", "rgb"]
Size: TypeAlias = tuple[int, int]
"""Across, then down."""

MAX_CROP_ELONGATION = 100
"""A crop resizes the whole picture first, which for a sliver would take gigabytes."""


def preprocess(
    picture: Picture, steps: Preprocessing, *, order: ColorOrder = "bgr", dtype: str = "float32"
) -> Array:
    """Returns a batch of one. `order` is that of an array's channels; OpenCV's frames are "bgr"."""
    image = _fit(as_image(picture, order), steps)
    pixels = np.asarray(image.convert("L"))[..., None] if steps.color == "gray" else np.asarray(image)
    if steps.color == "bgr":
        pixels = pixels[..., ::-1]

    # With channels first, NumPy's inner loops run over whole planes and not over three values at a time.
    values = pixels.transpose(2, 0, 1).astype(np.float32, order="C")
    mean, std = (np.reshape(statistic, (-1, 1, 1)) for statistic in (steps.mean, steps.std))
    values *= (steps.scale / std).astype(np.float32)
    values -= (mean / std).astype(np.float32)
    if np.issubdtype(dtype, np.integer):
        values = values.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.ascontiguousarray(values if steps.layout == "nchw" else values.transpose(1, 2, 0), dtype)[None]


def as_image(picture: Picture, order: ColorOrder) -> Image.Image:
    if isinstance(picture, str | PathLike):
        return read_image(picture)
    if isinstance(picture, Image.Image):
        return as_rgb(picture)
    if order not in ("bgr", "rgb"):
        raise DataError(f'the colour order is {order!r}, expected "bgr" or "rgb"')
    if not isinstance(picture, np.ndarray):
        raise DataError(f"a picture is an array, a Pillow image or a path, not {type(picture).__name__}")
    if picture.dtype != np.uint8 or picture.ndim < 2 or picture.shape[2:] not in ((), (1,), (3,), (4,)):
        raise DataError(
            f"the frame is {picture.dtype} {list(picture.shape)}, "
            "expected uint8 [height, width] or [height, width, 1, 3 or 4 channels]"
        )
    if picture.size == 0:
        raise DataError(f"the frame is empty: its shape is {list(picture.shape)}")
    height, width, channels = np.atleast_3d(picture).shape
    if channels == 1:
        return Image.fromarray(picture.reshape(height, width)).convert("RGB")
    packing = order.upper() + "X" * (channels - 3)
    return Image.frombytes("RGB", (width, height), np.ascontiguousarray(picture).data, "raw", packing)


def placement(size: Size, steps: Preprocessing) -> tuple[Size, Size]:
    """The size that a picture is resized to, and where its top left corner then lies in the input."""
    if steps.fit == "stretch":
        return (steps.width, steps.height), (0, 0)
    if steps.fit == "letterbox":
        zoom = min(steps.width / size[0], steps.height / size[1])
        width, height = max(round(size[0] * zoom), 1), max(round(size[1] * zoom), 1)
        return (width, height), ((steps.width - width) // 2, (steps.height - height) // 2)
    if max(size) > MAX_CROP_ELONGATION * min(size):
        raise DataError(f"a picture of {size[1]}x{size[0]} is too long and thin to crop; cut it up")
    # Rounded as in torchvision's Resize and CenterCrop, so that published accuracies carry over.
    width, height = int(steps.width / steps.crop_fraction), int(steps.height / steps.crop_fraction)
    if size[0] * height > size[1] * width:
        width = size[0] * height // size[1]
    else:
        height = size[1] * width // size[0]
    return (width, height), (-round((width - steps.width) / 2), -round((height - steps.height) / 2))


def _fit(image: Image.Image, steps: Preprocessing) -> Image.Image:
    size, corner = placement(image.size, steps)
    resized = image.resize(size, Image.Resampling[steps.interpolation.upper()])
    if size == (steps.width, steps.height):
        return resized
    canvas = Image.new("RGB", (steps.width, steps.height), (steps.letterbox_fill,) * 3)
    canvas.paste(resized, corner)
    return canvas

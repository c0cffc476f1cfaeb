"""From what a source gives to grey or BGR."""

from typing import Any

import cv2
import numpy as np

from edgekit.arrays import Array
from edgekit.streaming.frames import Size, size_of

_LONGEST_SIDE = 16384


def why_unusable(image: object) -> str | None:
    if not isinstance(image, np.ndarray):
        return f"it is a {type(image).__name__}, expected a NumPy array"
    is_picture = image.ndim > 1 and image.shape[2:] in ((), (1,), (3,), (4,))
    if image.dtype not in (np.uint8, np.uint16) or not is_picture:
        return (
            f"it is {image.dtype} {list(image.shape)}, "
            "expected uint8 or uint16 [height, width] or [height, width, 1, 3 or 4 channels]"
        )
    if not image.size or max(image.shape) > _LONGEST_SIDE:
        return f"it is {list(image.shape)}, expected sides of 1 to {_LONGEST_SIDE} pixels"
    return None


def decode_image(data: Any) -> Array:
    """Upright, and as deep as it was stored. Raises `ValueError` if it cannot be used."""
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    except cv2.error:
        image = None
    if problem := "it cannot be decoded" if image is None else why_unusable(image):
        raise ValueError(problem)
    return np.asarray(image)


def demosaic(image: Array, bayer: str) -> Array:
    return cv2.cvtColor(image, getattr(cv2, f"COLOR_Bayer{bayer}2BGR"))


def as_bgr(image: Array) -> Array:
    channels = np.atleast_3d(image).shape[2]
    if channels == 3:
        return np.ascontiguousarray(image)
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR if channels == 1 else cv2.COLOR_BGRA2BGR)


def as_grey(image: Array) -> Array:
    if np.atleast_3d(image).shape[2] == 1:
        return np.ascontiguousarray(image.reshape(image.shape[:2]))
    return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)


def as_bytes(image: Array, white: int, gain: float = 1.0) -> Array:
    """`white` is the greatest value that the image can hold."""
    if image.dtype == np.uint8 and gain == 1:
        return image
    return cv2.convertScaleAbs(image, alpha=255 * gain / white)


def resized(image: Array, size: Size) -> Array:
    if size_of(image) == size:
        return image
    is_shrinking = size[0] < image.shape[1]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if is_shrinking else cv2.INTER_LINEAR)


def shrunk(image: Array, longest_side: int) -> Array:
    zoom = min(longest_side / max(size_of(image)), 1)
    return resized(image, (max(round(image.shape[1] * zoom), 1), max(round(image.shape[0] * zoom), 1)))

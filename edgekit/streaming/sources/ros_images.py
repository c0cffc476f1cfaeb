"""ROS image messages as arrays. cv_bridge is not needed."""

import re
from typing import Any

import cv2
import numpy as np

from edgekit.arrays import Array
from edgekit.errors import StreamError
from edgekit.streaming.pixels import decode_image, demosaic

_LAYOUTS = {"mono": 1, "bgr": 3, "rgb": 3, "bgra": 4, "rgba": 4}
_YUV = {
    "yuv422": cv2.COLOR_YUV2BGR_UYVY,
    "uyvy": cv2.COLOR_YUV2BGR_UYVY,
    "yuv422_yuy2": cv2.COLOR_YUV2BGR_YUY2,
    "yuyv": cv2.COLOR_YUV2BGR_YUY2,
}


def ros_image(message: Any) -> Array:
    """A sensor_msgs Image or CompressedImage as grey or BGR. Raises `ValueError` if it is damaged."""
    image, bayer = unpack(message)
    return demosaic(image, bayer) if bayer else image


def unpack(message: Any) -> tuple[Array, str | None]:
    """A Bayer image is left as it is, and comes with its pattern."""
    if not hasattr(message, "encoding"):
        return decode_image(message.data), None
    encoding = message.encoding.lower()
    if encoding in _YUV:
        if message.width % 2:
            raise ValueError(f"a YUV 4:2:2 image cannot be {message.width} pixels wide")
        return cv2.cvtColor(_rows(message, 8, 2), _YUV[encoding]), None
    if match := re.fullmatch(r"bayer_(rggb|bggr|gbrg|grbg)(8|16)", encoding):
        return _rows(message, int(match[2]), 1), match[1].upper()
    if match := re.fullmatch(r"(8|16)uc([134])", encoding):
        return _rows(message, int(match[1]), int(match[2])), None
    if match := re.fullmatch(r"(mono|bgra?|rgba?)(8|16)", encoding):
        image = _rows(message, int(match[2]), _LAYOUTS[match[1]])
        return cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if match[1].startswith("rgb") else image, None
    raise StreamError(
        f"the image encoding is {message.encoding!r}, "
        "expected mono, rgb, bgr or Bayer in 8 or 16 bits, or yuv422"
    )


def _rows(message: Any, bits: int, channels: int) -> Array:
    height, width, step = message.height, message.width, message.step
    data, used = np.frombuffer(message.data, np.uint8), width * channels * bits // 8
    if not (height and 0 < used <= step and len(data) >= height * step):
        raise ValueError(f"{len(data)} bytes with a step of {step} are not a {width}x{height} image")
    image = data[: height * step].reshape(height, step)[:, :used]
    if bits == 16:
        image = np.ascontiguousarray(image).view(">u2" if message.is_bigendian else "<u2").astype(np.uint16)
    return image.reshape(height, width, channels) if channels > 1 else image

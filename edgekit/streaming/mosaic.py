"""Colour and NIR from one sensor with a 4x4 RGB-IR mosaic."""

import functools
import math
import re
from collections import Counter
from dataclasses import dataclass

import cv2
import numpy as np

from edgekit.arrays import Array, Shape
from edgekit.errors import StreamError

WHITE = 65535
GAMMA = 0.45

_TENTS = {"B": 4, "G": 2, "R": 4, "I": 2}
"""How far, in pixels, each channel's interpolation reaches."""
_BALANCE_SECONDS = 2.0
_MOST_BALANCE = 4.0


@dataclass(frozen=True)
class Mosaic:
    pattern: str = "BGRG/GIGI/RGBG/GIGI"
    """The four rows of the top left corner."""
    black_level: float = 0.0
    """In the sensor's own values."""
    crosstalk: float = 1.0
    """The multiple of NIR that colour pixels also see, which is taken off them."""
    white_balance: tuple[float, float] | None = None
    """The gains of red and blue. By default they follow the scene, so that its mean is grey."""

    def __post_init__(self) -> None:
        rows = self.pattern.split("/")
        is_whole = re.fullmatch(r"[RGBI]{4}(/[RGBI]{4}){3}", self.pattern) and Counter(
            "".join(rows)
        ) == Counter(G=8, I=4, R=2, B=2)
        if not is_whole or not all(_coverage(self.pattern, letter, (12, 12)).all() for letter in _TENTS):
            raise StreamError(
                f"the mosaic is {self.pattern!r}, expected four rows with 8 G, 4 I, 2 R and 2 B, "
                "spread evenly, such as BGRG/GIGI/RGBG/GIGI"
            )
        if not all(0 <= number < math.inf for number in (self.black_level, self.crosstalk, *self._gains)):
            raise StreamError("a mosaic's black level, crosstalk and white balance must be 0 or more")

    @property
    def _gains(self) -> tuple[float, float]:
        return self.white_balance or (1, 1)


class MosaicSplitter:
    """One for each stream, since automatic white balance changes slowly."""

    def __init__(self, mosaic: Mosaic) -> None:
        self._mosaic = mosaic
        self._means, self._time_s = np.zeros(3), -math.inf

    def __call__(self, raw: Array, white: int, time_s: float) -> tuple[Array, Array]:
        """From linear values to uint16 BGR and NIR, with the gamma of an ordinary picture."""
        mosaic = self._mosaic
        if min(raw.shape) < 8 or mosaic.black_level >= white:
            raise StreamError(
                f"a mosaic frame of {raw.shape[1]}x{raw.shape[0]} with values up to {white} is too small, "
                f"or is all under the black level of {mosaic.black_level:g}"
            )
        linear = raw.astype(np.float32) - np.float32(mosaic.black_level)
        *mixed, nir = (
            _spread(linear * _sites(mosaic.pattern, letter, raw.shape), letter)
            / _coverage(mosaic.pattern, letter, raw.shape)
            for letter in _TENTS
        )
        colors = [cv2.scaleAdd(nir, -mosaic.crosstalk, plane) for plane in mixed]
        red, blue = mosaic.white_balance or self._grey_world(colors, time_s)
        scale = WHITE / (white - mosaic.black_level)
        planes = [_encoded(plane, scale * gain) for plane, gain in zip(colors, (blue, 1, red), strict=True)]
        return cv2.merge(planes), _encoded(nir, scale)

    def _grey_world(self, colors: list[Array], time_s: float) -> tuple[float, float]:
        means = np.array([cv2.mean(plane)[0] for plane in colors])
        self._means += (means - self._means) * -math.expm1(-abs(time_s - self._time_s) / _BALANCE_SECONDS)
        self._time_s = time_s
        blue, green, red = self._means.clip(1e-3)
        gains = np.clip([green / red, green / blue], 1 / _MOST_BALANCE, _MOST_BALANCE)
        return float(gains[0]), float(gains[1])


def _spread(plane: Array, letter: str) -> Array:
    tent = (_TENTS[letter] - np.abs(np.arange(1 - _TENTS[letter], _TENTS[letter]))).astype(np.float32)
    return cv2.sepFilter2D(plane, -1, tent, tent, borderType=cv2.BORDER_CONSTANT)


@functools.lru_cache(maxsize=len(_TENTS))
def _sites(pattern: str, letter: str, shape: Shape) -> Array:
    cell = np.array([[each == letter for each in row] for row in pattern.split("/")], np.float32)
    return np.tile(cell, (-(-shape[0] // 4), -(-shape[1] // 4)))[: shape[0], : shape[1]].copy()


@functools.lru_cache(maxsize=len(_TENTS))
def _coverage(pattern: str, letter: str, shape: Shape) -> Array:
    return _spread(_sites(pattern, letter, shape), letter)


@functools.cache
def _gamma_table() -> Array:
    return np.asarray(np.rint(WHITE * np.linspace(0, 1, WHITE + 1) ** GAMMA), np.uint16)


def _encoded(plane: Array, gain: float) -> Array:
    codes: Array = cv2.addWeighted(plane, gain, plane, 0, 0, dtype=cv2.CV_16U)  # Rounds and clips.
    return np.asarray(_gamma_table().take(codes))

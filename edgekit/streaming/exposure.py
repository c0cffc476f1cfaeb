"""Automatic exposure: the gain that brings a dark frame up to a viewable level."""

import math

import numpy as np

from edgekit.arrays import Array

MOST_AUTOMATIC_GAIN = 24.0

_WANTED_MEAN = 105
_DARK_MEAN, _DAYLIGHT_MEAN = 36, 60
"""Between these the gain fades out, since a shady scene in daylight is rightly exposed as it is."""
_METERED_PIXELS = 8192
_SETTLING_SECONDS = 0.5
_DEAD_BAND = math.log(1.03)


def sparse_grid(frame: Array) -> Array:
    """Some thousands of pixels. The step is odd, so that it does not lock on to a sensor's mosaic."""
    step = math.isqrt(frame.shape[0] * frame.shape[1] // _METERED_PIXELS) | 1
    return frame[step // 2 % frame.shape[0] :: step, step // 2 % frame.shape[1] :: step]


def metered_gain(frame: Array) -> float:
    """For one 8-bit frame on its own. It never darkens."""
    mean = max(float(sparse_grid(frame).mean()), _WANTED_MEAN / MOST_AUTOMATIC_GAIN)
    share = np.interp(mean, (_DARK_MEAN, _DAYLIGHT_MEAN), (1, 0))
    return float((_WANTED_MEAN / mean) ** share)


class Exposure:
    """The gain for one stream. It ignores small changes, and follows the rest in a second or two."""

    def __init__(self) -> None:
        self._level: float | None = None
        self._seconds = 0.0

    def update(self, frame: Array, seconds: float) -> float:
        """`seconds` is the frame's capture time, on any clock."""
        wanted = math.log(metered_gain(frame))
        if self._level is None:
            self._level = wanted
        # The band closes towards a gain of 1, so that daylight ends up untouched.
        band = min(_DEAD_BAND, wanted)
        error = wanted - self._level
        beyond = math.copysign(max(abs(error) - band, 0), error)
        self._level -= beyond * math.expm1(-max(seconds - self._seconds, 0) / _SETTLING_SECONDS)
        self._seconds = seconds
        return math.exp(self._level)

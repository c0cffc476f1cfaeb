"""The test by which fusion is scored: a fixed way to darken a picture, and PSNR against the original."""

import numpy as np

from edgekit.arrays import Array

GAMMA = 0.45
FULL_SCALE = 1023
_GREEN_MEAN = 5
LINEAR = ((np.arange(256) / 255) ** (1 / GAMMA)).astype(np.float32)
"""The light behind each 8-bit value."""


def darken(picture: Array, noise: float, random: np.random.Generator) -> tuple[Array, float]:
    """The uint8 frame of a 10-bit camera in the dark, and the gain that restores its brightness."""
    light = LINEAR[picture].astype(np.float64)
    white = _GREEN_MEAN / max(float(light[..., 1].mean()), _GREEN_MEAN / FULL_SCALE)
    raw = noise * random.poisson(white * light / noise) + random.normal(0, noise, light.shape)
    return encode(raw / FULL_SCALE), float((FULL_SCALE / white) ** GAMMA)


def encode(light: Array) -> Array:
    """From light between 0 and 1 to 8-bit values."""
    values: Array = np.rint(255 * light.clip(0, 1) ** GAMMA).astype(np.uint8)
    return values


def psnr(result: Array, truth: Array) -> float:
    """In decibels, for a peak of 255."""
    error = float(np.mean(np.square(result.astype(np.float64) - truth)))
    return float(10 * np.log10(255**2 / max(error, 1e-10)))

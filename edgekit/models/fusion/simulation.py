"""Training samples: what a pair of real cameras might have made of a well-lit scene."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from edgekit.arrays import Array
from edgekit.models.fusion.pairs import Pair
from edgekit.models.fusion.protocol import FULL_SCALE, GAMMA, LINEAR, encode

_MOST_SHIFT = 32
_MOSAICS = (cv2.COLOR_BayerRG2BGR, cv2.COLOR_BayerRG2BGR_EA)


class Sample(NamedTuple):
    """Float32 (height, width, channels), with white at 1."""

    colour: Array
    """After the gain, so noise may take it past 1."""
    nir: Array
    truth: Array


def draw_sample(pairs: Sequence[Pair], side: int, random: Generator) -> Sample:
    pair = pairs[int(random.integers(len(pairs)))]
    corner = _corner(pair, side, random)
    truth, nir = _crop(pair.colour, corner, side), _misplaced_nir(pairs, pair, corner, side, random)
    turns, flips = int(random.integers(4)), random.choice((1, -1))
    truth, nir = (np.ascontiguousarray(np.rot90(image[::flips], turns)) for image in (truth, nir))
    if random.random() < 0.05:
        truth = _inked(truth, random)
    # Lamps tint a night scene, and a gain may leave it dim. Neither is for the network to undo.
    tint = np.ones(3, np.float32)
    if random.random() < 0.25:
        tint = np.exp(random.normal(random.uniform(-0.8, 0.3), 0.3, 3)).astype(np.float32)
    light = LINEAR[truth] * tint
    if random.random() < 0.03:  # A lamp, far above white.
        light += 50 * (_blobs(side, random)[..., None] - 1.3).clip(0, None) ** 2
    colour = _colour_camera(light, pair.green_mean, random)
    truth = np.minimum(light, 1) ** GAMMA
    return Sample(colour, _nir_camera(nir, random)[..., None], truth)


def _corner(pair: Pair, side: int, random: Generator) -> Array:
    return np.asarray(random.integers(np.array(pair.nir.shape) - side + 1))


def _crop(image: Array, corner: Array, side: int) -> Array:
    top, left = np.clip(corner, 0, np.array(image.shape[:2]) - side)
    return image[top : top + side, left : left + side]


def _log_uniform(random: Generator, low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))


def _misplaced_nir(pairs: Sequence[Pair], pair: Pair, corner: Array, side: int, random: Generator) -> Array:
    """Mostly in line. Otherwise shifted as a whole, shifted on near objects alone, or of another scene."""
    aligned, fault = _crop(pair.nir, corner, side), random.random()
    if fault < 0.06:
        other = pairs[int(random.integers(len(pairs)))]
        return _crop(other.nir, _corner(other, side, random), side)
    if fault > 0.29:
        return aligned
    angle = random.uniform(0, 2 * math.pi) if random.random() < 0.5 else random.integers(4) * math.pi / 2
    shift = _log_uniform(random, 2, _MOST_SHIFT) * np.array([math.sin(angle), math.cos(angle)])
    shifted = _crop(pair.nir, corner + np.rint(shift).astype(int), side)
    return shifted if fault < 0.26 else np.where(_blobs(side, random) > 0, shifted, aligned)


def _blobs(side: int, random: Generator) -> Array:
    """A smooth field that is positive over about half of the crop."""
    return cv2.resize(random.standard_normal((3, 3), np.float32), (side, side), interpolation=cv2.INTER_CUBIC)


def _inked(image: Array, random: Generator) -> Array:
    """With print that only this camera sees."""
    text = "".join(map(chr, random.integers(48, 91, 6)))
    place = (int(random.integers(len(image) // 2)), int(random.integers(len(image) // 4, len(image))))
    ink, size = random.integers(256, size=3).tolist(), random.uniform(0.5, 1.6)
    return cv2.putText(image.copy(), text, place, cv2.FONT_HERSHEY_SIMPLEX, size, ink, 2, cv2.LINE_AA)


def _colour_camera(light: Array, green_mean: float, random: Generator) -> Array:
    """The 8-bit frame times its gain."""
    kind = random.random()
    if kind < 0.04:  # Daylight.
        return _as_gained(encode(light), 1)
    if kind < 0.07:  # Noise that came after the tone curve.
        noise = _log_uniform(random, 4, 70) * random.standard_normal(light.shape, np.float32)
        return _as_gained(_as_bytes(encode(light) + noise), 1)
    # Mostly a few photons to a pixel. The rest reach up to daylight, and carry more of a camera's own marks.
    is_dark = kind > 0.27
    photons = _log_uniform(random, 0.5, 3) if is_dark else _log_uniform(random, 3, 500)
    white = min(photons * _log_uniform(random, 1.5 if is_dark else 0.1, 10) / FULL_SCALE / green_mean, 1)
    if random.random() < 0.1:  # The camera's own gain has brightened the frame, and clipped its noise.
        white = _log_uniform(random, white, 1)
    full_well, read_noise = photons / green_mean, _log_uniform(random, 0.65, 1.4)
    if random.random() < (0.15 if is_dark else 0.5):
        noisy = _through_mosaic(light, full_well, read_noise, white, random)
    else:
        noisy = _with_noise(light, full_well, read_noise, random) * white
    frame, odds = encode(noisy), 0.04 if is_dark else 0.2
    if random.random() < 1.5 * odds:
        frame = _coarsened(frame, encode(light * white), random)
    if random.random() < odds:
        frame = _with_fixed_pattern(frame, white**GAMMA, random)
    if random.random() < odds:
        _, packed = cv2.imencode(".jpg", frame, (cv2.IMWRITE_JPEG_QUALITY, int(random.integers(60, 96))))
        frame = np.asarray(cv2.imdecode(packed, cv2.IMREAD_COLOR))
    return _as_gained(frame, white)


def _as_bytes(values: Array) -> Array:
    return np.rint(values).clip(0, 255).astype(np.uint8)


def _as_gained(frame: Array, white: float) -> Array:
    return frame * np.float32(white**-GAMMA / 255)


def _with_noise(light: Array, full_well: float | Array, read_noise: float, random: Generator) -> Array:
    electrons = random.poisson(light * full_well).astype(np.float32)
    return (electrons + read_noise * random.standard_normal(light.shape, np.float32)) / full_well


def _through_mosaic(
    light: Array, full_well: float, read_noise: float, white: float, random: Generator
) -> Array:
    """Noise on a Bayer sensor, which white balance then raises in red and blue, and demosaicing spreads."""
    rows, columns = np.ogrid[: light.shape[0], : light.shape[1]]
    channel = rows % 2 + columns % 2
    balance = np.array([random.uniform(1, 2), 1, random.uniform(1, 2)], np.float32)[channel]
    raw = _with_noise(light[rows, columns, channel], 3 * full_well / balance, read_noise, random) * white
    codes = (raw.clip(0, 1) * 65535).astype(np.uint16)
    return np.asarray(cv2.cvtColor(codes, _MOSAICS[int(random.integers(len(_MOSAICS)))]) / np.float32(65535))


def _coarsened(frame: Array, clean: Array, random: Generator) -> Array:
    """Scaling, or a camera's own smoothing, leaves grain that is several pixels wide."""
    noise = frame.astype(np.float32) - clean
    bias, width = noise.mean((0, 1)), random.uniform(0.5, 1.5)
    return _as_bytes(
        clean + bias + cv2.GaussianBlur(noise - bias, (0, 0), width) * random.uniform(1, 1 + width)
    )


def _with_fixed_pattern(frame: Array, white: float, random: Generator) -> Array:
    """Hot pixels, and columns or rows that read a little high or low."""
    lines = random.normal(0, random.uniform(0, 4), (len(frame), 1, 1))
    pattern = np.zeros(frame.shape) + (lines if random.random() < 0.5 else lines.swapaxes(0, 1))
    pattern.flat[random.integers(pattern.size, size=8)] = random.uniform(20, 120, 8)
    return _as_bytes(frame + white * pattern)


def _nir_camera(nir: Array, random: Generator) -> Array:
    if random.random() < 0.03:
        nir = _inked(nir, random)
    values, kind = nir.astype(np.float32), random.random()
    if kind < 0.07:  # A dead camera.
        values[:] = random.choice((0, int(random.integers(256))))
    elif kind < 0.12:  # An illuminator beside the lens casts shadows that the colour camera does not see.
        shade = (_blobs(len(nir), random) * _log_uniform(random, 3, 50)).clip(0, 1)
        values *= 1 - random.uniform(0.3, 0.9) * shade
    if random.random() < 0.25:
        values *= _log_uniform(random, 0.2, 1.4)
    if random.random() < 0.15:
        values += _log_uniform(random, 0.5, 6) * random.standard_normal(values.shape, np.float32)
    return _as_bytes(values) / np.float32(255)

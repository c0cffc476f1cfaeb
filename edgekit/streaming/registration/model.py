"""Where each colour pixel lies in the NIR frame."""

import codecs
import json
from os import PathLike
from pathlib import Path
from typing import Literal, TypeAlias

import cv2
import numpy as np
from pydantic import PositiveInt, ValidationError, model_validator

from edgekit.arrays import Array
from edgekit.bundle.record import Record, first_problem
from edgekit.errors import StreamError
from edgekit.files import write_or_raise
from edgekit.streaming.frames import Size, size_text
from edgekit.streaming.pixels import resized

_Row: TypeAlias = tuple[float, float, float]
_LARGEST_FILE = 2**20
_SAME_SHAPE = 0.01
_MOST_SHRINK = 1.5
"""Beyond this, sampling would alias, so the NIR frame is averaged down first."""


class Quality(Record):
    pairs: int
    left_out: tuple[int, ...] = ()
    """The pairs, counted from 0, in which too little agreed with the fit."""
    points: int
    error_px: float
    """The median distance between the points and the fit, in colour pixels."""
    coverage: float
    """The share of the frame that has points. Elsewhere the fit is extrapolated."""


class Registration(Record):
    """A colour pixel is bent by `color_distortion`, moved by `homography`, and bent by `nir_distortion`.

    To bend is to scale about the frame's centre by 1 + k1 r^2 + k2 r^4, where r is 1 at the corners.
    """

    format_version: Literal[1] = 1
    color_size: tuple[PositiveInt, PositiveInt]
    nir_size: tuple[PositiveInt, PositiveInt]
    homography: tuple[_Row, _Row, _Row]
    color_distortion: tuple[float, float] = (0, 0)
    nir_distortion: tuple[float, float] = (0, 0)
    quality: Quality | None = None

    @model_validator(mode="after")
    def _has_an_inverse(self) -> "Registration":
        if np.linalg.matrix_rank(self.homography) < 3:
            raise ValueError("the homography is singular")
        return self

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Registration":
        try:
            with Path(path).open("rb") as file:
                return cls.model_validate_json(file.read(_LARGEST_FILE).removeprefix(codecs.BOM_UTF8))
        except OSError as error:
            raise StreamError(f"cannot read the registration {path}: {error.strerror}") from error
        except ValidationError as error:
            raise StreamError(
                f"{path} is not a registration ({first_problem(error)}); make one with edgekit register"
            ) from error

    def save(self, path: str | PathLike[str]) -> None:
        with write_or_raise(Path(path), StreamError) as file:
            file.write(json.dumps(self.model_dump(mode="json"), indent=2).encode() + b"\n")

    def to_nir(self, points: Array) -> Array:
        """From x and y in colour pixels, along the last axis, to NIR pixels."""
        straight = bend(np.asarray(points, np.float64), self.color_size, self.color_distortion)
        return bend(project(straight, np.array(self.homography)), self.nir_size, self.nir_distortion)


def frame_of(size: Size) -> tuple[Array, float]:
    """The centre, and its distance from a corner."""
    return (np.array(size) - 1) / 2, float(np.hypot(*size)) / 2


def bend(points: Array, size: Size, terms: tuple[float, float]) -> Array:
    centre, radius = frame_of(size)
    # Far outside the frame the polynomial would turn back, and show the picture a second time.
    squares = np.minimum(np.square((points - centre) / radius).sum(axis=-1, keepdims=True), 1.2)
    return np.asarray(centre + (points - centre) * (1 + squares * (terms[0] + squares * terms[1])))


def project(points: Array, homography: Array) -> Array:
    moved = points @ homography[:, :2].T + homography[:, 2]
    return np.asarray(moved[..., :2] / moved[..., 2:])


def rescaled(points: Array, size: Size, new_size: Size) -> Array:
    return np.asarray((points + 0.5) * np.divide(new_size, size) - 0.5)


def has_shape_of(size: Size, other: Size) -> bool:
    return abs(size[0] * other[1] / (size[1] * other[0]) - 1) < _SAME_SHAPE


class Warp:
    """Moves NIR frames of one size onto colour frames of one size. What NIR does not see is black."""

    def __init__(self, registration: Registration, color_size: Size, nir_size: Size) -> None:
        made_for = registration.color_size, registration.nir_size
        if not (has_shape_of(color_size, made_for[0]) and has_shape_of(nir_size, made_for[1])):
            raise StreamError(
                f"the frames are {size_text(color_size)} and {size_text(nir_size)}, but the registration is "
                f"for {' and '.join(map(size_text, made_for))}; run edgekit register in these camera modes"
            )
        self.sizes = color_size, nir_size
        grid = np.stack(np.meshgrid(*map(np.arange, color_size)), axis=-1)
        places = rescaled(registration.to_nir(rescaled(grid, color_size, made_for[0])), made_for[1], nir_size)
        row = places[color_size[1] // 2]
        shrink = float(np.linalg.norm(row[-1] - row[0])) / color_size[0]
        self._sampled_size = nir_size
        if shrink > _MOST_SHRINK:
            self._sampled_size = max(round(nir_size[0] / shrink), 1), max(round(nir_size[1] / shrink), 1)
        places, edge = rescaled(places, nir_size, self._sampled_size), np.subtract(self._sampled_size, 1)
        self.seen: Array = np.asarray(((places > -1) & (places < edge + 1)).all(axis=-1))
        # Clipped, so that the outermost pixels are not mixed with black.
        self._places = np.where(self.seen[..., None], places.clip(0, edge), -9).astype(np.float32)

    def __call__(self, nir: Array) -> Array:
        return cv2.remap(resized(nir, self._sampled_size), self._places, None, cv2.INTER_LINEAR)

"""Putting each NIR frame onto its colour frame, and noticing when that goes wrong."""

import math
import statistics
from collections import deque

import numpy as np

from edgekit.arrays import Array
from edgekit.streaming.frames import Result, Size, size_of, size_text
from edgekit.streaming.notices import Notices
from edgekit.streaming.pixels import as_grey, resized, shrunk
from edgekit.streaming.registration.matching import edge_field, match_patches
from edgekit.streaming.registration.model import Registration, Warp, has_shape_of

_VIEWS = ((320, 8), (112, 12))
"""The longest side at which to look, and how far: closely, and then for a large offset."""
_SPACING = 40
_LEAST_PATCHES = 4
_MOST_OFFSET = 0.005
"""As a share of the longest side: about 3 pixels in 640."""
LOOKS = 3


class Aligner:
    """Without a registration, the two cameras are taken to have the same view."""

    def __init__(self, registration: Registration | None, notices: Notices) -> None:
        self._registration, self._notices = registration, notices
        self._warp: Warp | None = None

    def __call__(self, nir: Array, color_size: Size) -> Array:
        sizes = color_size, size_of(nir)
        if self._registration:
            if self._warp is None or self._warp.sizes != sizes:
                self._warp = Warp(self._registration, *sizes)
            return self._warp(nir)
        if not has_shape_of(*sizes):
            self._notices.say(
                "stretched",
                f"NIR is stretched from {size_text(sizes[1])} to {size_text(color_size)}; "
                "align the cameras with edgekit register",
            )
        return resized(nir, color_size)


class AlignmentWatch:
    """Judges by several frames, since something that moves close to the cameras is out of line in one."""

    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self._offsets: deque[float] = deque(maxlen=LOOKS)
        self._side = 0

    def look(self, result: Result) -> None:
        if result.nir is not None and (offset := misalignment(result.color, result.nir)) is not None:
            self._offsets.append(offset)
            self._side = max(size_of(result.color))
            if len(self._offsets) == LOOKS:
                self.judge()

    def judge(self) -> None:
        if self._offsets:
            offset = statistics.median_low(self._offsets)
            self._notices.track(
                "alignment",
                offset > _MOST_OFFSET * max(self._side, 400),
                f"the cameras look misaligned, by about {offset:.0f} pixels, so NIR helps little; "
                "run edgekit register, and give its file with --registration",
                "the cameras look aligned again",
            )


def misalignment(color: Array, nir: Array) -> float | None:
    """The typical offset in pixels. None if the pictures have too little in common to tell."""
    grey = as_grey(color)
    for side, reach in _VIEWS:
        ours, theirs = (edge_field(shrunk(picture, side), blur=0.8) for picture in (grey, nir))
        centres, shifts = match_patches(ours, theirs, reach, _SPACING if side > 200 else 8)
        if (agreeing := _agreeing(centres, shifts)).sum() >= max(_LEAST_PATCHES, 0.6 * len(shifts)):
            return float(np.median(np.hypot(*shifts[agreeing].T)) * grey.shape[1] / ours.shape[1])
    return None


def _agreeing(centres: Array, shifts: Array) -> Array:
    """A true shift is like those of two of its neighbours, even if a camera has turned or zoomed."""
    apart, differences = (np.linalg.norm(each[:, None] - each, axis=-1) for each in (centres, shifts))
    is_alike = (apart < 2 * math.sqrt(2) * _SPACING) & (differences < 0.7 + 0.02 * apart)
    return np.asarray(is_alike.sum(axis=1) > 2)

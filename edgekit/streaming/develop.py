"""From a pair of frames, as the sources gave them, to a colour picture and an NIR one."""

from typing import NamedTuple

import numpy as np

from edgekit.arrays import Array
from edgekit.streaming import mosaic as mosaics
from edgekit.streaming.frames import Frame, Pair
from edgekit.streaming.notices import Notices
from edgekit.streaming.pixels import as_bgr, as_bytes, as_grey, demosaic
from edgekit.streaming.sources.base import Source

_USUAL_BITS = (10, 12, 14, 16)


class Pictures(NamedTuple):
    color: Array
    """BGR, still with all its bits."""
    white: int
    nir: Array | None
    """uint8 grey, at its own size."""


class _Depth:
    """A camera's 10 or 12 bits are stored in 16, and files do not say which it is.

    Unless told, this takes the fewest that hold every value so far. That only grows, so it cannot flicker.
    """

    def __init__(self, source: Source, role: str, notices: Notices) -> None:
        self._source, self._role, self._notices = source, role, notices
        self._guess = 0

    def white(self, frame: Frame) -> int:
        if frame.image.dtype == np.uint8:
            return 255
        if frame.bits:
            return (1 << frame.bits) - 1
        stated, name = self._source.bits, self._source.name
        needed = (
            0 if 16 in (stated, self._guess) else int(np.atleast_3d(frame.image)[..., :3].max()).bit_length()
        )
        if stated and needed > stated:
            text = f"{name} has values of {needed} bits, which bits={stated} clips"
            self._notices.say(f"{self._role} clipped", text)
        if not stated and (bits := min(each for each in _USUAL_BITS if each >= needed)) > self._guess:
            if bits < 16 or self._guess:
                text = f"taking {name} as {bits}-bit, by its greatest value; to set the depth, add ,bits=N"
                self._notices.say(f"{self._role} {bits} bits", text)
            self._guess = bits
        return (1 << (stated or self._guess)) - 1


class Developer:
    def __init__(
        self, color: Source, nir: Source | None, mosaic: mosaics.Mosaic | None, notices: Notices
    ) -> None:
        self._color_depth = _Depth(color, "colour", notices)
        self._nir_depth = _Depth(nir or color, "NIR", notices)
        self._split = mosaics.MosaicSplitter(mosaic) if mosaic else None

    def __call__(self, pair: Pair) -> Pictures:
        white = self._color_depth.white(pair.color)
        if self._split:
            color, nir = self._split(as_grey(pair.color.image), white, pair.color.time_s)
            return Pictures(color, mosaics.WHITE, as_bytes(nir, mosaics.WHITE))
        grey = as_bytes(as_grey(_whole(pair.nir)), self._nir_depth.white(pair.nir)) if pair.nir else None
        return Pictures(as_bgr(_whole(pair.color)), white, grey)


def _whole(frame: Frame) -> Array:
    return demosaic(frame.image, frame.bayer) if frame.bayer else frame.image

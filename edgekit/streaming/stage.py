"""The fusion stage of a camera loop: from a pair of frames to a result."""

import numpy as np

from edgekit.arrays import Array
from edgekit.streaming.develop import Developer, Pictures
from edgekit.streaming.exposure import Exposure
from edgekit.streaming.frames import USUAL_RATE_HZ, Frame, Pair, Result, Size, size_of, size_text
from edgekit.streaming.fuser import Fuser
from edgekit.streaming.pixels import as_bytes, as_grey, resized
from edgekit.streaming.registration.aligner import Aligner
from edgekit.streaming.tally import Tally

_GAIN_ON_BYTES = 4.0
"""A deeper frame gets any gain beyond this before it is rounded to 8 bits, which keeps its dark values."""
_STILLS_WORTH_COMPILING_FOR = 30
"""So many of one size in a row lose about as much time to tiles as compiling takes."""
_THUMBNAIL = (16, 12)
_LEAST_CONTRAST, _LEAST_LIKENESS = 0.1, 0.7


class FusionStage:
    def __init__(
        self, fuser: Fuser, develop: Developer, align: Aligner, gain: float | None, tally: Tally
    ) -> None:
        self._fuser, self._develop, self._align, self._gain, self._tally = fuser, develop, align, gain, tally
        self._exposure = Exposure()
        self._size: Size | None = None
        self._alike_stills = 0
        self._thumbnail: Array | None = None
        self._count = 0

    def warm_up(self, pair: Pair) -> None:
        """Builds the engine and the registration's table, which can take seconds."""
        color, _, nir = self._develop(pair)
        self._prepare_for(size_of(color))
        if nir is not None:
            self._align(nir, size_of(color))

    def __call__(self, pair: Pair) -> Result:
        frame, timing = pair.color, self._tally.timing
        if frame.is_timed:
            self._prepare_for(size_of(frame.image))
        else:
            self._count_still(size_of(frame.image))
        with timing("preparation"):
            pictures = self._develop(pair)
            color = as_bytes(pictures.color, pictures.white)
            nir = None if pictures.nir is None else self._align(pictures.nir, size_of(color))
            gain = self._gain or self._metered_gain(color, frame)
            lifted, lift = _lifted(pictures, color, gain)
        with timing("fusion"):
            fused = self._fuser.fuse(lifted, nir, gain / lift, still=not frame.is_timed)
        self._tell(pair, fused.used_nir, fused.mode == "nir")
        self._count += 1
        return Result(
            index=self._count - 1,
            fused=fused.image,
            color=color,
            nir=nir,
            timestamp_s=frame.time_s,
            clock=frame.clock,
            skew_s=pair.nir.time_s - frame.time_s if pair.nir else None,
            used_nir=fused.used_nir,
            nir_only=fused.mode == "nir",
            gain=gain,
            rate_hz=frame.rate_hz or USUAL_RATE_HZ,
            name=frame.name,
            tag=frame.tag,
        )

    def _prepare_for(self, size: Size) -> None:
        if size != self._size:
            if self._size:
                text = f"the colour frames changed from {size_text(self._size)} to {size_text(size)}"
                self._tally.notices.say("size", text, every_s=10)
            self._fuser.prepare(size[1], size[0])
            self._size = size

    def _count_still(self, size: Size) -> None:
        self._alike_stills = self._alike_stills + 1 if size == self._size else 1
        self._size = size
        if self._alike_stills == _STILLS_WORTH_COMPILING_FOR:
            self._fuser.prepare(size[1], size[0])

    def _metered_gain(self, color: Array, frame: Frame) -> float:
        """A folder may hold a sequence, whose exposure must be steady, or stills that each need their own."""
        if not frame.is_timed:
            last, self._thumbnail = self._thumbnail, resized(as_grey(color).astype(np.float32), _THUMBNAIL)
            if last is not None and _is_another_scene(last, self._thumbnail):
                self._exposure = Exposure()
        return self._exposure.update(color, frame.time_s)

    def _tell(self, pair: Pair, used_nir: bool, nir_only: bool) -> None:
        cause = "the NIR frame is blank" if pair.nir else "there is no NIR frame for this colour frame"
        if pair.missed_by_s and pair.color.is_timed:
            cause = f"the nearest NIR frame is {1e3 * pair.missed_by_s:,.0f} ms away, beyond the tolerance"
        track = self._tally.notices.track
        track("no NIR", not used_nir, f"{cause}, so carrying on with colour alone", "NIR is in use again")
        track(
            "no colour",
            nir_only,
            "the colour frame is black, so showing NIR in grey",
            "colour is in use again",
        )


def _lifted(pictures: Pictures, plain: Array, gain: float) -> tuple[Array, float]:
    """In 8 bits, with the part of the gain that it has had."""
    lift = min(gain / _GAIN_ON_BYTES, pictures.white / 255)
    return (as_bytes(pictures.color, pictures.white, lift), lift) if lift > 1 else (plain, 1.0)


def _is_another_scene(first: Array, second: Array) -> bool:
    if min(each.std() - _LEAST_CONTRAST * each.mean() for each in (first, second)) <= 0:
        return False
    ranks = [each.ravel().argsort().argsort() for each in (first, second)]  # Or a lamp would decide.
    return bool(np.corrcoef(ranks[0], ranks[1])[0, 1] < _LEAST_LIKENESS)

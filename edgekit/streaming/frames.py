"""What flows through a camera loop."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from edgekit.arrays import Array

Clock: TypeAlias = Literal["capture", "arrival", "file", "order"]
"""What a timestamp is: when the camera took the frame; when the frame reached this machine; its time in a
video; or only its place in a sequence, divided by the rate."""

Size: TypeAlias = tuple[int, int]
"""Width, then height."""

USUAL_RATE_HZ = 30.0
_PLAUSIBLE_AGE_S = (-0.1, 60.0)


@dataclass(frozen=True, eq=False)
class Frame:
    image: Array
    """uint8 or uint16: grey, BGR, or BGR with a fourth channel that is ignored."""
    time_s: float
    clock: Clock
    monotonic_s: float | None = None
    """`time_s` by `time.monotonic`, for a live frame."""
    rate_hz: float | None = None
    bits: int | None = None
    """How many of a uint16's bits are in use, if the source knows."""
    bayer: str | None = None
    """Such as "RGGB", if the image is still a mosaic."""
    name: str | None = None
    tag: Any = None
    read_s: float | None = None
    """How long it took to decode."""
    arrived_s: float = field(default_factory=time.monotonic)

    @property
    def is_timed(self) -> bool:
        """The images of a folder with no stated rate may not be a sequence at all."""
        return self.clock != "order" or self.rate_hz is not None

    def birth(self) -> tuple[float, Clock]:
        """When the frame's age starts, by `time.monotonic`, and what happened then."""
        least, most = _PLAUSIBLE_AGE_S
        if self.monotonic_s is not None and least < self.arrived_s - self.monotonic_s < most:
            return self.monotonic_s, self.clock
        return self.arrived_s, "arrival"


class Gap(NamedTuple):
    """Stands where a source could not give a frame."""

    reason: str
    is_damage: bool = True


class Pair(NamedTuple):
    color: Frame
    nir: Frame | None
    missed_by_s: float | None = None
    """How far off the nearest NIR frame was, if it was too far."""


@dataclass(frozen=True, eq=False)
class Result:
    """One fused frame. Steps and sinks share its arrays, so copy one before drawing on it."""

    index: int
    """Counts fused frames from 0."""
    fused: Array
    """uint8 BGR, the size of the colour frame."""
    color: Array
    """uint8 BGR, as dark as the camera gave it."""
    nir: Array | None
    """uint8 grey, moved onto the colour frame."""
    timestamp_s: float
    """The colour frame's."""
    clock: Clock
    skew_s: float | None
    """The NIR frame's timestamp less the colour frame's."""
    used_nir: bool
    nir_only: bool
    """Whether the colour frame was black, so that `fused` is the NIR picture in grey."""
    gain: float
    rate_hz: float
    """What the colour source states, or else 30."""
    name: str | None = None
    """The colour file's, without its suffix."""
    tag: Any = None
    """What was pushed with the colour frame."""
    age_s: float = 0.0
    """When the result went to the sinks."""
    outputs: Mapping[str, Any] = field(default_factory=dict)
    """What each step returned, by its name."""


def size_of(image: Array) -> Size:
    return image.shape[1], image.shape[0]


def size_text(size: Size) -> str:
    return f"{size[0]}x{size[1]}"

"""Frames from the user's own camera callback."""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from threading import Event
from typing import Any, Literal

import numpy as np

from edgekit.arrays import Array
from edgekit.errors import InputError
from edgekit.streaming.channel import Channel
from edgekit.streaming.frames import Frame, Gap
from edgekit.streaming.pixels import why_unusable
from edgekit.streaming.sources.base import POLL_S, Frames, Source, StalledError

_BURST = 8


@dataclass(eq=False, kw_only=True)
class PushSource(Source):
    live: bool = True
    """If false, `push` waits for room and no frame is lost."""
    clock: Callable[[], float] = time.monotonic
    """Gives the present time on the clock of the timestamps, in seconds."""
    fps: float | None = None
    """The rate to state in a video file."""
    label: str = "the pushed source"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.is_live = self.live
        self._overrun: deque[None] = deque(maxlen=2**16)
        self._channel = Channel[Frame](_BURST, (lambda: self._overrun.append(None)) if self.live else None)
        self._has_started = False

    @property
    def name(self) -> str:
        return self.label

    def push(
        self,
        image: Array,
        timestamp_s: float | None = None,
        *,
        order: Literal["bgr", "rgb"] = "bgr",
        tag: Any = None,
    ) -> bool:
        """Copies the image, so a driver may reuse its buffer. False once the source or its loop has ended.

        Without the time of capture, the frame is stamped with that of its arrival.
        """
        if problem := why_unusable(image):
            raise InputError(f"cannot push the frame: {problem}")
        if order not in ("bgr", "rgb"):
            raise InputError(f'the colour order is {order!r}, expected "bgr" or "rgb"')
        if timestamp_s is not None and not math.isfinite(timestamp_s):
            raise InputError(f"the timestamp is {timestamp_s!r}, expected seconds or None")
        now, arrived_s = self.clock(), time.monotonic()
        time_s = now if timestamp_s is None else float(timestamp_s)
        is_reversed = order == "rgb" and image.ndim == 3
        frame = Frame(
            np.array(image[..., 2::-1] if is_reversed else image, order="C"),
            time_s,
            "arrival" if timestamp_s is None else "capture",
            monotonic_s=arrived_s - (now - time_s) if self.live else None,
            rate_hz=self.fps,
            tag=tag,
        )
        return self._channel.put(frame)

    def end(self) -> None:
        """No more frames will come. When the colour source ends, so does the loop."""
        self._channel.end()

    def close(self) -> None:
        self.end()

    def frames(self, stop: Event) -> Frames:
        waited_s = 0.0
        while not stop.is_set():
            try:
                frame = self._channel.get(POLL_S)
            except TimeoutError:
                patience_s = self.patience_s(is_first=not self._has_started)
                if self.live and (waited_s := waited_s + POLL_S) > patience_s:
                    raise StalledError(f"{self.name} gave no frame for {patience_s:g} s") from None
                continue
            while self._overrun:
                self._overrun.pop()
                yield Gap("pushed faster than it could be read", is_damage=False)
            if frame is None:
                return
            self._has_started, waited_s = True, 0.0
            yield frame
        self.end()

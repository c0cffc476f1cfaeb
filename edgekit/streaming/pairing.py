"""Giving each colour frame the NIR frame that is nearest to it in time."""

import statistics
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from edgekit.streaming.frames import Frame, Pair

TOLERANCE_S = 0.05
MOST_LAG_S = 0.5
"""One camera's frames may arrive this much later than the other's, and still be paired."""

_SILENCE_S = 0.15
_MOST_HELD = 128
_LOOKAHEAD = 3
_ROUNDING_S = 1e-6


def pair_recorded(colors: Iterable[Frame], nirs: Iterable[Frame], tolerance_s: float) -> Iterator[Pair]:
    """One pair for every colour frame. Looking a few frames ahead gets past a stray timestamp."""
    upcoming, window = iter(nirs), list[Frame]()
    for color in colors:
        while True:
            window += islice(upcoming, _LOOKAHEAD - len(window))
            passed = [index for index, nir in enumerate(window) if nir.time_s <= color.time_s]
            if not passed or not passed[-1]:
                break
            del window[: passed[-1]]
        yield _nearest(color, window, tolerance_s)


def _nearest(color: Frame, nirs: Iterable[Frame], tolerance_s: float) -> Pair:
    nir = min(nirs, key=lambda nir: abs(nir.time_s - color.time_s), default=None)
    if nir and (apart_s := abs(nir.time_s - color.time_s)) > tolerance_s + _ROUNDING_S:
        return Pair(color, None, apart_s)
    return Pair(color, nir)


class LivePairer:
    """Holds a colour frame only while a better NIR frame may still come for it. The newest pair wins."""

    def __init__(self, tolerance_s: float, on_drop: Callable[[int], None]) -> None:
        self._tolerance_s, self._on_drop = tolerance_s, on_drop
        self._changed = threading.Condition()
        self._colors: deque[Frame] = deque()
        self._nirs: deque[Frame] = deque(maxlen=_MOST_HELD)
        self._intervals_s: deque[float] = deque(maxlen=5)
        self._unanswered_since_s: float | None = None
        """Since when colour frames have waited with no NIR frame coming."""
        self._has_ended = False

    def add_color(self, frame: Frame) -> None:
        with self._changed:
            held = self._colors
            while held and (len(held) == _MOST_HELD or not 0 <= frame.time_s - held[0].time_s <= MOST_LAG_S):
                held.popleft()
                self._on_drop(1)
            held.append(frame)
            self._unanswered_since_s = self._unanswered_since_s or time.monotonic()
            self._changed.notify_all()

    def add_nir(self, frame: Frame) -> None:
        with self._changed:
            if self._nirs and frame.time_s < self._nirs[-1].time_s:  # Its clock was set back.
                self._nirs.clear()
            if self._nirs:
                self._intervals_s.append(frame.time_s - self._nirs[-1].time_s)
            self._nirs.append(frame)
            while frame.time_s - self._nirs[0].time_s > MOST_LAG_S + self._tolerance_s:
                self._nirs.popleft()
            self._unanswered_since_s = time.monotonic() if self._colors else None
            self._changed.notify_all()

    def end(self) -> None:
        """No more colour frames will come."""
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def peek(self, nir_wait_s: float) -> Pair | None:
        """Any frame of each camera, once there is a colour one. They are left to be taken."""
        with self._changed:
            self._changed.wait_for(lambda: self._colors or self._has_ended)
            self._changed.wait_for(lambda: self._nirs or self._has_ended, nir_wait_s)
            return Pair(self._colors[-1], self._nirs[-1] if self._nirs else None) if self._colors else None

    def take(self) -> Pair | None:
        """Waits for a pair. None at the end."""
        with self._changed:
            while self._colors or not self._has_ended:
                wait_s = self._patience_s() if self._colors else None
                for index in reversed(range(len(self._colors))):
                    if wait_s == 0 or self._is_settled(self._colors[index]):
                        self._on_drop(index)
                        *_, color = (self._colors.popleft() for _ in range(index + 1))
                        return self._pair(color)
                self._changed.wait(wait_s)
            return None

    @property
    def _period_s(self) -> float:
        return statistics.median_low(self._intervals_s) if self._intervals_s else 0.0

    def _patience_s(self) -> float:
        """How much longer until NIR counts as stopped."""
        now = time.monotonic()
        return max(0, (self._unanswered_since_s or now) + _SILENCE_S + min(self._period_s, MOST_LAG_S) - now)

    def _is_settled(self, color: Frame) -> bool:
        """Whether the next NIR frame, if it keeps to its rate, could be no better than those already here."""
        if not self._nirs:
            return False
        ahead_s = color.time_s - self._nirs[-1].time_s
        return (
            ahead_s <= _ROUNDING_S
            or ahead_s > MOST_LAG_S
            or self._period_s - ahead_s > min(ahead_s, self._tolerance_s)
        )

    def _pair(self, color: Frame) -> Pair:
        while len(self._nirs) > 1 and self._nirs[1].time_s <= color.time_s:
            self._nirs.popleft()
        pair = _nearest(color, self._nirs, self._tolerance_s)
        if pair.nir and not self._colors:
            self._unanswered_since_s = None
        return pair

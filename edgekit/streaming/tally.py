"""Counting and timing what a camera loop does, in fixed memory."""

import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from edgekit.profiling import clock
from edgekit.profiling.histogram import Histogram
from edgekit.profiling.records import Stream
from edgekit.profiling.timer import Latency
from edgekit.streaming.frames import Clock, Result
from edgekit.streaming.notices import Notices

RECENT_FRAMES = 4096
_RECENT_S = 2.0


class Tally:
    """Any thread may add to it and read it."""

    def __init__(self) -> None:
        self.notices = Notices()
        self.clocks: dict[str, str] = {}
        self.frames = 0
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        self._dropped: Counter[str] = Counter()
        self._stages: defaultdict[str, Histogram] = defaultdict(Histogram)
        self._ages, self._skews = Histogram(), Histogram()
        self._age_from: Clock = "capture"
        self._first_s = 0.0
        self._recent: deque[tuple[float, float]] = deque(maxlen=RECENT_FRAMES)  # When, and at what age.

    def count(self, what: str, number: int = 1) -> None:
        with self._lock:
            self._counts[what] += number

    def drop(self, stage: str, number: int = 1) -> None:
        with self._lock:
            self._dropped[stage] += number

    def spent(self, stage: str, seconds: float) -> None:
        with self._lock:
            self._stages[stage].add(1e3 * seconds)

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.spent(stage, time.perf_counter() - start)

    def add(self, result: Result, age_from: Clock) -> None:
        now = clock.now()
        with self._lock:
            self._first_s = self._first_s if self.frames else now
            self.frames += 1
            self._counts["without NIR"] += not result.used_nir
            self._ages.add(1e3 * result.age_s)
            self._recent.append((now, result.age_s))
            if age_from != "capture":
                self._age_from = age_from
            if result.skew_s is not None:
                self._skews.add(1e3 * abs(result.skew_s))

    def recent_rate(self) -> float:
        """Frames a second, falling to 0 when they stop."""
        now, count = clock.now(), 0
        with self._lock:
            for ended_s, _ in reversed(self._recent):
                if now - ended_s > _RECENT_S:
                    return count / _RECENT_S
                count += 1
            return (count - 1) / (now - self._recent[0][0]) if count > 1 else 0.0

    def recent_ages(self) -> Latency:
        with self._lock:
            ends_s, ages_s = np.array(self._recent).reshape(-1, 2).T
        return Latency(np.maximum(1e3 * ages_s, 1e-3), ends_s - ages_s)

    def figures(self, seconds: float, mj_per_frame: float | None) -> Stream:
        with self._lock:
            span_s = self._recent[-1][0] - self._first_s if self.frames else 0
            stages = {stage: histogram.spread() for stage, histogram in self._stages.items()}
            return Stream(
                seconds=seconds,
                frames=self.frames,
                frames_per_s=(self.frames - 1) / span_s if span_s else None,
                frames_without_nir=self._counts["without NIR"],
                dropped=self._dropped.total(),
                dropped_at=+self._dropped,
                skipped_at_start=self._counts["skipped at start"],
                damaged=self._counts["damaged"],
                reconnections=self._counts["reconnections"],
                clocks=dict(sorted(self.clocks.copy().items())),
                age=self._ages.spread(),
                age_from=self._age_from if self.frames else "arrival",
                skew=self._skews.spread(),
                stages={stage: spread for stage, spread in stages.items() if spread},
                mj_per_frame=mj_per_frame,
                notices=tuple(self.notices.latest.copy()),
            )

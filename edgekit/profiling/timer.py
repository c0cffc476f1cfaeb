"""The one latency timer."""

import time
from array import array
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from edgekit.arrays import Array

Key = TypeVar("Key")


@dataclass(frozen=True, eq=False)
class Latency:
    samples_ms: Array
    """Each timed call, in order."""
    starts_s: Array = field(default_factory=lambda: np.empty(0))
    """When each began, by `time.perf_counter`."""
    turn_ends: tuple[int, ...] = ()
    """How many calls had been timed at the end of each turn."""
    delays_ms: Array = field(default_factory=lambda: np.empty(0))
    """For paced calls, how long after its scheduled time each began."""
    skipped: int = 0
    """Paced calls that were left out, because their deadline had passed before they could begin."""

    def percentile_ms(self, percent: float) -> float:
        return float(np.percentile(self.samples_ms, percent))

    @property
    def p50_ms(self) -> float:
        return self.percentile_ms(50)

    @property
    def p90_ms(self) -> float:
        return self.percentile_ms(90)

    @property
    def p99_ms(self) -> float:
        return self.percentile_ms(99)

    @property
    def max_ms(self) -> float:
        return float(self.samples_ms.max())

    @property
    def count(self) -> int:
        return len(self.samples_ms)


class CallLog:
    """Gathers the times of one callable, compactly: a small model makes millions of calls."""

    def __init__(self) -> None:
        self._starts, self._ends, self._due = array("q"), array("q"), array("q")
        self._turn_ends: list[int] = []
        self._skipped = 0

    def __len__(self) -> int:
        return len(self._ends)

    def add(self, start_ns: int, end_ns: int) -> None:
        self._starts.append(start_ns)
        self._ends.append(end_ns)

    def take_turn(self, call: Callable[[], object], seconds: float, rate_hz: float | None = None) -> None:
        """Calls at least once: back to back, or `rate_hz` times a second."""
        if rate_hz is None:
            self._back_to_back(call, seconds)
        else:
            self._paced(call, max(round(seconds * rate_hz), 1), 1e9 / rate_hz)
        self._turn_ends.append(len(self))

    def latency(self) -> Latency:
        starts, ends, due = (np.array(times, np.int64) for times in (self._starts, self._ends, self._due))
        delays_ms = (starts[: len(due)] - due) / 1e6
        return Latency((ends - starts) / 1e6, starts / 1e9, tuple(self._turn_ends), delays_ms, self._skipped)

    def _back_to_back(self, call: Callable[[], object], seconds: float) -> None:
        clock, add = time.perf_counter_ns, self.add
        deadline = clock() + seconds * 1e9
        while True:
            start = clock()
            call()
            end = clock()
            add(start, end)
            if end >= deadline:
                return

    def _paced(self, call: Callable[[], object], ticks: int, period_ns: float) -> None:
        clock, made = time.perf_counter_ns, len(self)
        for _, due in schedule(ticks, period_ns):
            start = clock()
            call()
            self.add(start, clock())
            self._due.append(due)
        self._skipped += ticks - (len(self) - made)


def schedule(ticks: int, period_ns: float) -> Iterator[tuple[int, int]]:
    """Waits for each tick, then gives its number and when it was due.

    The times are fixed at the outset, so a late pass cannot push the next one's deadline back. A tick whose
    deadline has already passed is left out.
    """
    origin, tick = time.perf_counter_ns(), 0
    while tick < ticks:
        due = origin + round(tick * period_ns)
        _sleep_until(due)
        yield tick, due
        tick = max(tick + 1, int((time.perf_counter_ns() - origin) / period_ns))
    _sleep_until(origin + round(ticks * period_ns))


def time_calls(
    calls: Mapping[Key, Callable[[], object]],
    *,
    seconds: float = 1.0,
    rounds: int = 5,
    warmup_s: float = 0.1,
    pause_s: float = 0.05,
    rate_hz: float | None = None,
    after_turn: Callable[[Key], None] = lambda _: None,
) -> dict[Key, Latency]:
    """Times each callable for about `seconds` in all, and at least once a round.

    They take turns, so that a drift in clock speed or load falls on all alike. The pause before a turn lets
    the last one's spinning threads go to sleep. A turn starts with a call that is not timed, to refill the
    caches. With `rate_hz`, calls are paced like those of a control loop.
    """
    for call in calls.values():
        CallLog().take_turn(call, warmup_s, rate_hz)
    turns = list(calls.items())
    logs = {key: CallLog() for key in calls}
    for _ in range(rounds):
        for key, call in turns:
            if len(turns) > 1:
                time.sleep(pause_s)
                CallLog().take_turn(call, 0, rate_hz)
            logs[key].take_turn(call, seconds / rounds, rate_hz)
            after_turn(key)
        turns = turns[1:] + turns[:1]
    return {key: log.latency() for key, log in logs.items()}


def _sleep_until(due_ns: int) -> None:
    if (wait_ns := due_ns - time.perf_counter_ns()) > 0:
        time.sleep(wait_ns / 1e9)

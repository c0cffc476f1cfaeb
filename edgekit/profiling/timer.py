"""The one latency timer."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from edgekit.arrays import Array

Key = TypeVar("Key")


@dataclass(frozen=True, eq=False)
class Latency:
    samples_ms: Array
    """Each timed call, in order."""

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


def time_calls(
    calls: Mapping[Key, Callable[[], object]],
    *,
    seconds: float = 1.0,
    rounds: int = 5,
    warmup_s: float = 0.1,
    pause_s: float = 0.05,
) -> dict[Key, Latency]:
    """Times each callable for about `seconds` in all, and at least once a round.

    They take turns, so that a drift in clock speed or load falls on all alike. The pause before a turn lets
    the last one's spinning threads go to sleep. A turn starts with a call that is not timed, to refill the
    caches.
    """
    for call in calls.values():
        _time_for(call, warmup_s)
    turns = list(calls.items())
    samples: dict[Key, list[int]] = {key: [] for key in calls}
    for _ in range(rounds):
        for key, call in turns:
            if len(turns) > 1:
                time.sleep(pause_s)
                call()
            samples[key] += _time_for(call, seconds / rounds)
        turns = turns[1:] + turns[:1]
    return {key: Latency(np.array(times_ns) / 1e6) for key, times_ns in samples.items()}


def _time_for(call: Callable[[], object], seconds: float) -> list[int]:
    clock = time.perf_counter_ns
    deadline = clock() + seconds * 1e9
    times_ns = []
    while True:
        start = clock()
        call()
        end = clock()
        times_ns.append(end - start)
        if end >= deadline:
            return times_ns

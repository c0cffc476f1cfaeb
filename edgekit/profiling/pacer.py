"""`edgekit.Pacer`: a control loop's fixed rate, and how well it was kept."""

import math
import sys
import time
from collections.abc import Iterator

from edgekit.errors import EdgekitError
from edgekit.profiling.histogram import Histogram
from edgekit.profiling.records import Pacing
from edgekit.profiling.timer import schedule


class Pacer:
    """A pass meets its deadline if it ends before the next is due. Memory stays flat however long it runs."""

    def __init__(self, rate_hz: float) -> None:
        if not 0 < rate_hz < math.inf:
            raise EdgekitError(f"the rate is {rate_hz!r} Hz, expected a number above 0")
        self.rate_hz = rate_hz
        self.misses_in_a_row = 0
        """Just before the pass that is running. A controller can go to a safe state on it."""
        self._responses = Histogram()
        self._deadlines = self._missed = self._most_in_a_row = 0

    def ticks(self, seconds: float | None = None) -> Iterator[int]:
        """Gives each tick's number when it is due. Those that a late pass overran are left out, as misses."""
        count = sys.maxsize if seconds is None else max(round(min(seconds * self.rate_hz, sys.maxsize)), 1)
        period_ns, following = 1e9 / self.rate_hz, 0
        for tick, due in schedule(count, period_ns):
            self._miss(tick - following)
            yield tick
            response_ns, following = time.perf_counter_ns() - due, tick + 1
            self._responses.add(response_ns / 1e6)
            if response_ns > period_ns:
                self._miss(1)
            else:
                self._deadlines += 1
                self.misses_in_a_row = 0
        self._miss(count - following)

    def figures(self) -> Pacing:
        return Pacing(
            rate_hz=self.rate_hz,
            deadlines=self._deadlines,
            missed=self._missed,
            most_missed_in_a_row=self._most_in_a_row,
            response_p99_ms=self._responses.percentile_ms(99),
            response_p999_ms=self._responses.percentile_ms(99.9),
            response_max_ms=self._responses.percentile_ms(100),
        )

    def _miss(self, count: int) -> None:
        self._deadlines += count
        self._missed += count
        self.misses_in_a_row += count
        self._most_in_a_row = max(self._most_in_a_row, self.misses_in_a_row)

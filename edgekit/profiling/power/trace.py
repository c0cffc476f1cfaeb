"""Power over time, and its integral."""

from dataclasses import dataclass

import numpy as np

from edgekit.arrays import Array

_LONGEST_BRIDGE_S = 1.0
"""Between readings of power that are further apart, anything may have happened."""
_MOST_WATTS = 1e4
"""A counter that was reset looks like one that wrapped, but at an absurd power."""


@dataclass(frozen=True, eq=False)
class PowerTrace:
    edges_s: Array
    watts: Array
    """The mean from each edge to the next. NaN where it is not known, which is not zero."""

    @classmethod
    def of_watts(
        cls, times_s: Array, watts: Array, longest_bridge_s: float = _LONGEST_BRIDGE_S
    ) -> "PowerTrace":
        """From the readings that succeeded, by the trapezium rule."""
        means = (watts[:-1] + watts[1:]) / 2
        return cls(times_s, np.where(np.diff(times_s) <= longest_bridge_s, means, np.nan))

    @classmethod
    def of_joules(cls, times_s: Array, joules: Array) -> "PowerTrace":
        """A counter goes on counting while it cannot be read, so a gap in the readings loses nothing."""
        watts = np.diff(joules) / np.diff(times_s)
        return cls(times_s, np.where((watts >= 0) & (watts < _MOST_WATTS), watts, np.nan))

    def energy(self, start_s: float, end_s: float) -> tuple[float, float]:
        """The joules that were measured between two times, and the seconds that they cover."""
        joules, seconds = self._sums(np.array([start_s]), np.array([end_s]))
        return float(joules[0]), float(seconds[0])

    def mean_watts(self, start_s: float, end_s: float) -> float | None:
        joules, seconds = self.energy(start_s, end_s)
        return joules / seconds if seconds > 0 else None

    def peak_watts(self, start_s: float, end_s: float, span_s: float) -> float | None:
        """The greatest mean over `span_s`. Over less, a counter's steps would pass for peaks."""
        starts = self.edges_s[(self.edges_s >= start_s) & (self.edges_s + span_s <= end_s)]
        joules, seconds = self._sums(starts, starts + span_s)
        is_covered = seconds > 0.99 * span_s
        if not is_covered.any():
            return self.mean_watts(start_s, end_s)
        return float((joules[is_covered] / seconds[is_covered]).max())

    def averaged(self, span_s: float) -> "PowerTrace":
        """With steps of at least `span_s`."""
        if len(self.edges_s) < 2:
            return self
        steps = max(int((self.edges_s[-1] - self.edges_s[0]) / span_s), 1)
        edges = np.linspace(self.edges_s[0], self.edges_s[-1], steps + 1)
        joules, seconds = self._sums(edges[:-1], edges[1:])
        return PowerTrace(edges, joules / np.where(seconds > np.diff(edges) / 2, seconds, np.nan))

    def _sums(self, starts_s: Array, ends_s: Array) -> tuple[Array, Array]:
        if len(self.edges_s) < 2:
            return np.zeros(len(starts_s)), np.zeros(len(starts_s))
        seconds = np.where(np.isnan(self.watts), 0, np.diff(self.edges_s))

        def between(steps: Array) -> Array:
            running = np.concatenate([[0], np.cumsum(steps)])
            return np.asarray(
                np.interp(ends_s, self.edges_s, running) - np.interp(starts_s, self.edges_s, running)
            )

        return between(np.nan_to_num(self.watts) * seconds), between(seconds)

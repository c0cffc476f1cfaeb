"""The raw readings behind a report, and the figures that come from them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.profiling.conditions import State
from edgekit.profiling.power.trace import PowerTrace
from edgekit.profiling.records import Conditions, Energy, Machine, SensorFacts, Span
from edgekit.profiling.timer import Latency

TREND_SECONDS = 60
SETTLED_CELSIUS_PER_MINUTE = 0.5

TimedState = tuple[float, State]


@dataclass(frozen=True)
class Window:
    name: str
    start_s: float
    end_s: float
    calls: int = 0
    had_settled: bool | None = None


@dataclass(frozen=True)
class Recording:
    """Times are by `clock.now`."""

    origin_s: float
    machine: Machine | None
    sensor: SensorFacts | None
    power: PowerTrace
    states: Sequence[TimedState]
    sensor_problems: Sequence[str] = ()
    windows: Sequence[Window] = ()
    latencies: Sequence[Latency] = ()
    """One for each result, or none."""

    def energy(self, window: Window, idle: Window | None = None) -> Energy | None:
        joules, measured_s = self.power.energy(window.start_s, window.end_s)
        # A slow sensor reports nothing, or the past, about a short window.
        if self.sensor is None or measured_s < self.sensor.resolution_s or joules <= 0:
            return None
        window_s, watts = window.end_s - window.start_s, joules / measured_s
        idle_watts = self.power.mean_watts(idle.start_s, idle.end_s) if idle else None
        peak_watts = self.power.peak_watts(window.start_s, window.end_s, self.sensor.resolution_s)
        # By mean power, so that the calls made while the sensor was away do not count as free.
        ms_per_call = 1e3 * window_s / window.calls if window.calls else None
        return Energy(
            window_s=window_s,
            measured_s=measured_s,
            joules=joules,
            mean_watts=watts,
            peak_watts=max(peak_watts or watts, watts),
            idle_watts=idle_watts,
            calls=window.calls,
            mj_per_call=ms_per_call and watts * ms_per_call,
            mj_per_call_above_idle=(watts - idle_watts) * ms_per_call if ms_per_call and idle_watts else None,
            had_settled=window.had_settled,
        )

    def states_in(self, window: Window) -> list[TimedState]:
        return [(time, state) for time, state in self.states if window.start_s <= time <= window.end_s]


def conditions_of(timed_states: Sequence[TimedState], *, is_one_run: bool) -> Conditions:
    """A temperature's trend means something only while one load goes on."""
    states = [state for _, state in timed_states]
    throttles = [state.throttles for state in states if state.throttles is not None]
    trend = _celsius_per_minute(timed_states) if is_one_run else None
    return Conditions(
        celsius=_span(state.celsius for state in states),
        celsius_per_minute=trend,
        temperature_settled=None if trend is None else abs(trend) < SETTLED_CELSIUS_PER_MINUTE,
        cpu_mhz=_span(state.cpu_mhz for state in states),
        gpu_mhz=_span(state.gpu_mhz for state in states),
        throttled_by=tuple(sorted(set[str]().union(*throttles))) if throttles else None,
    )


def _span(readings: Iterable[float | None]) -> Span | None:
    known = [reading for reading in readings if reading is not None]
    return Span(least=min(known), greatest=max(known)) if known else None


def _celsius_per_minute(states: Sequence[TimedState]) -> float | None:
    known = [(time, state.celsius) for time, state in states if state.celsius is not None]
    if not known or known[-1][0] - known[0][0] < TREND_SECONDS:
        return None
    times, celsius = np.array([pair for pair in known if pair[0] >= known[-1][0] - TREND_SECONDS]).T
    return float(60 * np.polyfit(times - times[0], celsius, 1)[0]) if len(times) > 2 else None

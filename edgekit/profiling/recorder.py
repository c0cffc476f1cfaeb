"""Reading the power sensor and the machine's state while something runs."""

from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path

import numpy as np

from edgekit.errors import EdgekitError
from edgekit.profiling import clock
from edgekit.profiling.conditions import StateReader, power_mode
from edgekit.profiling.machine import describe_machine
from edgekit.profiling.power import SENSORS, SensorError, first_working
from edgekit.profiling.power.trace import PowerTrace
from edgekit.profiling.recording import Recording, TimedState, Window
from edgekit.profiling.records import SensorFacts
from edgekit.profiling.timer import Latency

POWER_INTERVAL_S = 0.0473
"""Not round, or the readings would always catch a 10 or 20 Hz loop at the same point of its cycle."""
STATE_INTERVAL_S = 1.0
SENSOR_CHOICES = ("auto", *SENSORS, "none")


class Recorder:
    """`sensor` is one of `SENSOR_CHOICES`. "auto" takes the first of `fitting` that works, if any does."""

    def __init__(self, sensor: str, root: Path, fitting: Sequence[str] = tuple(SENSORS)) -> None:
        if sensor not in SENSOR_CHOICES:
            raise EdgekitError(f"the sensor is {sensor!r}, expected one of {', '.join(SENSOR_CHOICES)}")
        if not root.is_dir():
            raise EdgekitError(f"the host's root {root} is not a folder; give the one that holds its sys/")
        self.sensor, self.problems = first_working({"auto": fitting, "none": ()}.get(sensor, [sensor]), root)
        if self.sensor is None and sensor in SENSORS:
            raise SensorError(f"cannot measure power with {self.problems[0]}")
        self.facts = SensorFacts.model_validate(self.sensor, from_attributes=True) if self.sensor else None
        mode = ", ".join(filter(None, [power_mode(root), self.sensor.power_limit if self.sensor else None]))
        self.machine = describe_machine(root, mode or None)
        self._failure: str | None = None
        self._origin_s = clock.now()
        self._state_reader = StateReader(root)
        self._states: list[TimedState] = []
        self._readings = array("d")  # Pairs of a time and a value.

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, *_: object) -> None:
        if self.sensor:
            self.sensor.close()

    @contextmanager
    def sampling(self) -> Iterator[None]:
        self.read_state()
        self._read_power()
        with clock.every(POWER_INTERVAL_S if self.sensor else STATE_INTERVAL_S, self._sample):
            yield
        self._read_power()
        self.read_state()

    def read_state(self) -> TimedState:
        state = self._state_reader.read()
        self._states.append((clock.now(), self.sensor.complete(state) if self.sensor else state))
        return self._states[-1]

    def forget_before(self, time_s: float) -> None:
        """Bounds the memory of a run that has no end. May be called while sampling."""
        del self._readings[: 2 * bisect_left(self._readings[::2], time_s)]
        del self._states[: bisect_left(self._states, time_s, hi=len(self._states) - 1, key=itemgetter(0))]

    def power(self) -> PowerTrace:
        """May be called while sampling: the slice is a copy, made in one step."""
        times, values = np.array(self._readings[:]).reshape(-1, 2).T
        is_counter = self.sensor and self.sensor.is_counter
        return PowerTrace.of_joules(times, values) if is_counter else PowerTrace.of_watts(times, values)

    def recording(self, windows: Sequence[Window], latencies: Sequence[Latency] = ()) -> Recording:
        problems = list(filter(None, [self._failure])) if self.sensor else self.problems
        return Recording(
            self._origin_s, self.machine, self.facts, self.power(), self._states, problems, windows, latencies
        )

    def _sample(self) -> None:
        self._read_power()
        if clock.now() - self._states[-1][0] >= STATE_INTERVAL_S:
            self.read_state()

    def _read_power(self) -> None:
        if self.sensor is None:
            return
        try:
            value = self.sensor.read()
        except SensorError as error:
            self._failure = self._failure or f"{self.sensor.name} failed during the run: {error}"
            return
        time = clock.now()
        if not self._readings or time > self._readings[-2]:
            self._readings.extend(array("d", (time, value)))

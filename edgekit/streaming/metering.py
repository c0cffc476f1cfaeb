"""A camera loop's energy, and its profiling report."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgekit.profiling import clock
from edgekit.profiling.recorder import Recorder
from edgekit.profiling.recording import Recording, Window, conditions_of
from edgekit.profiling.records import Result, Stream
from edgekit.profiling.report import Report
from edgekit.streaming.tally import RECENT_FRAMES, Tally

NAME = "camera loop"
_MARK_S = 60.0
_MOST_MARKS = 15
"""Readings from before the oldest are forgotten, so that a loop can run for months."""


class LoopMeter:
    def __init__(self, tally: Tally, sensor: str, host_root: Path) -> None:
        self._tally, self._recorder = tally, Recorder(sensor, host_root)
        self._started_s = clock.now()
        self._ended_s: float | None = None
        self._marks = deque([(self._started_s, 0)], maxlen=_MOST_MARKS)  # A time, and the frames by then.

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._recorder, self._recorder.sampling(), clock.every(_MARK_S, self._mark):
            try:
                yield
            finally:
                self._ended_s = clock.now()

    def restart(self) -> None:
        """Once frames flow, so that the time spent starting is not charged to them."""
        self._marks.append((clock.now(), self._tally.frames))
        while len(self._marks) > 1:
            self._marks.popleft()

    def figures(self) -> Stream:
        return self._figures(self._recorder.recording([self._window()]))

    def report(self) -> Report:
        window, ages = self._window(), self._tally.recent_ages()
        recording = self._recorder.recording([window], [ages] if ages.count else [])
        stream = self._figures(recording)
        result = Result(
            name=NAME,
            seconds=stream.seconds,
            stream=stream,
            energy=recording.energy(window),
            conditions=conditions_of(recording.states_in(window), is_one_run=True),
        )
        notes = list(stream.notices)
        if stream.frames > RECENT_FRAMES:
            notes.append(f"The charts of age show the last {RECENT_FRAMES:,} frames.")
        if len(self._marks) == _MOST_MARKS:
            notes.append(f"Power and temperature are for the last {_MOST_MARKS * _MARK_S / 60:g} minutes.")
        return Report.of([result], recording, notes)

    def _figures(self, recording: Recording) -> Stream:
        (window,) = recording.windows
        energy = recording.energy(window)
        return self._tally.figures(window.end_s - self._started_s, energy.mj_per_call if energy else None)

    def _window(self) -> Window:
        start_s, frames = self._marks[0]
        return Window(NAME, start_s, self._ended_s or clock.now(), self._tally.frames - frames)

    def _mark(self) -> None:
        self._marks.append((clock.now(), self._tally.frames))
        self._recorder.forget_before(self._marks[0][0])

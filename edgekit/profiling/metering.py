"""`edgekit.meter`: the power and energy of any block of code, and the latency of the calls in it."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path

from edgekit.errors import EdgekitError
from edgekit.profiling.budget import Supply
from edgekit.profiling.figures import timing_of
from edgekit.profiling.recorder import Recorder
from edgekit.profiling.recording import Recording, Window, conditions_of
from edgekit.profiling.records import Result
from edgekit.profiling.report import Report
from edgekit.profiling.settling import idle_window
from edgekit.profiling.sysfs import ROOT
from edgekit.profiling.timer import CallLog


class Meter:
    """What `with edgekit.meter() as meter` gives."""

    def __init__(self) -> None:
        self._calls = CallLog()
        self._report: Report | None = None

    @contextmanager
    def call(self) -> Iterator[None]:
        """Marks one inference, or one pass of a loop. Use it from one thread."""
        start = time.perf_counter_ns()
        yield
        self._calls.add(start, max(time.perf_counter_ns(), start + 1))

    @property
    def report(self) -> Report:
        if self._report is None:
            raise EdgekitError("the meter is still running; read its report after the with block")
        return self._report


@contextmanager
def meter(
    name: str = "block",
    *,
    idle: bool = False,
    sensor: str = "auto",
    budget_watts: float | None = None,
    battery_wh: float | None = None,
    host_root: str | PathLike[str] = ROOT,
) -> Iterator[Meter]:
    """Meters the block. With `idle`, it first waits some seconds to measure idle power.

    The report is made even if the block raises, as a loop that Ctrl-C ends does.
    """
    supply = Supply(budget_watts, battery_wh)
    with Recorder(sensor, Path(host_root)) as recorder, metered(recorder, name, supply, idle=idle) as running:
        yield running


@contextmanager
def metered(recorder: Recorder, name: str, supply: Supply, *, idle: bool) -> Iterator[Meter]:
    running = Meter()
    with ExitStack() as sampling:
        sampling.enter_context(recorder.sampling())
        rest = idle_window(recorder) if idle and recorder.sensor else None
        start, _ = recorder.read_state()
        try:
            yield running
        finally:
            end, _ = recorder.read_state()
            sampling.close()
            window = Window(name, start, end, len(running._calls))
            latencies = [running._calls.latency()] if window.calls else []
            recording = recorder.recording([rest, window] if rest else [window], latencies)
            running._report = window_report(recording, supply)


def window_report(recording: Recording, supply: Supply) -> Report:
    """Of a recording's last window. One before it is idle."""
    *idle, window = recording.windows
    energy = recording.energy(window, *idle)
    result = Result(
        name=window.name,
        seconds=window.end_s - window.start_s,
        latency=timing_of(recording.latencies[0]) if recording.latencies else None,
        energy=energy,
        budget=supply.against(energy),
        conditions=conditions_of(recording.states_in(window), is_one_run=True),
    )
    return Report.of([result], recording)

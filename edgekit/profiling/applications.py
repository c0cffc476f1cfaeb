"""Metering a whole application, by running it or from a log of its run."""

import shlex
import shutil
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from edgekit.errors import EdgekitError
from edgekit.profiling.baseline import Baseline
from edgekit.profiling.budget import Supply
from edgekit.profiling.metering import metered, window_report
from edgekit.profiling.recorder import Recorder
from edgekit.profiling.report import Report
from edgekit.profiling.sysfs import ROOT
from edgekit.profiling.tegrastats import read_tegrastats

_GRACE_S = 10.0
_STANDARD_ERROR = 2


def profile_command(
    command: Sequence[str],
    *,
    seconds: float | None = None,
    quiet_stdout: bool = False,
    sensor: str = "auto",
    budget_watts: float | None = None,
    battery_wh: float | None = None,
    baseline: Path | None = None,
    limits: Mapping[str, float] | None = None,
    host_root: Path = ROOT,
    progress: Callable[[str], None] = lambda _: None,
) -> Report:
    """Until it ends, `seconds` pass, or Ctrl-C. The exit status is None if it did not end by itself.

    With `quiet_stdout`, what it prints goes to standard error.
    """
    supply, earlier = Supply(budget_watts, battery_wh), Baseline.open(baseline, limits)
    if shutil.which(command[0]) is None:
        raise EdgekitError(f"cannot run {command[0]}: it is not a program on the PATH or an executable file")
    with Recorder(sensor, host_root) as recorder:
        if earlier:
            earlier.require_comparable(recorder.machine, None, [shlex.join(command)])
        progress("Metering idle power, then the command" if recorder.sensor else "There is no power sensor")
        report = _run(command, recorder, supply, seconds, quiet_stdout)
    return earlier.judge(report) if earlier else report


def profile_log(
    path: Path,
    *,
    interval_s: float | None = None,
    budget_watts: float | None = None,
    battery_wh: float | None = None,
    baseline: Path | None = None,
    limits: Mapping[str, float] | None = None,
) -> Report:
    """Of tegrastats."""
    report = window_report(read_tegrastats(path, interval_s), Supply(budget_watts, battery_wh))
    if earlier := Baseline.open(baseline, limits):
        earlier.require_comparable(None, None, [path.name])
        return earlier.judge(report)
    return report


def _run(
    command: Sequence[str], recorder: Recorder, supply: Supply, seconds: float | None, quiet_stdout: bool
) -> Report:
    child, status = None, None
    stops: list[signal.Signals | None] = [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]
    try:
        with metered(recorder, shlex.join(command), supply, idle=True) as running:
            child = _start(command, quiet_stdout)
            try:
                status = child.wait(seconds)
            except subprocess.TimeoutExpired:
                pass
            except KeyboardInterrupt:
                stops[0] = (
                    None  # The terminal has sent it one too, and a second would cut its clean-up short.
                )
    finally:
        if child:  # After the window has closed, so that shutting down is not metered.
            _stop(child, stops)
    result = running.report.results[0].model_copy(update={"exit_status": status})
    return running.report.model_copy(update={"results": (result,)})


def _start(command: Sequence[str], quiet_stdout: bool) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(command, stdout=_STANDARD_ERROR if quiet_stdout else None)
    except OSError as error:
        raise EdgekitError(f"cannot run {command[0]}: {error.strerror}") from error


def _stop(child: "subprocess.Popen[bytes]", stops: Sequence[signal.Signals | None]) -> None:
    """Gently first, because a robot's application has motors to park. An ended child gets no signal."""
    for stop in stops:
        if stop:
            child.send_signal(stop)
        with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            child.wait(_GRACE_S)
            return

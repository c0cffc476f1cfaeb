"""A recording from the log of NVIDIA's tegrastats."""

import re
from datetime import datetime, timezone
from pathlib import Path

import numpy as np

from edgekit.arrays import Array
from edgekit.errors import EdgekitError
from edgekit.profiling.conditions import State
from edgekit.profiling.power.rails import LEAVES_OUT, rails_to_sum
from edgekit.profiling.power.trace import PowerTrace
from edgekit.profiling.recording import Recording, Window
from edgekit.profiling.records import SensorFacts

_STAMP = re.compile(r"\d\d-\d\d-\d{4} \d\d:\d\d:\d\d")
_RAIL = re.compile(r"\b(V[A-Z0-9_]+) (\d+)(?:mW)?/")  # Now, then averages since tegrastats began.
_TEMPERATURE = re.compile(r"\b(?!PMIC)\w+@(\d+(?:\.\d+)?)C")
_CPU_CLOCKS = re.compile(r"CPU \[([^]]*)\]")
_GPU_CLOCK = re.compile(r"GR3D_FREQ \d+%@\[?(\d+)")
_LONGEST_BRIDGE = 3.5
"""In intervals."""


def read_tegrastats(path: Path, interval_s: float | None = None) -> Recording:
    """`interval_s` is needed if the lines have no time stamps."""
    try:
        lines = path.read_text(errors="replace").splitlines()
    except OSError as error:
        raise EdgekitError(f"cannot read {path}: {error.strerror}") from error
    lines = [line for line in lines if "RAM " in line]
    readings = [{rail: int(milliwatts) for rail, milliwatts in _RAIL.findall(line)} for line in lines]
    if sum(map(bool, readings)) < 2:
        raise EdgekitError(
            f"{path} has fewer than two tegrastats lines with power rails; "
            "record it with sudo tegrastats --interval 200 --logfile FILE"
        )
    rails = rails_to_sum(set().union(*readings))
    times, interval_s = _times(path, lines, interval_s)
    watts = np.array([sum(reading.get(rail, np.nan) for rail in rails) for reading in readings]) / 1e3
    is_whole = ~np.isnan(watts)  # The last line is often cut short.
    return Recording(
        origin_s=0,
        machine=None,
        sensor=SensorFacts(name="tegrastats", rails=rails, leaves_out=LEAVES_OUT, resolution_s=interval_s),
        power=PowerTrace.of_watts(times[is_whole], watts[is_whole], _LONGEST_BRIDGE * interval_s),
        states=list(zip(times.tolist(), map(_state, lines), strict=True)),
        windows=[Window(path.name, 0, float(times[-1]))],
    )


def _times(path: Path, lines: list[str], interval_s: float | None) -> tuple[Array, float]:
    """Stamps are whole seconds, so lines are spaced evenly, except where the log was stopped and resumed."""
    jumps = np.diff([_stamp(line) for line in lines])
    known = jumps[jumps >= 0]
    is_break = (jumps < 0) | (jumps > 2 + 3 * (np.median(known) if len(known) else 0))
    regular = jumps[~is_break & ~np.isnan(jumps)]
    if interval_s is None:
        if regular.sum() < 2:
            raise EdgekitError(
                f"{path} has no time stamps, or spans too few seconds; give tegrastats' own --interval MS"
            )
        interval_s = float(regular.mean())
    steps = np.where(is_break, np.maximum(jumps, 2 * _LONGEST_BRIDGE * interval_s), interval_s)
    return np.concatenate([[0], np.cumsum(steps)]), interval_s


def _stamp(line: str) -> float:
    stamp = _STAMP.match(line)
    try:
        moment = datetime.strptime(stamp[0] if stamp else "", "%m-%d-%Y %H:%M:%S")
    except ValueError:
        return np.nan
    return moment.replace(tzinfo=timezone.utc).timestamp()


def _state(line: str) -> State:
    def greatest(numbers: list[str]) -> float | None:
        return max(map(float, numbers), default=None)

    return State(
        celsius=greatest(_TEMPERATURE.findall(line)),
        cpu_mhz=greatest(re.findall(r"@(\d+)", "".join(_CPU_CLOCKS.findall(line)))),
        gpu_mhz=greatest(_GPU_CLOCK.findall(line)),
    )

"""A recording in the Trace Event format, which Perfetto opens. Its times are in microseconds."""

import json
import math
from collections.abc import Iterator
from typing import Any, TypeAlias

from edgekit.profiling.recording import Recording
from edgekit.profiling.records import Result, Summary
from edgekit.profiling.timer import Latency

MOST_CALLS = 50_000
"""For each result. A small model makes more than a viewer can open."""

Event: TypeAlias = dict[str, Any]

_MACHINE = 1
_FIRST_TRACK = 1000  # Thread ids must differ from every process id, and across processes.
_COUNTERS = {"celsius": "temperature", "cpu_mhz": "CPU clock", "gpu_mhz": "GPU clock"}


def trace_json(summary: Summary, recording: Recording) -> str:
    events = list(_machine(recording))
    for index, result in enumerate(summary.results):
        process = _MACHINE + 1 + index
        events.append(_name("process_name", result.name, pid=process))
        if recording.latencies:
            events += _calls(recording.latencies[index], recording.origin_s, process)
        if result.layers:
            events += _layers(result, process)
    return json.dumps(
        {"traceEvents": events, "displayTimeUnit": "ms"}, allow_nan=False, separators=(",", ":")
    )


def _machine(recording: Recording) -> Iterator[Event]:
    def counter(name: str, time_s: float, **value: float) -> Event:
        time_us = round(1e6 * (time_s - recording.origin_s))
        return {"ph": "C", "name": name, "pid": _MACHINE, "ts": time_us, "args": value}

    track = _track(_MACHINE, 0)
    yield _name("process_name", "machine", pid=_MACHINE)
    yield _name("thread_name", "metered windows", **track)
    for window in recording.windows:
        start_us, end_us = (
            round(1e6 * (time - recording.origin_s)) for time in (window.start_s, window.end_s)
        )
        yield _slice(window.name, start_us, end_us - start_us, track)
    if recording.sensor:
        power = recording.power.averaged(recording.sensor.resolution_s)
        for time, watts in zip(power.edges_s.tolist(), power.watts.tolist(), strict=False):
            if not math.isnan(watts):
                yield counter("power", time, watts=watts)
    for time, state in recording.states:
        for field, name in _COUNTERS.items():
            if (value := getattr(state, field)) is not None:
                yield counter(name, time, **{field: value})


def _calls(latency: Latency, origin_s: float, process: int) -> Iterator[Event]:
    track = _track(process, 0)
    part = f", the first {MOST_CALLS} of {latency.count}" if latency.count > MOST_CALLS else ""
    yield _name("thread_name", f"calls{part}", **track)
    starts_us, lengths_us = 1e6 * (latency.starts_s[:MOST_CALLS] - origin_s), 1e3 * latency.samples_ms
    for start_us, length_us in zip(starts_us.tolist(), lengths_us.tolist(), strict=False):
        yield _slice("call", round(start_us, 3), round(length_us, 3), track)


def _layers(result: Result, process: int) -> Iterator[Event]:
    track = _track(process, 1)
    yield _name("thread_name", "layers (medians, end to end)", **track)
    start_ns = 0
    for layer in result.layers:
        length_ns = round(1e6 * layer.ms)
        details = layer.model_dump(exclude={"name", "ms"}, exclude_none=True)
        # One nanosecond apart, so that rounding cannot make neighbours overlap.
        yield _slice(layer.name, start_ns / 1e3, length_ns / 1e3, track) | {"args": details}
        start_ns += length_ns + 1


def _track(process: int, number: int) -> dict[str, int]:
    return {"pid": process, "tid": _FIRST_TRACK + 2 * process + number}


def _name(kind: str, name: str, **owner: int) -> Event:
    return {"ph": "M", "name": kind, **owner, "args": {"name": name}}


def _slice(name: str, start_us: float, length_us: float, track: dict[str, int]) -> Event:
    return {"ph": "X", "name": name, "ts": start_us, "dur": length_us, **track}

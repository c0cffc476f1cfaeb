"""A report in words. The terminal and the page show the same rows."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from edgekit.bundle import Accuracy
from edgekit.profiling.recording import TREND_SECONDS
from edgekit.profiling.records import Check, Conditions, LayerTime, Result, Span, Spread, Stream, Summary

NOT_MEASURED = "not measured"
LAYER_HEADINGS = ("Layer", "ms", "GMAC/s", "Precision", "Sparse", "Kernel")

Row: TypeAlias = tuple[str, ...]
Cells: TypeAlias = Iterator[tuple[str, str]]


def figure(value: float | None, unit: str = "") -> str:
    """To three significant digits, without an exponent."""
    if value is None:
        return NOT_MEASURED
    decimals = 2 - int(np.floor(np.log10(abs(float(f"{value:.3g}"))))) if value else 0
    return f"{value:,.{min(max(decimals, 0), 6)}f} {unit}".rstrip()


def result_sections(results: Sequence[Result]) -> dict[str, list[Row]]:
    """Each row is a label, then a cell for each result."""
    sections: dict[str, Callable[[Result], Cells]] = {
        "Camera loop": lambda result: stream_rows(result.stream) if result.stream else iter(()),
        "Latency": _latency,
        "Energy": _energy,
        "Model": _model,
        "Spikes": _spikes,
        "Running": _running,
    }
    tables = {}
    for title, cells_of in sections.items():
        columns = [dict(cells_of(result)) for result in results]
        fullest_first = sorted(columns, key=len, reverse=True)
        labels = dict.fromkeys(label for column in fullest_first for label in column)
        tables[title] = [(label, *(column.get(label, "-") for column in columns)) for label in labels]
    return {title: rows for title, rows in tables.items() if rows}


def context_rows(summary: Summary) -> list[Row]:
    rows: list[Row] = []
    if machine := summary.machine:
        rows += [
            ("Machine", f"{machine.name}; {machine.system}"),
            ("Power mode", machine.power_mode or "unknown"),
        ]
    if sensor := summary.sensor:
        rows += [("Sensor", f"{sensor.name}: {' + '.join(sensor.rails)}"), ("Not covered", sensor.leaves_out)]
    rows += [("Sensor" if sensor else "No sensor", problem) for problem in summary.sensor_problems]
    rows += [("Baseline", check_text(check)) for check in summary.checks]
    return rows + [("Note", note) for note in summary.notes]


def check_text(check: Check) -> str:
    change = NOT_MEASURED if check.change_percent is None else f"{check.change_percent:+.1f}%"
    verdict = "passed" if check.passed else "FAILED"
    return (
        f"{verdict}: {check.metric} of {check.name} is {change}, and the limit is {check.limit_percent:+g}%"
    )


def layer_row(layer: LayerTime) -> Row:
    sparse = "yes" if layer.ran_sparse else "2:4 weights, dense kernel" if layer.weights_2_4 else "no"
    rate = figure(layer.gmacs_per_s) if layer.gmacs_per_s else "-"
    return (
        layer.name,
        f"{layer.ms:.4f}",
        rate,
        layer.precision or "-",
        sparse if layer.macs else "-",
        layer.kernel,
    )


def accuracy_text(accuracy: Accuracy) -> str:
    """The one figure that export's gate judged."""
    if accuracy.bundle_score is not None and accuracy.source_score is not None:
        return f"{accuracy.metric} {accuracy.bundle_score:.2f}%, from {accuracy.source_score:.2f}%"
    if accuracy.drop:
        kind = "measured" if accuracy.labelled else "estimated"
        return f"{accuracy.metric} drop {accuracy.drop.value:.2f} points, {kind}"
    errors = accuracy.output_errors.values()
    return f"relative error {max(errors):.2g}" if errors else NOT_MEASURED


def stream_rows(stream: Stream) -> Cells:
    yield "Frames", f"{stream.frames:,}"
    yield "Rate", figure(stream.frames_per_s, "frames/s")
    yield f"Age from {stream.age_from}", _spread(stream.age)
    places = ", ".join(f"{count:,} before {stage}" for stage, count in stream.dropped_at.items())
    yield "Dropped", places or "0"
    yield "Without NIR", f"{stream.frames_without_nir:,}"
    rare = {
        "Skipped at the start": stream.skipped_at_start,
        "Damaged": stream.damaged,
        "Reconnections": stream.reconnections,
    }
    yield from ((label, f"{count:,}") for label, count in rare.items() if count)
    yield "Timestamps", ", ".join(f"{source}: {clock}" for source, clock in stream.clocks.items()) or "-"
    yield "Skew", _spread(stream.skew)
    for stage, spread in stream.stages.items():
        yield f"Time in {stage}", _spread(spread)
    yield "Energy per frame", figure(stream.mj_per_frame, "mJ")


def _spread(spread: Spread | None) -> str:
    if spread is None:
        return NOT_MEASURED
    return f"p50 {figure(spread.p50_ms)}, p99 {figure(spread.p99_ms)}, max {figure(spread.max_ms, 'ms')}"


def _latency(result: Result) -> Cells:
    if timing := result.latency:
        yield "p50", figure(timing.p50_ms, "ms")
        if timing.p50_interval_ms:
            yield "p50, 95% interval", " to ".join(map(figure, timing.p50_interval_ms)) + " ms"
        yield "p90", figure(timing.p90_ms, "ms")
        yield "p99", figure(timing.p99_ms, "ms")
        yield "Maximum", figure(timing.max_ms, "ms")
        yield "Calls timed", f"{timing.calls:,}"
        yield "Throughput", figure(timing.calls_per_s, "calls/s")
    if result.comparison:
        speedup = result.comparison.speedup
        yield "Speed against the first", f"{speedup.value:.2f}x ({speedup.low:.2f} to {speedup.high:.2f})"
    if pacing := result.pacing:
        yield "Missed deadlines", f"{pacing.missed:,} of {pacing.deadlines:,} at {pacing.rate_hz:g} Hz"
        yield "p99 from scheduled time", figure(pacing.response_p99_ms, "ms")
        yield "Maximum from scheduled time", figure(pacing.response_max_ms, "ms")
    if result.layer_pass_call_ms:
        total_ms = sum(layer.ms for layer in result.layers)
        yield (
            "Sum of layers",
            f"{figure(total_ms, 'ms')}, {total_ms / result.layer_pass_call_ms:.0%} of a call",
        )


def _energy(result: Result) -> Cells:
    energy = result.energy
    yield "Mean power", figure(energy.mean_watts if energy else None, "W")
    if energy:
        yield "Peak power", figure(energy.peak_watts, "W")
        yield "Idle power", figure(energy.idle_watts, "W")
        yield "Metered", f"{figure(energy.joules, 'J')} in {figure(energy.measured_s, 's')}"
    if result.latency:
        yield "Energy per call", figure(energy.mj_per_call if energy else None, "mJ")
    if result.latency and energy:
        yield "Energy per call, above idle", figure(energy.mj_per_call_above_idle, "mJ")
    if result.comparison and result.comparison.energy_ratio:
        yield "Energy against the first", f"{result.comparison.energy_ratio:.2f}x"
    if result.estimated_arithmetic_mj:
        yield "Estimate, arithmetic only", f"{result.estimated_arithmetic_mj:.2g} mJ"
    if (budget := result.budget) and budget.budget_watts:
        for name, watts in (("Mean", budget.mean_headroom_watts), ("Peak", budget.peak_headroom_watts)):
            over = ", OVER BUDGET" if watts and watts < 0 else ""
            yield f"{name} headroom to {budget.budget_watts:g} W", figure(watts, "W") + over
    if budget and budget.battery_wh:
        yield f"Runs on {budget.battery_wh:g} Wh for", figure(budget.battery_hours, "hours")


def _model(result: Result) -> Cells:
    if not (model := result.model):
        return
    yield "Backend", f"{model.backend}, threads={model.threads}"
    yield "Input", ", ".join("x".join(map(str, shape)) or "scalar" for shape in model.inputs.values())
    yield "Accuracy", accuracy_text(model.accuracy) if model.accuracy else NOT_MEASURED
    if model.accuracy:
        yield "Samples judged", f"{model.accuracy.samples:,}, from {model.accuracy.sources:,} files or rows"
    if model.sparse_share is not None:
        yield "Multiply-adds in 2:4 layers", f"{model.sparse_share:.0%}"
    if macs := sum(layer.macs for layer in result.layers):
        sparse = sum(layer.macs for layer in result.layers if layer.ran_sparse)
        yield "Multiply-adds in sparse kernels", f"{sparse / macs:.0%}"
    if model.size_bytes:
        yield "File size", figure(model.size_bytes / 1e6, "MB")


def _spikes(result: Result) -> Cells:
    if not (spikes := result.spikes):
        return
    yield "Steps", str(spikes.steps)
    yield "Pipeline latency", f"{spikes.latency_steps:,} steps; an input every {spikes.steps}"
    yield "Neurons", f"{spikes.neurons:,} in {len(spikes.layers)} layers"
    yield "Spikes per neuron", figure(spikes.spikes_per_neuron)
    yield "Synaptic operations", f"{spikes.synaptic_operations:,}"
    yield "Multiply-adds on real values", f"{spikes.real_macs:,}"
    for estimate in spikes.estimates:
        share = estimate.memory_mj / estimate.total_mj
        yield f"Estimate, {estimate.network}", f"{estimate.total_mj:.2g} mJ, {share:.1%} of it memory"


def _running(result: Result) -> Cells:
    if result.seconds is not None:
        yield "Duration", figure(result.seconds, "s")
    if result.exit_status is not None:
        yield "Exit status", str(result.exit_status)
    if startup := result.startup:
        where = "" if startup.in_new_process else " (this process)"
        yield f"Load{where}", figure(startup.load_ms, "ms")
        yield f"First call{where}", figure(startup.first_call_ms, "ms")
        yield (
            f"Peak memory{where}",
            figure(startup.peak_memory_bytes and startup.peak_memory_bytes / 1e6, "MB"),
        )
    conditions = result.conditions
    yield "Temperature", _span(conditions.celsius, "°C")
    if result.seconds is not None and conditions.celsius:
        yield "Temperature settled", _settled(conditions)
    for name, clock in (("CPU clock", conditions.cpu_mhz), ("GPU clock", conditions.gpu_mhz)):
        if clock:
            yield name, _span(clock, "MHz")
    throttles = conditions.throttled_by
    yield "Throttling", NOT_MEASURED if throttles is None else ", ".join(throttles) or "none"


def _span(span: Span | None, unit: str) -> str:
    if span is None:
        return NOT_MEASURED
    return f"{' to '.join(dict.fromkeys([f'{span.least:.0f}', f'{span.greatest:.0f}']))} {unit}"


def _settled(conditions: Conditions) -> str:
    if conditions.celsius_per_minute is None:
        return f"unknown: run for over {TREND_SECONDS} s"
    answer = "yes" if conditions.temperature_settled else "no"
    return f"{answer}: {conditions.celsius_per_minute:+.1f} °C a minute"

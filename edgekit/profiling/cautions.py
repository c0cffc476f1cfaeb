"""What a reader must know before trusting a figure."""

from collections.abc import Iterator, Sequence

from edgekit.profiling.records import Result, SensorFacts

_LEAST_CALLS_FOR_P99 = 100
_LEAST_COVERED_SHARE = 0.98
_LAYER_SUM_TOLERANCE = 0.1


def cautions(results: Sequence[Result], sensor: SensorFacts | None) -> list[str]:
    return [f"{result.name}: {text}." for result in results for text in _cautions(result, sensor)]


def _cautions(result: Result, sensor: SensorFacts | None) -> Iterator[str]:
    if result.latency and result.latency.calls < _LEAST_CALLS_FOR_P99:
        yield f"{result.latency.calls} calls are too few for a p99; time it for longer"
    if result.layer_pass_call_ms:
        share = sum(layer.ms for layer in result.layers) / result.layer_pass_call_ms
        if share < 1 - _LAYER_SUM_TOLERANCE:
            yield f"the layers are {share:.0%} of a call; the rest is copies, launches or waits for a core"
        elif share > 1 + _LAYER_SUM_TOLERANCE:
            yield f"the layers add up to {share:.0%} of a call, because timing each one slows it"
    if result.conditions.throttled_by:
        yield f"the machine was throttled ({', '.join(result.conditions.throttled_by)})"
    if result.conditions.temperature_settled is False:
        yield "the temperature had not settled, so power and speed may still change"
    energy = result.energy
    if sensor and not energy:
        yield f"energy is not measured, because the sensor gave under {sensor.resolution_s:g} s of readings"
    if sensor and energy:
        if energy.measured_s < _LEAST_COVERED_SHARE * energy.window_s:
            yield (
                f"readings cover only {energy.measured_s:.1f} s of {energy.window_s:.1f} s; "
                "power and energy are for that part"
            )
        if energy.window_s < sensor.least_window_s:
            yield f"{energy.window_s:.1f} s is short for the sensor; meter {sensor.least_window_s:g} s"
        if energy.had_settled is False:
            yield "power was not steady before its window opened"

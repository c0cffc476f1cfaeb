"""Checks the profiler on this machine: python -m benchmarks.profiler BUNDLE [--threads 1]

It compares the reported median with timeit's, the layers with the whole call, and calls made while power is
being sampled with calls made while it is not. Where there is no sensor, --host-root can name a folder that is
laid out like one.
"""

import statistics
import time
import timeit
from functools import partial
from pathlib import Path

import typer

import edgekit
from edgekit.data import synthetic_inputs

IDLE_SECONDS = 3


def main(
    bundle: Path, backend: str = "auto", threads: int = 1, rounds: int = 10, host_root: Path = Path("/")
) -> None:
    with edgekit.load(bundle, backend, threads) as engine:
        call = partial(engine, *synthetic_inputs(engine.inputs, engine.manifest.preprocessing).values())

        def times_ms(calls: int) -> list[float]:
            return [1e3 * seconds for seconds in timeit.repeat(call, number=1, repeat=calls)]

        half_second = max(round(500 / min(times_ms(10))), 5)
        medians, layer_sums, sampling = [], [], []
        for _ in range(rounds):
            before = times_ms(half_second)
            result = edgekit.profile(engine, seconds=1, sensor="none").results[0]
            medians.append(result.latency.p50_ms / statistics.median(before + times_ms(half_second)))
            layer_sums.append(sum(layer.ms for layer in result.layers) / result.latency.p50_ms)

            before = times_ms(half_second)
            with edgekit.meter(host_root=host_root) as meter:
                sampled = times_ms(2 * half_second)
            # Means, because the sampler delays only some of the calls.
            sampling.append(statistics.mean(sampled) / statistics.mean(before + times_ms(half_second)))

    print(f"{bundle.name} on {engine.backend}, threads={threads}: p50 {result.latency.p50_ms:.3g} ms")
    sensor = meter.report.sensor
    for name, ratios in (
        ("reported p50 against timeit's", medians),
        ("sum of layers against p50", layer_sums),
        (f"while sampling {sensor.name if sensor else 'no sensor'}", sampling),
    ):
        low, middle, high = (f"{ratio - 1:+.2%}" for ratio in statistics.quantiles(ratios))
        print(f"  {name:30} {middle} (quartiles of {rounds} rounds: {low} and {high})")

    # The difference above is within the noise of most machines. This is the same cost, seen directly.
    with edgekit.meter(host_root=host_root):
        start = time.process_time()
        time.sleep(IDLE_SECONDS)
        print(f"  {'the sampler uses':30} {(time.process_time() - start) / IDLE_SECONDS:.2%} of one core")


if __name__ == "__main__":
    typer.run(main)

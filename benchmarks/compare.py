"""Bundles beside ONNX Runtime and OpenVINO in one process, with accuracy beside speed."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import edgekit
from benchmarks import peers
from benchmarks.accuracy import accuracies, as_runner, kept_outputs, outputs_on
from benchmarks.machine import describe, peak_gmacs
from benchmarks.reference import WORK, float_model, outputs_path
from edgekit.bundle import open_bundle
from edgekit.data import open_dataset, synthetic_inputs
from edgekit.profiling.timer import time_calls

PEER_CALIBRATION_SAMPLES = 300
"""NNCF's own default."""


def main(
    model: Annotated[str, typer.Argument(help="The source model, as given to `edgekit export`.")],
    bundles: Annotated[list[Path], typer.Argument(help="Bundles that were exported from it.")],
    calib: Annotated[Path | None, typer.Option(help="Without it, the peers run in float.")] = None,
    val: Annotated[Path | None, typer.Option(help="Data to measure accuracy on.")] = None,
    threads: Annotated[
        list[int] | None, typer.Option(help="May be repeated.", show_default="1 and 2")
    ] = None,
    shape: Annotated[str | None, typer.Option(help="Of the input to time, such as 8,3,224,224.")] = None,
    backend: str = "auto",
    openvino: Annotated[bool, typer.Option(help="Whether OpenVINO takes part.")] = True,
    seconds: Annotated[float, typer.Option(help="Of timing, for each contender.")] = 3.0,
    rounds: int = 10,
    work: Annotated[Path, typer.Option(help="Where the peers' models are kept.")] = WORK,
) -> None:
    manifest = open_bundle(bundles[0]).manifest
    source = float_model(model, manifest, work, calib)
    rivals = peers.float_peers(source)[: 1 + openvino]
    if calib is not None:
        data = open_dataset(calib, manifest.inputs, manifest.preprocessing).shuffled()
        data = data.select(range(min(len(data), PEER_CALIBRATION_SAMPLES)))
        is_transformer = any(layer.op == "MatMul" for layer in manifest.layers)
        rivals[1:] = peers.int8_peers(
            source, lambda: (sample.inputs for sample in data), is_transformer, openvino
        )

    usual = synthetic_inputs(manifest.inputs, manifest.preprocessing)
    scores: dict[str, str] = {}
    if val is not None:
        held_out, outputs = open_dataset(val, manifest.inputs, manifest.preprocessing), {}
        for peer in rivals:
            kept = outputs_path(source, peer.name, val)
            outputs[peer.name] = kept_outputs(kept, held_out, peer.open(peer.path, usual, 1))
        for path in bundles:
            with edgekit.load(path, backend) as engine:
                outputs[path.name] = outputs_on(held_out, as_runner(engine))
        scores = accuracies(outputs, held_out)

    sizes = None if shape is None else tuple(map(int, shape.split(",")))
    feed = {name: array if sizes is None else np.resize(array, sizes) for name, array in usual.items()}
    print(f"{model} on {describe()}, whose peak is {peak_gmacs(False):.0f} dense INT8 GMAC/s a core")
    for count in threads or [1, 2]:
        engines = {path.name: edgekit.load(path, backend, count) for path in bundles}
        calls: dict[str, Callable[[], object]] = {
            peer.name: functools.partial(peer.open(peer.path, feed, count), feed) for peer in rivals
        }
        calls |= {name: functools.partial(engine, *feed.values()) for name, engine in engines.items()}
        latencies = time_calls(calls, seconds=seconds, rounds=rounds, pause_s=0.15)
        fastest = min(latencies[peer.name].p50_ms for peer in rivals)
        print(f"\n{f'{count} thread(s)':42}{'p50 ms':>9}{'p99 ms':>9}{'speed':>8}")
        for name, latency in latencies.items():
            label = f"{name} ({engines[name].backend})" if name in engines else name
            speed = fastest / latency.p50_ms
            print(
                f"{label:42}{latency.p50_ms:9.4g}{latency.p99_ms:9.4g}{speed:7.2f}x  {scores.get(name, '')}"
            )
        for engine in engines.values():
            engine.close()


if __name__ == "__main__":
    typer.run(main)

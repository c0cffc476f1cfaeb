"""What a model loses as a spiking network, and what rate coding loses on the same weights and thresholds."""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import edgekit
from benchmarks import peers
from benchmarks.accuracy import accuracies, as_runner, kept_outputs, outputs_on
from benchmarks.reference import WORK, float_model, outputs_path
from edgekit.bundle import open_bundle
from edgekit.data import Dataset, open_dataset
from edgekit.profiling.energy_model import spiking_estimates
from edgekit.spiking import SpikingNetwork

_RECORDED_SAMPLES = 8


def main(
    model: Annotated[str, typer.Argument(help="The source model, as given to `edgekit export`.")],
    calib: Annotated[Path, typer.Option(help="What export fits.")],
    val: Annotated[Path, typer.Option(help="Labelled data that export does not see.")],
    steps: Annotated[list[int], typer.Option(help="Repeat for each bundle.")] = [16, 8, 4],  # noqa: B006
    rate_samples: Annotated[int, typer.Option(help="Rate coding is slow, so it gets only so many.")] = 130,
    work: Annotated[Path, typer.Option(help="Where the bundles and the float outputs are kept.")] = WORK,
) -> None:
    work.mkdir(parents=True, exist_ok=True)
    for count in steps:
        path, started = work / f"{Path(model).name.replace(':', '-')}-{count}.edgekit", time.process_time()
        if not path.exists():
            edgekit.export_model(model, path, calib=calib, spiking=count, max_drop=100)
            print(f"exported {path} in {time.process_time() - started:.0f} s of CPU time")
        manifest = open_bundle(path).manifest
        data = open_dataset(val, manifest.inputs, manifest.preprocessing)
        source = peers.float_peers(float_model(model, manifest, work, None))[0]
        run = source.open(source.path, data[0].inputs, 1)
        expected = kept_outputs(outputs_path(source.path, source.name, val), data, run)
        with edgekit.load(path, threads=1) as engine:
            scores = accuracies({"float": expected, "bundle": outputs_on(data, as_runner(engine))}, data)
        print(f"{count} steps on {engine.backend}: {scores}; export estimated {manifest.accuracy.drop}")
        print(f"  {_activity(path, data)}", flush=True)
        # A train of 2^steps spikes has as many levels as this bundle was calibrated and corrected for.
        if count == min(steps) and rate_samples:
            picks = np.linspace(0, len(data), min(rate_samples, len(data)), endpoint=False).astype(int)
            with SpikingNetwork(path, rate_steps=2**count) as network:
                outputs = {
                    "float": [expected[0][picks]],
                    "rate": outputs_on(data.select(picks), as_runner(network)),
                }
            print(
                f"  rate-coded, {network.steps} steps: {accuracies(outputs, data.select(picks))}", flush=True
            )


def _activity(path: Path, data: Dataset) -> str:
    figures = []
    with SpikingNetwork(path, kernels=False) as network:
        for position in np.linspace(0, len(data) - 1, _RECORDED_SAMPLES).astype(int):
            activity = network.record(*data[position].inputs.values())
            estimates = spiking_estimates(activity, network.manifest.layers[0].precision)
            figures.append([activity.spikes_per_neuron, *(estimate.total_mj for estimate in estimates)])
    spikes, *energies = np.mean(figures, axis=0)
    named = ", ".join(f"{each.network} {mj:.3g}" for each, mj in zip(estimates, energies, strict=True))
    return f"latency {network.latency_steps} steps, {spikes:.2f} spikes per neuron, estimated mJ: {named}"


if __name__ == "__main__":
    typer.run(main)

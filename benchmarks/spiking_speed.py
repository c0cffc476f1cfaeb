"""The three ways to run a spiking bundle, on one thread, and whether they send the same spikes."""

from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer

import edgekit
from benchmarks import machine
from edgekit.profiling.figures import BATCHES, speedup
from edgekit.profiling.timer import time_calls
from edgekit.spiking import SpikingNetwork


def main(
    bundle: Annotated[Path, typer.Argument(help="From `edgekit export --spiking`.")],
    picture: Annotated[Path, typer.Argument(help="The input.")],
    seconds: Annotated[float, typer.Option(help="For each way.")] = 4,
) -> None:
    torch.set_num_threads(1)
    with (
        edgekit.load(bundle, threads=1) as deployed,
        SpikingNetwork(bundle) as stepped,
        torch.inference_mode(),
    ):
        x, module, heard = deployed.preprocess(picture), stepped.to_snntorch(), {}
        planar = torch.from_numpy(x)
        # snntorch gets whichever layout suits torch's convolutions better.
        by_pixel = stepped.to_snntorch().to(memory_format=torch.channels_last)
        interleaved = planar.contiguous(memory_format=torch.channels_last)
        module(planar, spikes=heard)
        layers = stepped.record(x).layers
        differing = sum(np.count_nonzero(heard[layer.name].numpy() != layer.spikes) for layer in layers)
        calls = {
            "snntorch": lambda: module(planar),
            "snntorch, channels last": lambda: by_pixel(interleaved),
            "stepped": lambda: stepped(x),
            f"deployed on {deployed.backend}": lambda: deployed(x),
        }
        latencies = time_calls(calls, seconds=seconds, rounds=BATCHES)
    print(machine.describe())
    print(f"{differing} of {sum(layer.spikes.size for layer in layers):,} spikes and silences differ")
    peer = min(list(latencies.values())[:2], key=lambda latency: latency.p50_ms)
    for name, latency in latencies.items():
        print(f"{name}: {latency.p50_ms:.1f} ms, speed-up {speedup(peer, latency)}")


if __name__ == "__main__":
    typer.run(main)

"""The `Fuser` beside the same network in OpenVINO and ONNX Runtime, or its time for each pixel by size.

python -m benchmarks.fusion_speed DATA/train [--no-peers]
"""

import functools
import hashlib
import resource
import tempfile
import time
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer

from benchmarks import peers
from benchmarks.fusion_quality import dark_frame
from benchmarks.machine import describe
from edgekit.arrays import Array
from edgekit.bundle import open_bundle
from edgekit.graph.dequantise import dequantised
from edgekit.graph.io import read_model, serialize
from edgekit.models.fusion.pairs import Pair, read_pairs
from edgekit.profiling.timer import time_calls
from edgekit.streaming.fuser import SHIPPED, Fuser

SIZES = [(640, 480), (1280, 720), (1920, 1080), (3840, 2160)]
CALIBRATION_FRAMES = 8


def main(
    data: Annotated[Path, typer.Argument(help="Pairs in rgb/ and nir/, which calibrate the peers.")],
    model: Path = SHIPPED,
    threads: int = 2,
    seconds: Annotated[float, typer.Option(help="Of timing, for each contender.")] = 3.0,
    with_peers: Annotated[bool, typer.Option("--peers/--no-peers")] = True,
    work: Annotated[Path, typer.Option(help="Where the peers' models are kept.")] = Path("build/fusion"),
) -> None:
    pairs = read_pairs(data)[:CALIBRATION_FRAMES]
    print(f"{describe()}, {threads} thread(s)")
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as cache, Fuser(model, threads=threads, cache_dir=cache) as fuser:
        print(f"The very first load takes {time.perf_counter() - started:.1f} s")
        if with_peers:
            against_peers(fuser, model, pairs, seconds, work)
            return
        print(f"{'Size':12}{'p50 ms':>9}{'ns a pixel':>12}{'peak MiB':>10}{'compile s':>11}")
        for size in SIZES:
            started = time.perf_counter()
            fuser.prepare(size[1], size[0])
            compiling = time.perf_counter() - started
            call = functools.partial(fuser, *frames(pairs[0], size)[:2])
            (latency,) = time_calls({"": call}, seconds=seconds).values()
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            label, each = "x".join(map(str, size)), 1e6 * latency.p50_ms / np.prod(size)
            print(f"{label:12}{latency.p50_ms:9.1f}{each:12.1f}{peak:10.0f}{compiling:11.1f}")


def frames(pair: Pair, size: tuple[int, int]) -> tuple[Array, Array, float]:
    dark, gain = dark_frame(pair, 0)
    return cv2.resize(dark, size, interpolation=cv2.INTER_NEAREST), cv2.resize(pair.nir, size), gain


def against_peers(fuser: Fuser, model: Path, pairs: list[Pair], seconds: float, work: Path) -> None:
    """Each peer quantises the bundle's own weights with its own tool, and gets the same uint8 graph."""
    feeds = [
        {"colour": dark[None], "nir": nir[None, ..., None], "gain": np.full((1, 1, 1, 1), gain, np.float32)}
        for dark, nir, gain in (frames(pair, SIZES[0]) for pair in pairs)
    ]
    graph = open_bundle(model).model_bytes()
    source = work / hashlib.sha256(graph).hexdigest()[:16] / "float.onnx"
    source.parent.mkdir(parents=True, exist_ok=True)
    source.write_bytes(serialize(dequantised(read_model(graph))))
    rivals = [*peers.float_peers(source), *peers.int8_peers(source, lambda: iter(feeds), False, True)]
    (stored := source.with_name("bundle.onnx")).write_bytes(graph)
    rivals.append(peers.Peer("OpenVINO, the bundle's Q/DQ", stored, rivals[-1].open))

    calls = {f"Fuser ({fuser.engine.backend})": functools.partial(fuser, *frames(pairs[0], SIZES[0])[:2])}
    for peer in rivals:
        calls[peer.name] = functools.partial(peer.open(peer.path, feeds[0], fuser.engine.threads), feeds[0])
    latencies = time_calls(calls, seconds=seconds, rounds=10, pause_s=0.15)
    ours = next(iter(latencies.values())).p50_ms
    print(f"{'640x480':30}{'p50 ms':>9}{'p99 ms':>9}{'frames/s':>10}{'time':>8}")
    for name, latency in latencies.items():
        median = latency.p50_ms
        print(f"{name:30}{median:9.1f}{latency.p99_ms:9.1f}{1000 / median:10.1f}{median / ours:7.2f}x")


if __name__ == "__main__":
    typer.run(main)

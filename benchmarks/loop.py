"""The camera loop: live, overloaded, from files against a plain loop, and over many frames.

    python -m benchmarks.loop live overload files memory

It needs the camera and demo extras, and GStreamer. Ages are read by a callback, so they include the hand-over
to a sink, which the loop's own figure does not.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import av
import cv2
import numpy as np
import onnxruntime
import skimage

import edgekit
from edgekit.bundle import open_bundle
from edgekit.graph.dequantise import dequantised
from edgekit.graph.io import read_model, serialize
from edgekit.models.fusion.protocol import darken
from edgekit.profiling.rows import stream_rows
from edgekit.profiling.timer import time_calls
from edgekit.streaming import Fuser, FusionLoop, PushSource
from edgekit.streaming.fuser import SHIPPED

WIDTH, HEIGHT = 640, 480
FILE_FRAMES = 150


def cameras(width: int = WIDTH, height: int = HEIGHT, *, live: bool = True) -> list[str]:
    """Moving test cards with a noisy corner, in the formats of a USB camera. They are not synchronised."""
    source = f"videotestsrc is-live={live} horizontal-speed=2 ! video/x-raw,width={width},height={height}"
    return [f"{source},framerate=30/1,format={layout}" for layout in ("YUY2", "GRAY8")]


def night(count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """A pan across a photograph, with fresh noise in each frame."""
    wide, random = (
        cv2.resize(skimage.data.coffee()[..., ::-1], (WIDTH + count, HEIGHT)),
        np.random.default_rng(0),
    )
    views = (wide[:, left : left + WIDTH] for left in range(count))
    return [(darken(view, 4.0, random)[0], cv2.cvtColor(view, cv2.COLOR_BGR2GRAY)) for view in views]


def percentiles(ages_s: list[float]) -> str:
    return "p50 {:.1f}, p99 {:.1f}, max {:.1f} ms".format(*1e3 * np.percentile(ages_s, [50, 99, 100]))


def live(fuser: Fuser, folder: Path, seconds: float) -> None:
    for _ in range(3):
        ages_s: list[float] = []
        sinks = [
            lambda result, add=ages_s.append: add(time.monotonic() - result.timestamp_s),
            folder / "a.mp4",
        ]
        figures = FusionLoop(*cameras(), fuser=fuser, sinks=sinks).run(seconds)
        print(f"Live: {figures.frames} frames, {figures.dropped} dropped; age {percentiles(ages_s)}")
        print("  " + "; ".join(f"{label}: {text}" for label, text in stream_rows(figures)))


def overload(fuser: Fuser, folder: Path, seconds: float) -> None:
    """Frames are pushed, since drawing test cards at this rate would itself take a core."""
    ((color, nir),), sources, ages_s = night(1), (PushSource(), PushSource()), []
    inference_ms = time_calls({0: lambda: fuser(color, nir)}, seconds=2)[0].p50_ms
    sinks = [lambda result: ages_s.append(time.monotonic() - result.timestamp_s), folder / "a.mp4"]
    with FusionLoop(*sources, fuser=fuser, sinks=sinks).start() as loop:
        for _ in edgekit.Pacer(3e3 / inference_ms).ticks(seconds):
            now = time.monotonic()
            sources[0].push(color, now)
            sources[1].push(nir, now)
    figures = loop.figures()
    print(
        f"Overload: an inference takes {inference_ms:.1f} ms alone and {figures.stages['fusion'].p50_ms:.1f}"
        f" in the loop; fed {3e3 / inference_ms:.0f} pairs/s, it fused {figures.frames} and dropped "
        f"{figures.dropped}; age {percentiles(ages_s)}"
    )


def files(fuser: Fuser, folder: Path, _: float) -> None:
    videos = [folder / "rgb.mp4", folder / "nir.mp4"]
    for path, images in zip(videos, zip(*night(FILE_FRAMES), strict=True), strict=True):
        with av.open(str(path), "w") as container:
            stream = container.add_stream("libx264", 30, {"preset": "veryfast"}, width=WIDTH, height=HEIGHT)
            for image in images:
                picture = av.VideoFrame.from_ndarray(image, "bgr24" if image.ndim == 3 else "gray")
                container.mux(stream.encode(picture))
            container.mux(stream.encode(None))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = fuser.engine.threads
    graph = serialize(dequantised(read_model(open_bundle(SHIPPED).model_bytes())))
    session = onnxruntime.InferenceSession(graph, options)

    def plain() -> int:
        colors, nirs = (cv2.VideoCapture(str(path)) for path in videos)
        writer = cv2.VideoWriter(str(folder / "b.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 30, (WIDTH, HEIGHT))
        gain, count = np.full((1, 1, 1, 1), 6, np.float32), 0
        while (color := colors.read()[1]) is not None:
            nir = cv2.cvtColor(nirs.read()[1], cv2.COLOR_BGR2GRAY)[None, ..., None]
            writer.write(session.run(None, {"colour": color[None], "nir": nir, "gain": gain})[0][0])
            count += 1
        writer.release()
        return count

    def ours() -> int:
        return FusionLoop(*videos, fuser=fuser, sinks=[folder / "a.mp4"]).run().frames

    for loop in (plain, ours) * 2:
        start = time.perf_counter()
        count = loop()
        print(
            f"Files, {loop.__name__}: {count} frames at {count / (time.perf_counter() - start):.1f} a second"
        )


def memory(fuser: Fuser, folder: Path, _: float) -> None:
    """Small frames, since a leak for each frame shows as well in them."""

    def weigh(result: edgekit.streaming.Result) -> None:
        if (result.index + 1) % 5000 == 0:
            resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            print(f"Memory after {result.index + 1} frames: {resident / 1e6:.1f} MB")

    sinks = [weigh, folder / "a.mp4", folder / "a.jsonl", "preview:0"]
    FusionLoop(*cameras(64, 48, live=False), fuser=fuser, sinks=sinks, max_frames=50_000).run()


def main() -> None:
    parts = {part.__name__: part for part in (live, overload, files, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--seconds", type=float, default=40)
    options = parser.parse_args()
    cv2.setNumThreads(1)  # As edgekit fuse does.
    with Fuser() as fuser, tempfile.TemporaryDirectory() as folder:
        fuser.prepare(HEIGHT, WIDTH)
        for name in options.parts:
            parts[name](fuser, Path(folder), options.seconds)


if __name__ == "__main__":
    main()

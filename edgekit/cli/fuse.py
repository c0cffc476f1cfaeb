"""`edgekit fuse`."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import edgekit
from edgekit.cli.options import (
    BackendOption,
    HostRootOption,
    JsonOption,
    SensorOption,
    ThreadsOption,
    backend_choice,
    positive_option,
)

if TYPE_CHECKING:
    from edgekit.streaming import Mosaic

SOURCES = """\b
A SOURCE, and the options that may follow it after commas:
  /dev/video0 or 0    a V4L2 or USB camera     size=1280x720,fps=30,format=MJPG
  csi:0               a Jetson CSI camera      size=1280x720,fps=30
  'v4l2src ! ...'     a GStreamer pipeline
  rtsp://...          a network camera
  night.mp4           a video
  frames/             images, or one image     fps=30
  drive.bag, drive/   a ROS 1 or ROS 2 bag     topic=/camera/image_raw
Any takes bits=10, offset_ms=-20 and stall_s=5."""

RgbOption = Annotated[str, typer.Option(metavar="SOURCE", help="The colour camera or recording.")]
NIR_HELP = "The near-infrared camera or recording."


def fuse(
    rgb: RgbOption,
    output: Annotated[
        list[str],
        typer.Option(
            "--output",
            "-o",
            metavar="SINK",
            help="A video, an image, a folder, a .jsonl log, or preview[:[HOST:]PORT]. May be repeated.",
        ),
    ],
    nir: Annotated[str | None, typer.Option(metavar="SOURCE", help=NIR_HELP)] = None,
    mosaic: Annotated[
        str | None,
        typer.Option(
            metavar="PATTERN",
            help="In place of --nir: the colour source is raw RGB-IR, such as BGRG/GIGI/RGBG/GIGI. "
            "Options: black_level=64,crosstalk=0.8,red=1.5,blue=2.",
        ),
    ] = None,
    registration: Annotated[
        Path | None, typer.Option(metavar="RIG.json", help="From edgekit register.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="BUNDLE", help="Fusion weights. By default, the shipped ones.")
    ] = None,
    detector: Annotated[
        Path | None,
        typer.Option(metavar="BUNDLE", help="Find boxes in each fused frame. From export --detector."),
    ] = None,
    counter: Annotated[
        Path | None, typer.Option(metavar="BUNDLE", help="Count the people in each fused frame.")
    ] = None,
    gain: Annotated[
        float | None, positive_option("--gain", "FACTOR", "By default, automatic exposure.")
    ] = None,
    tolerance: Annotated[float, typer.Option(min=0, metavar="MS", help="The most skew in a pair.")] = 50,
    reconnect: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How long to try a lost colour camera; or inf.")
    ] = 30,
    frames: Annotated[int | None, typer.Option(min=1, metavar="COUNT", help="Stop after this many.")] = None,
    seconds: Annotated[float | None, positive_option("--seconds", "SECONDS", "Stop after this long.")] = None,
    side_by_side: Annotated[
        bool, typer.Option("--side-by-side", help="Write colour, NIR and fused, with any boxes or heat map.")
    ] = False,
    image_format: Annotated[
        str, typer.Option(metavar="NAME", help="For a folder: png, jpg, tiff...")
    ] = "png",
    backend: BackendOption = "auto",
    threads: ThreadsOption = None,
    sensor: SensorOption = "auto",
    host_root: HostRootOption = Path("/"),
    html: Annotated[Path | None, typer.Option(metavar="OUT.html", help="Write a profiling report.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Fuse a dark colour stream with a near-infrared one."""
    if (nir is None) == (mosaic is None):
        raise typer.BadParameter("give one of --nir SOURCE and --mosaic PATTERN")
    if html and html.suffix.lower() not in (".html", ".htm"):
        raise typer.BadParameter("the name must end in .html", param_hint="--html")
    choice, streaming = backend_choice(backend), edgekit.streaming
    make_loop = streaming.FusionLoop  # First, since it says so if the camera extra is missing.

    import cv2

    from edgekit.cli.fuse_output import finish, watching
    from edgekit.progress import ProgressDisplay
    from edgekit.streaming.sinks.base import require_writable
    from edgekit.tasks import Detector
    from edgekit.tasks.crowd import CrowdCounter

    cv2.setNumThreads(1)  # Its pool would compete with the engine's.
    if html:
        require_writable(html)
    sources = [streaming.open_source(source) for source in (rgb, nir) if source is not None]
    sinks = [
        streaming.open_sink(sink, side_by_side=side_by_side, image_format=image_format) for sink in output
    ]
    # Before any model is loaded, which the first time takes seconds, or minutes on TensorRT.
    rig = streaming.Registration.load(registration) if registration else None
    layout = None if mosaic is None else _mosaic(mosaic)
    named = {"detector": (Detector, detector), "counter": (CrowdCounter, counter)}
    with ExitStack() as opened:
        with ProgressDisplay() as progress, progress.stage("Loading models"):
            steps = {
                name: step(opened.enter_context(edgekit.load(bundle, choice, threads)))
                for name, (step, bundle) in named.items()
                if bundle
            }
            fuser = opened.enter_context(streaming.Fuser(model, backend=choice, threads=threads))
        loop = make_loop(
            *sources,
            sinks=sinks,
            steps=steps,
            registration=rig,
            mosaic=layout,
            fuser=fuser,
            gain=gain,
            tolerance_ms=tolerance,
            reconnect_s=reconnect,
            max_frames=frames,
            sensor=sensor,
            host_root=host_root,
        )
        with watching(loop):
            loop.run(seconds)
    finish(loop, fuser.engine.backend, html=html, as_json=as_json)


def _mosaic(text: str) -> "Mosaic":
    pattern, *options = text.split(",")
    try:
        numbers = {name: float(value) for name, value in (option.split("=") for option in options)}
        balance = (numbers.pop("red", 1), numbers.pop("blue", 1)) if {"red", "blue"} & set(numbers) else None
        return edgekit.streaming.Mosaic(pattern.upper(), white_balance=balance, **numbers)
    except (ValueError, TypeError):
        raise typer.BadParameter(
            "its options are black_level, crosstalk, red and blue, each with =NUMBER", param_hint="--mosaic"
        ) from None

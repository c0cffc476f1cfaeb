import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from edgekit.streaming import Fuser, Registration
from tests.profiling.benches import OrinNano
from tests.support.cameras import (
    HEIGHT,
    PATIENCE_S,
    WIDTH,
    children,
    is_alive,
    needs_gstreamer,
    number_in,
    numbered,
    one_box,
    pipeline,
    play,
    save_bag,
    save_images,
    save_video,
    scene,
    until,
)

QUICK = "--backend", "onnxruntime", "--threads", 1
"""It has nothing to compile."""


def panes(folder):
    return [np.hsplit(cv2.imread(str(path)), 3) for path in sorted(Path(folder).iterdir())]


def logged(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_two_folders_give_what_the_fuser_gives(edgekit):
    pairs = {f"{name}.png": scene(seed, WIDTH, HEIGHT) for seed, name in enumerate(["hall", "yard"])}
    save_images("rgb", {name: color // 8 for name, (color, _) in pairs.items()})
    save_images("nir", {name: nir for name, (_, nir) in pairs.items()})
    result = edgekit("fuse", "--rgb", "rgb", "--nir", "nir", "-o", "out", "--gain", 8, "--html", "a.html")
    assert result.status == 0
    assert all(label in result.out for label in ("Age from arrival", "Time in fusion", "Energy per frame"))
    assert "Camera loop" in Path("a.html").read_text()
    with Fuser() as fuser:
        for name, (color, nir) in pairs.items():
            assert np.array_equal(cv2.imread(f"out/{name}"), fuser(color // 8, nir, 8))


def test_two_videos_of_different_size_and_rate(edgekit):
    save_video("rgb.mp4", [numbered(index) for index in range(18)], rate=30)
    save_video("nir.mkv", [cv2.resize(numbered(index), None, fx=2, fy=2) for index in range(7)], rate=10)
    sinks = "-o", "out.mp4", "-o", "out.jsonl", "--side-by-side"
    figures = edgekit("fuse", "--rgb", "rgb.mp4", "--nir", "nir.mkv", *sinks, *QUICK, "--json").json
    assert (figures["frames"], figures["dropped"], figures["written"]) == (18, 0, ["out.mp4", "out.jsonl"])
    numbers = [tuple(map(number_in, np.hsplit(image, 3)[:2])) for image in play("out.mp4")[0]]
    assert numbers == [(index, round(index / 3)) for index in range(18)]
    assert cv2.VideoCapture("out.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == 18
    assert [line["skew_s"] for line in logged("out.jsonl")] == pytest.approx([0, -1 / 30, 1 / 30] * 6)


@pytest.mark.parametrize("name", ["drive.bag", "drive"])
def test_a_bag_is_paired_by_stamps_and_not_by_arrival(edgekit, name):
    stamps = list(enumerate(1.7e9 + np.arange(8) / 30))
    colors = [("/rgb", time_s, time_s + 0.01, numbered(index)) for index, time_s in stamps]
    save_bag(
        name, colors + [("/ir", time_s + 0.004, time_s + 0.1, numbered(index, 1)) for index, time_s in stamps]
    )
    sources = "--rgb", f"{name},topic=/rgb", "--nir", f"{name},topic=/ir"
    figures = edgekit("fuse", *sources, "-o", "out/", "--side-by-side", *QUICK, "--json").json
    assert [(number_in(color), number_in(nir)) for color, nir, _ in panes("out")] == [
        (n, n) for n in range(8)
    ]
    assert figures["skew"]["max_ms"] == pytest.approx(4, abs=0.01)


@needs_gstreamer
@pytest.mark.parametrize("late", [0, 1], ids=["colour", "nir"])
def test_a_pipeline_delayed_by_100_ms_is_still_paired_rightly(edgekit, late):
    """Both balls circle once a second by the wall clock, so the pictures tell when they were taken."""
    ball = "pattern=ball motion=sweep animation-mode=wall-time background-color=0xff404040"
    sources = [
        f"videotestsrc is-live=true {ball} ! video/x-raw,format=GRAY8,width=96,height=96,framerate=30/1"
    ] * 2
    sources[late] += " ! queue min-threshold-time=100000000"
    sinks = "-o", "out/", "-o", "out.jsonl", "--side-by-side", "--frames", 30
    figures = edgekit("fuse", "--rgb", sources[0], "--nir", sources[1], *sinks, *QUICK, "--json").json

    def turn(image):
        rows, columns = np.nonzero(cv2.erode(image[..., 0], np.ones((5, 5))) > 200)
        return complex(columns.mean() - 47.5, rows.mean() - 47.5)

    apart_s = [abs(np.angle(turn(a) / turn(b))) / (2 * np.pi) for a, b, _ in panes("out") if b.any()]
    assert np.median(apart_s) < 0.05  # Pairing by arrival would give 0.1.
    assert np.median([abs(line["skew_s"]) for line in logged("out.jsonl") if line["used_nir"]]) < 0.017
    assert (figures["age_from"], figures["clocks"]) == ("capture", {"NIR": "capture", "colour": "capture"})
    # The queue holds a frame for at least 67 ms, and the two cameras may be half a frame out of step.
    assert figures["age"]["p50_ms"] > 45


@needs_gstreamer
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_after_a_signal_the_video_plays_and_no_process_is_left(tmp_path, stop):
    video = tmp_path / "out.mp4"
    command = [sys.executable, "-m", "edgekit", "fuse", "--rgb", pipeline(), "--nir", pipeline(), "--json"]
    command += ["-o", video, "-o", "preview:0", *map(str, QUICK)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True
    ) as run:
        try:
            until(lambda: video.exists() and b"mdat" in video.read_bytes())
            pipelines = children(run.pid)
            os.killpg(run.pid, stop)
            out, err = run.communicate(timeout=PATIENCE_S)
        finally:
            run.kill()
    assert len(pipelines) == 2
    assert b"Traceback" not in err
    assert play(video)[0]
    if stop == signal.SIGKILL:
        until(lambda: not any(map(is_alive, pipelines)))
    else:
        figures = json.loads(out)
        assert (run.returncode, any(map(is_alive, pipelines))) == (0, False)
        assert len(play(video)[0]) == figures["frames"] - figures["dropped_at"].get("video", 0)


def test_a_detectors_boxes_are_logged_and_drawn(edgekit):
    cv2.imwrite("a.png", numbered(0))
    options = "--detector", one_box("a.edgekit"), "-o", "out.jsonl", "-o", "out", "--image-format", "bmp"
    assert edgekit("fuse", "--rgb", "a.png", "--nir", "a.png", *options, "--side-by-side", *QUICK).status == 0
    (line,) = logged("out.jsonl")
    assert line["outputs"] == {"detector": {"boxes": [[0, 0, 32, 24]], "scores": [0.75], "classes": [1]}}
    assert cv2.imread("out/a.bmp")[24, 2 * WIDTH + 32].tolist() == [80, 220, 60]


def test_a_mosaic_image(edgekit):
    cell = [[400, 500, 350, 500], [500, 200, 500, 200], [350, 500, 400, 500], [500, 200, 500, 200]]
    cv2.imwrite("raw.png", np.tile(np.uint16(cell), (12, 16)))
    options = "--mosaic", "BGRG/GIGI/RGBG/GIGI,black_level=64", "-o", "out.png", "--side-by-side"
    assert edgekit("fuse", "--rgb", "raw.png,bits=10", *options, *QUICK).status == 0
    color, nir, _ = np.hsplit(cv2.imread("out.png"), 3)
    assert np.abs(color - 255 * (300 / 959) ** 0.45).max() < 1  # White balance has made it grey.
    assert np.abs(nir - 255 * (136 / 959) ** 0.45).max() < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--nir a.mp4 -o a.mp4", "a.mp4 is named twice"),
        ("--nir frames -o frames", "frames is named twice"),
        ("--nir frames -o frames/0.png", "0.png is named twice"),
        ("--nir a.mp4 -o absent/b.mp4", "its folder does not exist"),
        ("--nir a.mp4 -o b.gif", "A sink is a video"),
        ("--nir a.mp4 -o preview:x", "expected preview, preview:PORT"),
        ("--nir a.mp4 -o b.mp4 --registration a.mp4", "is not a registration"),
        ("--mosaic RGGB -o b.mp4", "expected four rows"),
    ],
)
def test_mistakes_cost_nothing(edgekit, options, message):
    before = save_video(Path("a.mp4"), [numbered(0)]).read_bytes()
    save_images("frames", {"0.png": numbered(0)})
    assert message in edgekit("fuse", "--rgb", "a.mp4", *options.split(), *QUICK).error
    assert (sorted(map(str, Path().iterdir())), Path("a.mp4").read_bytes()) == (["a.mp4", "frames"], before)


@pytest.mark.parametrize("option", ["--sensor wall", "--gain 0", "--seconds nan", "--mosaic BGRG"])
def test_wrong_usage(edgekit, option):
    assert edgekit("fuse", "--rgb", "a", "--nir", "b", "-o", "c", *option.split()).status == 2


def test_in_a_container_the_hosts_sensor_is_read(edgekit):
    OrinNano(Path("host"), lambda _: 10)
    cv2.imwrite("a.png", numbered(0))
    options = "--sensor", "ina3221", "--host-root", "host", "-o", "b.png", "--html", "a.html"
    assert edgekit("fuse", "--rgb", "a.png", "--nir", "a.png", *options, *QUICK).status == 0
    assert "VDD_IN" in Path("a.html").read_text()


def test_register_saves_an_alignment_and_refuses_strangers(edgekit):
    color, nir = scene(0)
    save_images("rgb", {"a.png": color})
    save_images("nir", {"a.png": np.roll(nir, (3, -9), (0, 1))})
    save_images("other", {"a.png": scene(1)[1]})
    assert "from 1 pair fit to" in edgekit("register", "--rgb", "rgb", "--nir", "nir", "-o", "rig.json").out
    assert "do not agree" in edgekit("register", "--rgb", "rgb", "--nir", "other", "-o", "rig.json").error
    assert Registration.load("rig.json").to_nir([100, 100]) == pytest.approx([91, 103], abs=0.2)

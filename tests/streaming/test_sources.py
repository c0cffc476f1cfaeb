import contextlib
import os
import signal
import subprocess
import threading
import time
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image

from edgekit import InputError, StreamError
from edgekit.streaming import FusionLoop, Gap, PushSource, open_source, ros_image
from edgekit.streaming.sources import StalledError
from tests.support.cameras import (
    HEIGHT,
    WIDTH,
    PlainFuser,
    children,
    needs_gstreamer,
    number_in,
    numbered,
    pipeline,
    save_bag,
    save_images,
    save_video,
    until,
)
from tests.support.pictures import noise

SYSTEM_PYTHON = "/usr/bin/python3"


def read(text, most=None):
    source, stop = open_source(text), threading.Event()
    with contextlib.closing(source):
        source.open(stop)
        with contextlib.closing(source.frames(stop)) as frames:
            return list(islice(frames, most))


def paired_names(tmp_path, colors, nirs, options=("", "")):
    folders = [
        save_images(tmp_path / role, {f"{name}.png": numbered(index) for index, name in enumerate(names)})
        for role, names in (("rgb", colors), ("nir", nirs))
    ]
    loop = FusionLoop(*map("{}{}".format, folders, options), fuser=PlainFuser())
    return [(result.name, nirs[number_in(result.nir)] if result.used_nir else None) for result in loop]


@pytest.mark.parametrize(
    ("colors", "nirs", "expected"),
    [
        ("f1 f2 f10", "f1 f2 f10", "f1 f2 f10"),
        ("a b c d", "a c d", "a - c d"),
        ("rgb_7 rgb_8 rgb_9", "ir_006 ir_007 ir_009", "ir_007 - ir_009"),
        ("a b", "x y", "x y"),
        (
            "1700000000.10 1700000000.20",
            "1700000000010 1700000000110 1700000000190",
            "1700000000110 1700000000190",
        ),
    ],
)
def test_folders_pair_by_name_number_order_or_time(tmp_path, colors, nirs, expected):
    partners = [None if name == "-" else name for name in expected.split()]
    assert paired_names(tmp_path, colors.split(), nirs.split()) == list(
        zip(colors.split(), partners, strict=True)
    )


def test_folders_of_unlike_length_need_their_rates(tmp_path):
    with pytest.raises(StreamError, match=r"has 4 images .* has 2, under other names"):
        paired_names(tmp_path, list("abcd"), list("xy"))
    (tmp_path := tmp_path / "again").mkdir()
    pairs = paired_names(tmp_path, list("abcd"), list("xy"), (",fps=20", ",fps=10,offset_ms=10"))
    assert [nir for _, nir in pairs] == list("xxyy")


def test_images_as_they_are_really_saved(tmp_path):
    picture, turned = noise(HEIGHT, WIDTH), Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(picture).convert("RGBA").save(tmp_path / "1 é.PNG")
    Image.fromarray(picture).rotate(90, expand=True).save(tmp_path / "2.jpg", exif=turned)
    (tmp_path / "3.jpg").write_bytes((tmp_path / "2.jpg").read_bytes()[:1500])
    for name in ("4.png", "._1.png", "notes.txt"):
        (tmp_path / name).touch()
    with_alpha, upright, cut, empty = read(tmp_path)
    assert np.array_equal(with_alpha.image, picture[..., ::-1])
    assert upright.image.shape == picture.shape
    assert (cut, empty) == (Gap("3.jpg: it cannot be decoded"), Gap("4.png: it cannot be decoded"))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_video_gives_every_frame_with_its_time(tmp_path, name):
    frames = read(save_video(tmp_path / name, [numbered(index) for index in range(20)], rate=25))
    assert [number_in(frame.image) for frame in frames] == list(range(20))
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(20) / 25)


@pytest.mark.parametrize(("layout", "bits"), [("gray10le", 10), ("gray12le", 12), ("gray16le", None)])
def test_a_deep_video_keeps_its_bits(tmp_path, layout, bits):
    codes = np.arange(HEIGHT * WIDTH, dtype=np.uint16).reshape(HEIGHT, WIDTH) % 1024
    (frame,) = read(save_video(tmp_path / "a.mkv", [codes], codec="ffv1", layout=layout, given=layout))
    assert (frame.bits, frame.image.tolist()) == (bits, codes.tolist())


@pytest.mark.parametrize(("name", "storage"), [("a.bag", None), ("a", "SQLITE3"), ("a", "MCAP")])
def test_bags_give_the_headers_stamps(tmp_path, name, storage):
    picture = noise(HEIGHT, WIDTH)
    messages = [("/rgb", 10.5, 11, picture), ("/rgb", 0, 12, picture), ("/ir/compressed", 10.25, 13, picture)]
    bag = save_bag(tmp_path / name, messages, storage)
    stamped, unstamped = read(f"{bag},topic=/rgb")
    assert [(each.time_s, each.clock) for each in (stamped, unstamped)] == [
        (10.5, "capture"),
        (12, "arrival"),
    ]
    assert np.array_equal(stamped.image, picture[..., ::-1])
    file = next(path for path in bag.iterdir() if path.suffix != ".yaml") if storage else bag
    assert np.array_equal(read(f"{file},topic=ir/compressed")[0].image, picture)
    with pytest.raises(StreamError, match="are /ir/compressed, /rgb; name one"):
        read(bag)


@pytest.mark.parametrize(
    ("encoding", "row", "expected"),
    [
        ("mono16", [1, 2, 3, 4], [258, 772]),
        ("rgba8", [1, 2, 3, 9, 4, 5, 6, 9], [[3, 2, 1], [6, 5, 4]]),
        ("8UC1", [7, 8], [7, 8]),
        ("yuv422", [128, 16, 128, 235], [[0] * 3, [255] * 3]),
    ],
)
def test_ros_images_with_padded_rows(encoding, row, expected):
    step = len(row) + 3
    data = bytes([*row, 0, 0, 0] * 2)
    message = SimpleNamespace(encoding=encoding, height=2, width=2, step=step, is_bigendian=1, data=data)
    assert ros_image(message).tolist() == [expected] * 2
    message.data = data[:-4]
    with pytest.raises(ValueError, match="are not a 2x2 image"):
        ros_image(message)


def test_a_ros_yuv_image_of_odd_width_counts_as_damaged():
    with pytest.raises(ValueError, match="3 pixels wide"):
        ros_image(SimpleNamespace(encoding="yuyv", height=1, width=3, step=6, data=bytes(6)))


def test_a_ros_bayer_pattern_names_the_top_left_pixel_first():
    data = np.tile(np.uint8([[200, 100], [100, 10]]), (4, 4)).tobytes()
    message = SimpleNamespace(encoding="bayer_rggb8", height=8, width=8, step=8, is_bigendian=0, data=data)
    assert ros_image(message)[4, 4].tolist() == [10, 100, 200]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("absent.mp4", "absent.mp4 does not exist. A source is"),
        ("{folder}", "holds no images"),
        ("{folder}/junk.mp4", "cannot read the video"),
        ("{folder}/junk.bag", "cannot read the bag"),
        ("{folder},topic=x", "has no option topic; it takes fps, bits"),
        ("{folder},bits=many", "expected something like bits=10"),
        ("{folder},bits=40", "from 8 to 16"),
        ("{folder},fps=0", "above 0"),
        ("/dev/edgekit-absent", "does not exist; v4l2-ctl"),
        ("csi:0,size=0x0", "like size=1280x720"),
    ],
)
def test_a_wrong_source_is_explained(tmp_path, text, message):
    for name in ("junk.mp4", "junk.bag"):
        (tmp_path / name).write_text("junk" * 100)
    with pytest.raises(StreamError, match=message):
        read(text.format(folder=tmp_path))


def test_pushing_copies_and_checks():
    source, picture = PushSource(clock=lambda: 1000.0), noise(4, 4)
    expected = picture[..., ::-1].copy()
    source.push(picture, 999.75, order="rgb")
    source.push(picture)
    picture[:] = 0
    with pytest.raises(InputError, match="float32"):
        source.push(picture.astype("float32"))
    source.end()
    stamped, unstamped = read(source)
    assert np.array_equal(stamped.image, expected)
    assert (stamped.time_s, stamped.birth()[1], unstamped.clock) == (999.75, "capture", "arrival")
    assert stamped.arrived_s - stamped.birth()[0] >= 0.25
    assert not source.push(picture)


class FakeCamera:
    """OpenCV's V4L2 capture, for a camera that has one size, in YUYV or Y10."""

    def __init__(self, device, backend):
        self.values = {cv2.CAP_PROP_FRAME_WIDTH: 8, cv2.CAP_PROP_FRAME_HEIGHT: 2, cv2.CAP_PROP_FPS: 30}
        self.values |= {cv2.CAP_PROP_FOURCC: cv2.VideoWriter.fourcc(*"YUYV"), cv2.CAP_PROP_CONVERT_RGB: 1}
        self.get, self.isOpened, self.release = self.values.get, lambda: True, lambda: None
        self.stamps = [time.monotonic() - 0.02, time.time()]

    def set(self, name, value):
        if name in (cv2.CAP_PROP_FOURCC, cv2.CAP_PROP_CONVERT_RGB):
            self.values[name] = value

    def grab(self):
        self.values[cv2.CAP_PROP_POS_MSEC] = stamp = self.stamps and 1e3 * self.stamps.pop(0)
        return bool(stamp)

    def retrieve(self):
        is_raw = not self.values[cv2.CAP_PROP_CONVERT_RGB]
        return True, np.full((1, 20), 1000, "<u2").view(np.uint8) if is_raw else np.zeros((2, 8, 3), np.uint8)


def test_a_v4l2_camera(monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", FakeCamera)
    monkeypatch.setenv("OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT", "1")
    stamped, unstamped = read("/dev/null,size=8x2,format=Y10", 2)
    assert (stamped.bits, stamped.image.tolist()) == (10, [[1000] * 8] * 2)
    assert (stamped.clock, unstamped.clock) == ("capture", "arrival")
    assert stamped.arrived_s - stamped.time_s >= 0.02
    with pytest.raises(StalledError):
        read("/dev/null")
    with pytest.raises(StreamError, match="offers 8x2 YUYV at 30 frames/s"):
        read("/dev/null,size=640x480")


@needs_gstreamer
@pytest.mark.parametrize(
    ("caps", "expected"),
    [
        ("video/x-raw,format=BGR", [16, 64, 192]),
        ("video/x-raw,format=RGBA", [16, 64, 192]),
        ("video/x-raw,format=Y444", [16, 64, 192]),
        ("video/x-raw,format=Y444_10LE", [16, 64, 192]),
        ("video/x-raw,format=GRAY8", [99] * 3),
        ("video/x-raw,format=GRAY16_LE", [99] * 3),
        ("video/x-bayer,format=grbg", [16, 64, 192]),
    ],
)
def test_gstreamer_formats_at_an_odd_width(caps, expected):
    plain = "videotestsrc num-buffers=3 pattern=solid-color foreground-color=0xffc04010"
    text = f"{plain} ! {caps},width=33,height=8"
    results = list(FusionLoop(text, text, fuser=PlainFuser()))
    assert [result.timestamp_s for result in results] == pytest.approx([0, 1 / 30, 2 / 30])
    assert results[0].color.shape == (8, 33, 3)
    assert np.abs(results[0].color.astype(int) - expected).max() <= 4


@needs_gstreamer
def test_a_live_pipeline_is_stamped_by_the_monotonic_clock_however_late_it_delivers():
    before = time.monotonic()
    frames = read(pipeline(then=" ! queue min-threshold-time=200000000 ! appsink drop=true"), 5)
    assert all(frame.clock == "capture" and before < frame.time_s < frame.arrived_s - 0.1 for frame in frames)
    assert np.diff([frame.time_s for frame in frames]) == pytest.approx(1 / 30, abs=1e-6)
    assert not children(os.getpid())


@needs_gstreamer
def test_a_pipeline_copied_from_a_shell():
    (frame,) = read(
        "gst-launch-1.0 -v videotestsrc num-buffers=1 ! \\\n 'video/x-raw, width=(int)12, height=4'"
    )
    assert frame.image.shape[:2] == (4, 12)


@needs_gstreamer
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("csi:1,size=640x480", r'nvarguscamerasrc sensor-id=1 .*no element "nvarguscamerasrc"; install'),
        ("filesrc location=absent.raw", "No such file"),
        (pipeline(then=" ! identity error-after=1"), "Failed after iterations"),
        ("absentsrc location=rtsp://me:secret@camera", r"me:\*\*\*@camera"),
    ],
)
def test_a_failing_pipeline_says_why(text, message):
    if text.startswith("csi") and Path("/etc/nv_tegra_release").exists():
        pytest.skip("this is a Jetson")
    with pytest.raises(StreamError, match=message):
        FusionLoop(text, text, fuser=PlainFuser()).run()
    assert not children(os.getpid())


@pytest.fixture
def serve_rtsp():
    probe = [SYSTEM_PYTHON, "-c", "import gi; gi.require_version('GstRtspServer', '1.0')"]
    is_missing = not Path(SYSTEM_PYTHON).exists() or subprocess.run(probe, capture_output=True).returncode
    if is_missing and not os.environ.get("EDGEKIT_REQUIRE_GSTREAMER"):
        pytest.skip("GStreamer's RTSP server is not installed")
    with contextlib.ExitStack() as servers:

        def serve(port=0):
            command = [SYSTEM_PYTHON, "-I", Path(__file__).parents[1] / "support/rtsp_server.py", str(port)]
            server = servers.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            servers.callback(server.kill)
            return server, int(server.stdout.readline())

        yield serve


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "stalls"])
def test_an_rtsp_camera_is_read_and_reconnected(serve_rtsp, fault):
    server, port = serve_rtsp()
    address, results = f"rtsp://me:secret@127.0.0.1:{port}/camera", []
    with FusionLoop(address, address, fuser=PlainFuser(), sinks=[results.append]).start() as loop:
        first = until(lambda: next((result for result in results if result.used_nir), None))
        server.send_signal(fault)
        until(lambda: any("lost the colour camera" in notice for notice in loop.figures().notices))
        server.kill()
        server.wait()
        serve_rtsp(port)
        restarted_s = time.monotonic()
        until(lambda: results[-1].timestamp_s > restarted_s and results[-1].used_nir)
    assert np.abs(first.color.astype(int) - [0, 0, 255]).max() < 30
    assert (first.clock, loop.figures().age_from) == ("arrival", "arrival")
    assert "secret" not in str(loop.figures())

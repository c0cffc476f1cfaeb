import gc
import json
import math
import os
import queue
import signal
import threading
import tracemalloc
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pytest

import edgekit
from edgekit import StreamError
from edgekit.streaming import (
    Frame,
    FusionLoop,
    Gap,
    Mosaic,
    PushSource,
    Source,
    crew,
    metering,
    pairing,
    tally,
)
from edgekit.streaming.sources import base
from tests.profiling.benches import OrinNano
from tests.support.bundles import STEPS, save_bundle
from tests.support.cameras import (
    HEIGHT,
    PATIENCE_S,
    WIDTH,
    PlainFuser,
    children,
    needs_gstreamer,
    number_in,
    numbered,
    pipeline,
    play,
    save_images,
    save_video,
    scene,
    until,
)
from tests.support.graphs import channel_means


@pytest.fixture(autouse=True)
def _nothing_is_left():
    before = set(threading.enumerate())
    yield
    assert set(threading.enumerate()) <= before
    assert not children(os.getpid())


@dataclass(eq=False)
class Recording(Source):
    images: object
    name = "the recording"

    def frames(self, stop):
        for index, image in enumerate(self.images):
            yield image if isinstance(image, Gap) else Frame(image, index / 30, "file")


def counting(count):
    return Recording(numbered(index % 256) for index in range(count))


def fuse(colors, nirs=None, **options):
    nir = None if "mosaic" in options else Recording(nirs or [numbered(0)] * len(colors))
    loop = FusionLoop(
        colors if isinstance(colors, Source) else Recording(colors), nir, fuser=PlainFuser(), **options
    )
    return list(loop), loop.figures()


class Cameras:
    def __init__(self, *sinks, **options):
        self.color, self.nir, self.fuser = (
            PushSource(stall_s=math.inf),
            PushSource(stall_s=math.inf),
            PlainFuser(),
        )
        self._results = queue.SimpleQueue()
        self.loop = FusionLoop(
            self.color, self.nir, fuser=self.fuser, sinks=[self._results.put, *sinks], **options
        )

    def push(self, number, has_nir=True):
        if has_nir:
            self.nir.push(numbered(number % 256, 1), number / 10)
        self.color.push(numbered(number % 256), number / 10, tag=number)

    def result(self):
        return self._results.get(timeout=PATIENCE_S)


@pytest.fixture
def patient(monkeypatch):
    """On a busy machine, a reader that is merely late must not count as a silent camera."""
    monkeypatch.setattr(pairing, "_SILENCE_S", PATIENCE_S)


def test_files_lose_no_frame_to_a_slow_sink_and_the_stages_overlap():
    fused_ahead, seen = threading.Event(), []

    def slow(result):
        assert fused_ahead.wait(PATIENCE_S)
        seen.append((number_in(result.color), number_in(result.nir), result.outputs["step"]))

    def step(frame):
        if number_in(frame) == 2:
            fused_ahead.set()
        return number_in(frame)

    loop = FusionLoop(
        counting(50), counting(50), fuser=PlainFuser(), gain=1, steps={"step": step}, sinks=[slow]
    )
    figures = loop.run()
    assert seen == [(index,) * 3 for index in range(50)]
    assert (figures.frames, figures.dropped, figures.age_from) == (50, 0, "arrival")
    assert set(figures.stages) == {"preparation", "fusion", "step step", "callback slow"}


def test_a_busy_network_gets_the_newest_pair(patient):
    cameras = Cameras()
    with cameras.loop.start() as loop:
        cameras.fuser.gate.clear()
        cameras.push(0)
        assert cameras.fuser.entered.wait(PATIENCE_S)
        for number in range(1, 41):
            cameras.push(number)
        live = loop._capture._live
        until(lambda: live._colors and live._colors[-1].tag == 40 and live._nirs[-1].time_s == 4)
        cameras.fuser.gate.set()
        until(lambda: number_in(cameras.result().nir) == 40)
    assert (loop.figures().frames, loop.figures().dropped_at["fusion"]) == (2, 39)


def test_a_stuck_sink_holds_up_no_other(patient):
    entered, release, seen = threading.Event(), threading.Event(), []

    def stuck(result):
        entered.set()
        assert release.wait(PATIENCE_S)
        seen.append(result.tag)

    cameras = Cameras(stuck)
    with cameras.loop.start() as loop:
        for number in range(6):
            cameras.push(number)
            assert cameras.result().tag == number
            assert entered.wait(PATIENCE_S)
        until(lambda: loop.figures().dropped == 4)
        release.set()
    assert (seen, loop.figures().dropped_at) == ([0, 5], {"callback stuck": 4})


def test_colour_carries_on_while_nir_is_away_and_says_so(patient, monkeypatch, caplog):
    monkeypatch.setattr("edgekit.streaming.notices._LEAST_STATE_S", 0)
    cameras, used = Cameras(), []
    with cameras.loop.start() as loop:
        for number, has_nir in ((0, True), (10, False), (11, False), (12, True)):
            if has_nir and number:
                cameras.nir.push(numbered(number, 1), number / 10)
                until(lambda: loop._capture._live._nirs[-1].time_s > 1)
            cameras.push(number, has_nir and not number)
            used.append(((result := cameras.result()).used_nir, result.skew_s))
    assert used == [(True, 0), (False, None), (False, None), (True, 0)]
    assert [text.rpartition(", so ")[2] for text in caplog.messages] == [
        "carrying on with colour alone",
        "NIR is in use again",
    ]
    assert loop.figures().frames_without_nir == 2


@needs_gstreamer
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "stalls"])
def test_lost_cameras_are_reconnected(fault):
    results, source = [], f"{pipeline()},stall_s=1"
    with FusionLoop(source, source, fuser=PlainFuser(), sinks=[results.append]).start() as loop:
        until(lambda: results and results[-1].used_nir)
        lost = children(os.getpid())
        for pid in lost:
            os.kill(pid, fault)
        until(lambda: loop.figures().reconnections >= 2 and not set(lost) & set(children(os.getpid())))
        count = len(results)
        until(lambda: any(result.used_nir for result in results[count:]))
    assert any("lost the NIR camera" in notice for notice in loop.figures().notices)


def test_a_colour_camera_that_stays_away_is_one_error(monkeypatch):
    monkeypatch.setattr(base, "_START_S", 0)
    loop = FusionLoop(
        PushSource(stall_s=0.05, label="left"), PushSource(), fuser=PlainFuser(), reconnect_s=0.1
    )
    with pytest.raises(StreamError, match=r"did not come back within 0\.1 s: left gave no frame"):
        loop.run()


def test_a_change_of_size_goes_into_one_video(tmp_path):
    colors = [numbered(1), np.kron(numbered(2), np.ones((2, 2, 1), np.uint8)), numbered(3)]
    results, figures = fuse(colors, sinks=[tmp_path / "a.mp4"], gain=1)
    assert [result.fused.shape for result in results] == [color.shape for color in colors]
    assert list(map(number_in, play(tmp_path / "a.mp4")[0])) == [1, 2, 3]
    assert "the colour frames changed from 64x48 to 128x96" in figures.notices


def test_a_folder_is_compiled_for_only_after_many_of_one_size(tmp_path):
    widths = [8, 9, 9, 9, *[10] * 31, 11]
    folder = save_images(tmp_path / "a", {f"{n}.png": numbered(0)[:8, :w] for n, w in enumerate(widths)})
    figures = FusionLoop(folder, folder, fuser=(fuser := PlainFuser())).run()
    assert fuser.prepared == [(8, 10)]
    assert not any("changed from" in notice for notice in figures.notices)


@needs_gstreamer
def test_a_pipeline_that_changes_size():
    parts = [
        f"videotestsrc num-buffers=2 ! video/x-raw,format=BGR,width={width},height=8" for width in (16, 30)
    ]
    text = f"concat name=joined {parts[0]} ! joined. {parts[1]} ! joined. joined. ! queue"
    assert [result.nir.shape[1] for result in FusionLoop(text, text, fuser=PlainFuser())] == [16, 16, 30, 30]


def test_damaged_frames_are_skipped_and_counted():
    results, figures = fuse([numbered(0), Gap("torn"), numbered(2)], [numbered(index) for index in range(3)])
    assert [number_in(result.nir) for result in results] == [0, 2]
    assert (figures.damaged, figures.notices) == (1, ("skipped a damaged frame of the recording: torn",))
    with pytest.raises(StreamError, match="cannot read a frame of the recording: torn"):
        fuse([Gap("torn")])


def test_a_video_that_is_damaged_and_cut_short(tmp_path):
    whole = save_video(tmp_path / "a.avi", [numbered(n) for n in range(30)], codec="mjpeg", layout="yuvj420p")
    data = bytearray(whole.read_bytes())
    starts = [index for index in range(len(data)) if data[index : index + 2] == b"\xff\xd8"]
    data[starts[5] : starts[6] - 16] = bytes(starts[6] - 16 - starts[5])
    (tmp_path / "b.avi").write_bytes(data[: starts[20] - 8])
    loop = FusionLoop(tmp_path / "b.avi", whole, fuser=PlainFuser())
    pairs = [(number_in(result.color), number_in(result.nir)) for result in loop]
    assert pairs == [(index, index) for index in range(20) if index != 5]
    assert loop.figures().damaged == 2


@pytest.mark.parametrize("is_step", [False, True])
def test_a_raising_callback_is_one_error_and_the_video_plays(tmp_path, is_step):
    def broken(item):
        return 1 / (number_in(item if is_step else item.fused) - 5)

    sinks, steps = [tmp_path / "a.mp4", *[broken] * (not is_step)], {"boxes": broken} if is_step else {}
    loop = FusionLoop(counting(10**9), counting(10**9), fuser=PlainFuser(), gain=1, sinks=sinks, steps=steps)
    with pytest.raises(
        StreamError, match=r"(step 'boxes'|callback broken) raised ZeroDivisionError"
    ) as caught:
        loop.run()
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert list(map(number_in, play(tmp_path / "a.mp4")[0][:5])) == [0, 1, 2, 3, 4]


def test_a_callback_that_never_returns_is_named(monkeypatch):
    monkeypatch.setattr(crew, "PATIENCE_S", 0.2)
    release = threading.Event()

    def stuck(_):
        loop.stop()
        release.wait()

    loop = FusionLoop(counting(99), counting(99), fuser=PlainFuser(), sinks=[stuck])
    with pytest.raises(StreamError, match="the callback stuck did not return"):
        loop.run()
    release.set()
    for thread, _ in loop._crew._threads:
        thread.join()


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.jsonl"])
def test_a_full_disk_is_one_error(tmp_path, name):
    (tmp_path / name).symlink_to("/dev/full")
    with pytest.raises(StreamError, match=f"cannot write .*{name}: No space left on device"):
        FusionLoop(counting(10**9), counting(10**9), fuser=PlainFuser(), sinks=[tmp_path / name]).run()


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".avi"])
def test_a_video_keeps_each_frames_time_and_an_odd_size(tmp_path, suffix):
    path, color, nir = tmp_path / f"a{suffix}", PushSource(live=False), PushSource(live=False)
    path.write_bytes(b"earlier")
    picture = np.full((47, 63, 3), [30, 120, 220], np.uint8)
    expected = [0, 0.1, 0.5, 0.6, 0.7, 0.9, 1.5, 1.6]
    for time_s in expected:
        color.push(picture, 100 + time_s)
    nir.push(picture, 100)
    nir.end()
    with FusionLoop(color, nir, fuser=PlainFuser(), sinks=[path]).start() as loop:
        until(lambda: loop.figures().frames == len(expected))
        assert path.read_bytes() == b"earlier"
        color.end()
    images, times = play(path)
    assert times == pytest.approx(expected, abs=0.002)
    assert np.abs(np.array(images, int) - picture).max() <= 4
    assert list(tmp_path.iterdir()) == [path]


def test_a_folder_keeps_the_frames_of_an_earlier_run(tmp_path):
    for _ in range(2):
        fuse([numbered(0)] * 2, sinks=[tmp_path / "out"])
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        f"00000{index}.png" for index in range(4)
    ]


def test_leaving_an_iteration_closes_the_loop():
    with FusionLoop(counting(10**9), counting(10**9), fuser=PlainFuser()) as loop:
        results = iter(loop)
        assert [result.index for result in islice(results, 3)] == [0, 1, 2]
    assert not loop.is_running
    with pytest.raises(StreamError, match="make a new one"):
        loop.start()


def test_an_engine_is_a_step_and_its_output_is_logged(tmp_path):
    with edgekit.load(
        save_bundle(tmp_path / "a.edgekit", channel_means(), preprocessing=STEPS), "onnxruntime"
    ) as net:
        fuse(
            [np.full((8, 8, 3), [255, 102, 0], np.uint8)], steps={"means": net}, sinks=[tmp_path / "a.jsonl"]
        )
    assert json.loads((tmp_path / "a.jsonl").read_text())["outputs"]["means"][0] == pytest.approx([0, 0.4, 1])


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("is_stated", [False, True])
def test_deep_frames_and_any_nir_layout_give_the_same_pictures(bits, is_stated):
    color, nir = scene(0, WIDTH, HEIGHT)

    def deep(image):
        return Recording(
            [np.rint(image / 255 * (2**bits - 1)).astype(np.uint16)], bits=bits if is_stated else None
        )

    (result,) = FusionLoop(
        deep(color), deep(np.dstack([nir.repeat(2, 0).repeat(2, 1)] * 3)), fuser=PlainFuser()
    )
    assert np.array_equal(result.color, color)
    assert np.array_equal(result.nir, nir)


def test_a_dark_deep_frame_keeps_more_than_eight_bits():
    ramp = np.tile(np.arange(0, 128, 2, dtype=np.uint16), (HEIGHT, 1))
    (result,), _ = fuse(Recording([ramp], bits=12), [numbered(0)], gain=24)
    assert np.abs(result.fused[..., 0] - ramp / 4095 * 255 * 24).max() <= 2.5  # Rounding first gives 12.


@pytest.mark.parametrize("corner", [(0, 0), (0, 1), (1, 0), (1, 3), (2, 0)])
def test_a_mosaic_is_split_in_any_phase(corner):
    cell = np.roll([list(row) for row in ("BGRG", "GIGI", "RGBG", "GIGI")], corner, (0, 1))
    across, down = np.meshgrid(np.linspace(0, 1, WIDTH), np.linspace(0, 1, HEIGHT))
    light = {"B": 0.1 + 0.1 * across, "G": 0.3 - 0.1 * down, "R": 0.1 + 0.2 * down, "I": 0.2 + 0.2 * across}
    seen = {name: plane + 0.5 * light["I"] * (name != "I") for name, plane in light.items()}
    sites = np.tile(cell, (HEIGHT // 4, WIDTH // 4))
    raw = np.rint(64 + 959 * sum(seen[name] * (sites == name) for name in seen)).astype(np.uint16)
    mosaic = Mosaic("/".join(map("".join, cell)), black_level=64, crosstalk=0.5, white_balance=(2, 1.5))
    (result,), _ = fuse(Recording([raw], bits=10), mosaic=mosaic)
    expected = 255 * np.dstack([1.5 * light["B"], light["G"], 2 * light["R"], light["I"]]) ** 0.45
    errors = np.abs(np.dstack([result.color, result.nir]) - expected)
    assert errors[4:-4, 4:-4].max() < 1.5
    assert errors.max() < 6


def test_exposure_is_steady_in_a_sequence_and_separate_for_stills(tmp_path):
    def gains(name, images):
        folder = save_images(
            tmp_path / name, {f"{n}.png": image.astype(np.uint8) for n, image in enumerate(images)}
        )
        return np.array([result.gain for result in FusionLoop(folder, folder, fuser=PlainFuser())])

    first, second = (scene(seed, WIDTH, HEIGHT)[0] for seed in (0, 1))
    lamp, shape = np.zeros_like(first), first / 8
    lamp[:8, :8] = 150
    steady = gains("blinking", [shape + lamp * (index % 2) * 0.2 + index % 2 for index in range(20)])
    assert np.abs(np.diff(np.log(steady))).max() < 0.01
    dark, bright = gains("stills", [shape, second])
    assert (dark > 5, bright) == (True, 1)


def test_memory_does_not_grow_with_frames(monkeypatch):
    monkeypatch.setattr(tally, "RECENT_FRAMES", 64)
    picture, sizes = numbered(0)[:8, :8], {}

    def weigh(result):
        if result.index in (500, 3500):
            gc.collect()
            sizes[result.index] = tracemalloc.get_traced_memory()[0]

    sources = Recording([picture] * 3600), Recording([picture] * 3600)
    tracemalloc.start()
    try:
        FusionLoop(*sources, fuser=PlainFuser(), sinks=[weigh], steps={"size": len}, gain=1).run()
    finally:
        tracemalloc.stop()
    assert sizes[3500] - sizes[500] < 8 * 3000  # One more reference for each frame would be this much.


def test_energy_per_frame_is_power_over_rate_and_old_readings_are_forgotten(tmp_path, monkeypatch):
    OrinNano(tmp_path, lambda _: 10.0)
    monkeypatch.setattr(metering, "_MARK_S", 0.3)
    monkeypatch.setattr(metering, "_MOST_MARKS", 4)
    pace = threading.Event()
    sources, sinks = (counting(10**9), counting(10**9)), [lambda _: pace.wait(0.01)]
    with FusionLoop(*sources, fuser=PlainFuser(), sinks=sinks, host_root=tmp_path).start() as loop:
        until(lambda: (figures := loop.figures()).seconds > 2 and figures.mj_per_frame)
    (result,) = loop.report().results
    energy = result.energy
    assert energy.mean_watts == pytest.approx(10, rel=0.01)
    assert result.stream.mj_per_frame == pytest.approx(1e4 * energy.window_s / energy.calls, rel=0.01)
    assert 0 < energy.calls < result.stream.frames
    assert "Energy per frame: " in str(loop.report())


def test_affinity_holds_for_the_loops_threads_and_not_the_caller():
    before, seen = os.sched_getaffinity(0), []
    fuse([numbered(0)], affinity=[min(before)], sinks=[lambda _: seen.append(os.sched_getaffinity(0))])
    assert (seen, os.sched_getaffinity(0)) == ([{min(before)}], before)


def test_a_camera_and_a_recording_are_refused():
    with pytest.raises(StreamError, match="is live and the recording is not"):
        FusionLoop(PushSource(), counting(1), fuser=PlainFuser()).run()

from contextlib import closing

import cv2
import numpy as np
import pytest

from edgekit import StreamError
from edgekit.streaming import FusionLoop, Registration, register, sample_pairs
from edgekit.streaming.registration.aligner import misalignment
from edgekit.streaming.registration.model import Warp
from tests.support.cameras import (
    PlainFuser,
    needs_gstreamer,
    number_in,
    numbered,
    pipeline,
    save_images,
    save_video,
    scene,
)

NIR_SIZE = 400, 320
TO_COLOR = np.array([[0.8, 0.05, -4], [-0.04, 0.78, 3], [6e-5, -4e-5, 1]])
PIXELS = np.stack(np.meshgrid(*map(np.arange, NIR_SIZE)), axis=-1).astype(np.float32)


def rig(k1=0.0, matrix=TO_COLOR):
    """For each NIR pixel, the colour pixel that it sees, by OpenCV's own camera model."""
    camera = np.array([[330, 0, 199.5], [0, 330, 159.5], [0, 0, 1]])
    straight = cv2.undistortPoints(PIXELS.reshape(-1, 1, 2), camera, np.array([k1, 0, 0, 0.0]), P=camera)
    return cv2.perspectiveTransform(straight, matrix).reshape(PIXELS.shape)


def photographed(seed, places):
    color, nir = scene(seed)
    return color, cv2.remap(nir, places, None, cv2.INTER_CUBIC)


def errors(registration, places):
    is_shared = ((places >= 0) & (places < (320, 240))).all(axis=-1)
    return np.linalg.norm(registration.to_nir(places[is_shared]) - PIXELS[is_shared], axis=1)


@pytest.fixture(scope="module")
def found():
    return register([photographed(seed, rig(-0.15)) for seed in range(2)])


def test_a_homography_and_a_lens_are_recovered(found):
    assert errors(found, rig(-0.15)).mean() < 0.25
    assert errors(found, rig(-0.15)).max() < 1


def test_a_dark_colour_camera_and_an_upside_down_negative():
    places = rig(matrix=TO_COLOR @ [[-1, 0, 399], [0, -1, 319], [0, 0, 1]])
    color, nir = photographed(3, places)
    registration = register([(color // 10, 255 - nir)])
    assert errors(registration, places).max() < 1
    assert registration.nir_distortion == (0, 0)


def test_a_stray_pair_is_left_out():
    pairs = [photographed(0, rig()), (scene(7)[0], photographed(8, rig())[1]), photographed(1, rig())]
    assert register(pairs).quality.left_out == (1,)


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (lambda: [(scene(0)[0], scene(1)[1])], "do not agree"),
        (lambda: [(scene(0)[0], np.zeros((240, 320), np.uint8))], "do not agree"),
        (lambda: [scene(0), scene(1, 300)], "one pair is 320x240 and 320x240, and another 300x240"),
        (lambda: [scene(0, 64, 48)], "sides of 128 pixels"),
        (list, "there is no pair"),
    ],
)
def test_refusals(pairs, message):
    with pytest.raises(StreamError, match=message):
        register(pairs())


@pytest.mark.parametrize("zoom", [1, 2, 0.5])
def test_the_loop_moves_nir_and_not_colour_at_any_resolution(found, tmp_path, zoom):
    color, nir = scene(5)
    moved = cv2.resize(photographed(5, rig(-0.15))[1], None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    color, nir = (cv2.resize(each, None, fx=zoom, fy=zoom) for each in (color, nir))
    folder = save_images(tmp_path / "a", {"rgb.png": color, "nir.png": moved})
    found.save(tmp_path / "rig.json")
    loop = FusionLoop(
        folder / "rgb.png", folder / "nir.png", registration=tmp_path / "rig.json", fuser=PlainFuser()
    )
    (result,) = loop
    assert np.array_equal(result.color, color)
    assert np.abs(result.nir.astype(int) - nir)[result.nir > 0].mean() < 3
    assert loop.figures().notices == ()


def test_another_camera_mode_is_refused(found):
    with pytest.raises(StreamError, match="are 320x180 and 400x320, but the registration is for 320x240"):
        Warp(found, (320, 180), NIR_SIZE)


@pytest.mark.parametrize(
    "text", ["", "[]", '{"color_size": [4, 4], "nir_size": [4, 4], "homography": [%s, %s, %s]}']
)
def test_a_foreign_file_is_refused(tmp_path, text):
    (tmp_path / "rig.json").write_text(text.replace("%s", "[1, 1, 1]"))
    with pytest.raises(StreamError, match="is not a registration"):
        Registration.load(tmp_path / "rig.json")


@pytest.mark.parametrize("shift", [0, 6, 40])
def test_misalignment_is_measured_and_told(tmp_path, shift):
    color, nir = scene(0, 640, 480)
    noisy = (color / 8 + np.random.default_rng(0).normal(0, 4, color.shape)).clip(0).astype(np.uint8)
    folder = save_images(tmp_path / "a", {"rgb.bmp": noisy, "nir.bmp": np.roll(nir, shift, axis=1)})
    loop = FusionLoop(folder / "rgb.bmp", folder / "nir.bmp", fuser=PlainFuser())
    (result,) = loop
    assert misalignment(result.color, result.nir) == pytest.approx(shift, abs=1.5)
    assert any("look misaligned" in notice for notice in loop.figures().notices) == bool(shift)


def test_noise_says_nothing_about_alignment():
    noise = np.random.default_rng(0).poisson(3, (480, 640, 3)).astype(np.uint8)
    assert misalignment(noise, scene(0, 640, 480)[1]) is None


def test_pairs_are_taken_from_a_recording_at_intervals(tmp_path):
    video = save_video(tmp_path / "a.mp4", [numbered(index) for index in range(25)], rate=10)
    assert [tuple(map(number_in, pair)) for pair in sample_pairs(video, video, 0.95)] == [
        (0, 0),
        (10, 10),
        (20, 20),
    ]


@needs_gstreamer
def test_pairs_are_taken_from_cameras():
    with closing(sample_pairs(pipeline("pattern=red"), pipeline("pattern=white", "GRAY8"))) as pairs:
        color, nir = next(pairs)
    assert (color[0, 0].tolist(), nir.min() > 200) == ([0, 0, 255], True)

from fractions import Fraction

import numpy as np
import pytest

from edgekit import DataError
from edgekit.bundle import Preprocessing, TensorSpec
from edgekit.data import open_dataset

cv2 = pytest.importorskip("cv2")

INPUTS = [TensorSpec(name="x", dtype="float32", shape=(1, 3, 8, 8))]
STEPS = Preprocessing(height=8, width=8, fit="stretch", color="rgb", scale=1)


@pytest.fixture(params=[("avi", "MJPG"), ("mp4", "mp4v")], ids=lambda kind: kind[0])
def video(request, tmp_path):
    """Frame n has a red of 12 n."""
    suffix, codec = request.param
    path = tmp_path / f"drive.{suffix}"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 10, (32, 32))
    for frame in range(20):
        writer.write(np.full((32, 32, 3), (0, 0, 12 * frame), np.uint8))
    writer.release()
    return open_dataset(path, INPUTS, STEPS)


def frames_of(data):
    return [round(sample.inputs["x"][0, 0].mean() / 12) for sample in data]


def test_frames_are_read_in_any_order(video):
    assert frames_of(video) == list(range(20))
    assert frames_of(video.select([17, 3, 4, 19, 0])) == [17, 3, 4, 19, 0]


@pytest.mark.parametrize("gaps_ms", [(20, 100), (100, 20)])
def test_frames_are_found_where_the_rate_changes(tmp_path, gaps_ms):
    av = pytest.importorskip("av")
    with av.open(tmp_path / "webcam.mp4", "w") as container:
        stream = container.add_stream("libx264", width=32, height=32, gop_size=5)
        stream.codec_context.time_base = Fraction(1, 1000)
        for number, time_ms in enumerate(np.repeat(gaps_ms, 10).cumsum().tolist()):
            frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), 12 * number, np.uint8))
            frame.pts, frame.time_base = time_ms - gaps_ms[0], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    backwards = list(range(20))[::-1]
    assert frames_of(open_dataset(tmp_path / "webcam.mp4", INPUTS, STEPS).select(backwards)) == backwards


def test_the_end_is_held_out(video):
    assert frames_of(video.split(3)[1]) == [17, 18, 19]


def test_a_phones_video_is_turned_upright(tmp_path):
    av = pytest.importorskip("av")
    pixels = np.zeros((32, 32, 3), np.uint8)
    pixels[:16] = 255
    with av.open(tmp_path / "phone.MOV", "w", format="mov") as container:
        stream = container.add_stream("mpeg4", 10, width=32, height=32)
        stream.set_display_rotation(90)
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(pixels)), *stream.encode()])
    (sample,) = open_dataset(tmp_path / "phone.MOV", INPUTS, STEPS)
    assert (sample.inputs["x"][0, 0, 0] > 128).tolist() == [True] * 4 + [False] * 4


def test_a_damaged_video_is_named(tmp_path):
    (tmp_path / "drive.mp4").write_bytes(b"not a video")
    with pytest.raises(DataError, match=r"drive\.mp4"):
        open_dataset(tmp_path / "drive.mp4", INPUTS, STEPS)

"""Samples from the frames of a video file."""

import threading
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from edgekit.arrays import Array
from edgekit.bundle import Preprocessing, TensorSpec
from edgekit.data.preprocessing import preprocess
from edgekit.data.steps import batch_size, image_input
from edgekit.errors import DataError, install_line

VIDEO_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm")

_MOST_SKIPPED = 16
"""A seek decodes at least this many frames."""
_FIRST_LEAD_MS = 100


class VideoReader:
    has_views = False
    is_ordered = True

    def __init__(self, path: Path, inputs: Sequence[TensorSpec], preprocessing: Preprocessing | None) -> None:
        self._spec, self._steps = image_input(inputs, preprocessing)
        self.name = str(path)
        self.copies = batch_size(self._spec)
        self.labels: Sequence[int] | None = None
        self._frames, self._lock = _Frames(path), threading.Lock()
        if not len(self._frames):
            raise DataError(f"cannot read a frame of {path}; convert it, or save its frames as images")
        self.sources: Sequence[str] = [f"{path}[{frame}]" for frame in range(len(self._frames))]

    def frame(self, index: int) -> Array:
        """In BGR, at the video's own size."""
        with self._lock:
            frame = self._frames.read(index)
        if frame is None:
            raise DataError(
                f"cannot read {self.sources[index]}; convert the video, or save its frames as images"
            )
        return frame

    def read(self, index: int, view: int) -> dict[str, Array]:
        batch = preprocess(self.frame(index), self._steps, dtype=self._spec.dtype)
        return {self._spec.name: batch.repeat(self.copies, axis=0)}

    def check_labels(self, class_count: int) -> None:
        raise DataError(f"{self.name} is a video, which has no labels; give images in class folders")


class _Frames:
    """A video's frames by number.

    OpenCV seeks as if the frame rate were steady, and that of a phone or a webcam is not. So the time of the
    frame that a seek lands on tells which frame it is.
    """

    def __init__(self, path: Path) -> None:
        try:
            import cv2
        except ImportError as error:
            raise DataError(f"reading {path} needs OpenCV; {install_line('video')}") from error
        self._cv2 = cv2
        self._path = str(path.absolute())  # Which cannot be taken for a stream's address.
        self._rewind()
        self._times_ms: list[float] = []
        while self._capture.grab():  # A header's count of frames is often wrong.
            self._times_ms.append(self._capture.get(cv2.CAP_PROP_POS_MSEC))
        counts = Counter(self._times_ms)
        self._by_time = {time: index for index, time in enumerate(self._times_ms) if counts[time] == 1}
        self._rewind()

    def __len__(self) -> int:
        return len(self._times_ms)

    def read(self, index: int) -> Array | None:
        if not 0 <= index - self._grabbed <= _MOST_SKIPPED:
            self._seek_at_or_before(index)
        while self._grabbed < index and self._capture.grab():
            self._grabbed += 1
        is_read, frame = self._capture.retrieve()
        return frame if is_read and self._grabbed == index else None

    def _seek_at_or_before(self, index: int) -> None:
        time_property, lead_ms = self._cv2.CAP_PROP_POS_MSEC, 0
        while lead_ms < self._times_ms[index]:
            self._capture.set(time_property, self._times_ms[index] - lead_ms)
            found = self._by_time.get(self._capture.get(time_property)) if self._capture.grab() else None
            if found is not None and found <= index:
                self._grabbed = found
                return
            lead_ms = 2 * lead_ms + _FIRST_LEAD_MS
        self._rewind()

    def _rewind(self) -> None:
        self._capture = self._cv2.VideoCapture(self._path)
        # OpenCV 4.11 would leave a phone's video on its side.
        self._capture.set(self._cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        self._grabbed = -1

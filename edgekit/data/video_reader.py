"""Samples from the frames of a video file."""

import threading
from collections.abc import Sequence
from pathlib import Path

from edgekit.arrays import Array
from edgekit.bundle import Preprocessing, TensorSpec
from edgekit.data.preprocessing import preprocess
from edgekit.data.steps import batch_size, image_input
from edgekit.errors import DataError, install_line

VIDEO_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm")


class VideoReader:
    has_views = False
    is_ordered = True

    def __init__(self, path: Path, inputs: Sequence[TensorSpec], preprocessing: Preprocessing | None) -> None:
        try:
            import cv2
        except ImportError as error:
            raise DataError(f"reading {path} needs OpenCV; {install_line('video')}") from error
        self._spec, self._steps = image_input(inputs, preprocessing)
        self.name = str(path)
        self.copies = batch_size(self._spec)
        self.labels: Sequence[int] | None = None

        # An absolute path cannot be taken for a stream's address.
        self._capture = cv2.VideoCapture(str(path.absolute()))
        self._position_property = cv2.CAP_PROP_POS_FRAMES
        self._lock = threading.Lock()
        self._next = 0
        while self._capture.grab():  # A header's count of frames is often wrong.
            self._next += 1
        if not self._next:
            raise DataError(f"cannot read a frame of {path}; convert it, or save its frames as images")
        self.sources: Sequence[str] = [f"{path}[{frame}]" for frame in range(self._next)]

    def read(self, index: int, view: int) -> dict[str, Array]:
        with self._lock:
            if index != self._next:
                self._capture.set(self._position_property, index)
            is_read, frame = self._capture.read()
            self._next = index + 1
        if not is_read:
            raise DataError(
                f"cannot read {self.sources[index]}; convert the video, or save its frames as images"
            )
        batch = preprocess(frame, self._steps, dtype=self._spec.dtype)
        return {self._spec.name: batch.repeat(self.copies, axis=0)}

    def check_labels(self, class_count: int) -> None:
        raise DataError(f"{self.name} is a video, which has no labels; give images in class folders")

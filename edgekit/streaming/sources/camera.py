"""Frames from a V4L2 device, such as a USB camera."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from threading import Event

import cv2
import numpy as np

from edgekit.errors import StreamError
from edgekit.streaming.frames import Frame, Gap, Size, size_text
from edgekit.streaming.sources.base import Frames, Source, StalledError, require_positive

_DEEP_FORMATS = {"Y10": 10, "Y12": 12, "Y16": None}
"""OpenCV would round these to 8 bits."""
_MOST_DELAY_S = 5.0
_MOST_FAILURES = 3


@dataclass(eq=False)
class CameraSource(Source):
    device: str
    size: Size | None = None
    fps: float | None = None
    format: str | None = None
    """V4L2's four letters, such as MJPG, YUYV, GREY or Y10."""

    @property
    def name(self) -> str:
        return self.device

    def open(self, stop: Event) -> None:
        self.is_live = True
        require_positive("fps", self.fps)
        if self.format and not (len(self.format) <= 4 and self.format.isascii()):
            raise StreamError(f"the format is {self.format!r}, expected four letters, such as MJPG")
        # OpenCV reads this once, and otherwise waits 10 s for a frame.
        os.environ.setdefault("OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT", str(round(min(max(self.stall_s, 1), 10))))

    def frames(self, stop: Event) -> Frames:
        if not Path(self.device).exists():
            raise StreamError(f"{self.device} does not exist; v4l2-ctl --list-devices lists the cameras")
        if not os.access(self.device, os.R_OK | os.W_OK):
            raise StreamError(f"{self.device} is closed to this user; join the group 'video'")
        capture = cv2.VideoCapture(self.device, cv2.CAP_V4L2)
        try:
            if not capture.isOpened():
                raise StreamError(f"cannot open {self.device}: it is in use, or is not a camera's video node")
            yield from self._read(capture, *self._configure(capture), stop)
        finally:
            capture.release()

    def _configure(self, capture: cv2.VideoCapture) -> tuple[Size, str]:
        """A driver answers a request with the nearest that it has, so the answer is checked."""
        if self.format:
            capture.set(cv2.CAP_PROP_FOURCC, int.from_bytes(self.format.ljust(4).encode(), "little"))
        if self.size:
            capture.set(cv2.CAP_PROP_FRAME_WIDTH, self.size[0])
            capture.set(cv2.CAP_PROP_FRAME_HEIGHT, self.size[1])
        if self.fps:
            capture.set(cv2.CAP_PROP_FPS, self.fps)
        size = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
        layout = int(capture.get(cv2.CAP_PROP_FOURCC)).to_bytes(4, "little").decode("latin-1").strip()
        rate_hz = capture.get(cv2.CAP_PROP_FPS)
        is_off_rate = self.fps and rate_hz > 0 and abs(rate_hz / self.fps - 1) > 0.05
        if size != tuple(self.size or size) or layout != (self.format or layout).strip() or is_off_rate:
            raise StreamError(
                f"{self.device} offers {size_text(size)} {layout} at {rate_hz:g} frames/s in place of what "
                f"was asked; v4l2-ctl -d {self.device} --list-formats-ext lists its modes"
            )
        if layout in _DEEP_FORMATS:
            capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        return size, layout

    def _read(self, capture: cv2.VideoCapture, size: Size, layout: str, stop: Event) -> Frames:
        rate_hz, failures, is_first = max(capture.get(cv2.CAP_PROP_FPS), 0) or None, 0, True
        last_s = time.monotonic()
        while not stop.is_set():
            if not capture.grab():
                failures += 1
                if failures >= _MOST_FAILURES or time.monotonic() - last_s >= self.patience_s(
                    is_first=is_first
                ):
                    raise StalledError(f"{self.device} stopped giving frames")
                continue
            failures, is_first, last_s = 0, False, time.monotonic()
            # Most drivers stamp a buffer by the monotonic clock. Any other stamp is far from it.
            stamp_s = capture.get(cv2.CAP_PROP_POS_MSEC) / 1e3
            is_stamped = 0 <= last_s - stamp_s < _MOST_DELAY_S
            try:
                is_read, image = capture.retrieve()
                if not is_read:
                    raise ValueError("it could not be decoded")
                if layout in _DEEP_FORMATS:
                    image = image.view(np.uint16).reshape(size[1], -1)[:, : size[0]]
            except (cv2.error, ValueError) as error:
                yield Gap(str(error).strip())
                continue
            time_s = stamp_s if is_stamped else last_s
            yield Frame(
                image,
                time_s,
                "capture" if is_stamped else "arrival",
                monotonic_s=time_s,
                rate_hz=rate_hz,
                bits=_DEEP_FORMATS.get(layout),
                read_s=time.monotonic() - last_s,
            )

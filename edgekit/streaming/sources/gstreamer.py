"""Frames from any GStreamer pipeline, and so from a Jetson's CSI cameras."""

import fcntl
import functools
import json
import math
import re
import select
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from io import FileIO
from threading import Event
from typing import IO, NamedTuple, cast

import numpy as np

from edgekit.arrays import Array
from edgekit.errors import StreamError
from edgekit.streaming.frames import USUAL_RATE_HZ, Clock, Frame, Gap, Size
from edgekit.streaming.sources import gstreamer_child as child
from edgekit.streaming.sources.base import (
    POLL_S,
    Frames,
    Source,
    StalledError,
    require_positive,
    without_passwords,
)

_FORMATS = {"BGRx": (1, 4), "BGR": (1, 3), "GRAY8": (1, 1), "GRAY16_LE": (2, 1), "ARGB64": (2, 4)}
"""Bytes a value, and channels. videoconvert takes what loses least, and is quickest with the first."""

_STAMPED_ON_ARRIVAL = re.compile(
    r"\b(nvarguscamerasrc|(udp|rtsp|rtmp2?|srt|tcpclient|tcpserver|souphttp|shm)src|uridecodebin3?)\b"
    r"|do-timestamp=(?i:true|1)"
)
_LAUNCH_S = 30.0
"""The first pipeline on a machine scans every plugin."""
_EXIT_S = 2.0
_PIPE_BYTES = 2**20
_LONGEST_NAME = 60


def csi_pipeline(sensor: int, size: Size = (1280, 720), fps: float = 30) -> str:
    """Argus scales to `size` in the image processor, and nvvidconv converts in hardware."""
    require_positive("fps", fps)
    return (
        f"nvarguscamerasrc sensor-id={sensor:d} ! video/x-raw(memory:NVMM),width={size[0]:d},"
        f"height={size[1]:d},framerate={round(fps)}/1,format=NV12 ! nvvidconv ! video/x-raw,format=BGRx"
    )


@dataclass(eq=False)
class GStreamerSource(Source):
    """`pipeline` is in gst-launch's syntax, and ends in raw video. An appsink at its end is replaced."""

    pipeline: str

    def __post_init__(self) -> None:
        super().__post_init__()
        self._process: _Process | None = None

    @property
    def name(self) -> str:
        text = without_passwords(" ".join(self.pipeline.split()))
        return f"the pipeline '{text if len(text) <= _LONGEST_NAME else text[:_LONGEST_NAME] + '...'}'"

    def open(self, stop: Event) -> None:
        self._process = _Process(_completed(self.pipeline), self.name)
        self.is_live = self._process.receive(stop, _LAUNCH_S).kind == child.LIVE

    def frames(self, stop: Event) -> Frames:
        try:
            if self._process is None:
                self.open(stop)
            process, count = cast(_Process, self._process), 0
            while True:
                message = process.receive(stop, self.patience_s(is_first=not (count and self.is_live)))
                if message.kind == child.END:
                    return
                yield self._frame(message, count) if message.kind == child.FRAME else Gap("marked as corrupt")
                count += 1
        finally:
            self.close()

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.close()

    def _frame(self, message: "_Message", index: int) -> Frame | Gap:
        layout = _layout(message.text)
        try:
            image = layout.image(message.pixels)
        except ValueError:
            return Gap(f"its {len(message.pixels)} bytes are too few")
        clock: Clock
        if math.isnan(time_s := message.time_s):
            by_order = index / (layout.rate_hz or USUAL_RATE_HZ)
            time_s, clock = (time.monotonic(), "arrival") if self.is_live else (by_order, "order")
        elif self.is_live:
            clock = "arrival" if _STAMPED_ON_ARRIVAL.search(self.pipeline) else "capture"
        else:
            clock = "file"
        monotonic_s = time_s if self.is_live else None
        return Frame(image, time_s, clock, monotonic_s, layout.rate_hz, layout.bits, layout.bayer)


def _completed(pipeline: str) -> str:
    """Also takes a pipeline as it was written for OpenCV, or for a shell."""
    text = re.sub(r"^\s*gst-launch-1\.0(\s+-\S+)*\s", "", pipeline.replace("\\\n", " "))
    text = re.sub(r"(!\s*)(['\"])((?:video|image|application)/.*?)\2", r"\1\3", text)
    text = re.sub(r"!\s*(appsink\b[^!]*)?$", "", text)
    if "video/x-bayer" not in text.rpartition("!")[2]:
        text += f" ! videoconvert ! video/x-raw,format={{{','.join(_FORMATS)}}}"
    return f"{text} ! appsink name={child.SINK_NAME} sync=false max-buffers=2 enable-last-sample=false"


class _Layout(NamedTuple):
    size: Size
    value_bytes: int
    channels: int
    rate_hz: float | None
    bits: int | None
    bayer: str | None

    def image(self, pixels: Array) -> Array:
        """Rows are padded to four bytes."""
        (width, height), used = self.size, self.size[0] * self.channels * self.value_bytes
        step = -(-used // 4) * 4
        rows = pixels[: height * step].reshape(height, step).view(f"<u{self.value_bytes}")
        image = rows[:, : width * self.channels].reshape(height, width, self.channels)
        return image[..., :0:-1] if (self.value_bytes, self.channels) == (2, 4) else image


@functools.lru_cache(maxsize=8)
def _layout(caps: str) -> _Layout:
    fields = dict(re.findall(r"([\w-]+)=\(\w+\)([^,;]+)", caps))
    size, name = (int(fields["width"]), int(fields["height"])), fields["format"]
    frames, seconds = map(int, fields.get("framerate", "0/1").split("/"))
    rate_hz = frames / seconds or None
    if name in _FORMATS:
        return _Layout(size, *_FORMATS[name], rate_hz, 16 if name == "ARGB64" else None, None)
    if bayer := re.fullmatch(r"([rgb]{4})(?:(\d+)le)?", name):
        return _Layout(size, 2 if bayer[2] else 1, 1, rate_hz, int(bayer[2] or 8), bayer[1].upper())
    raise StreamError(f"the pipeline gives the format {name}; ask for a little-endian one")


class _Message(NamedTuple):
    kind: bytes
    time_s: float
    text: str
    pixels: Array


class _StoppedError(Exception):
    pass


class _Process:
    def __init__(self, description: str, name: str) -> None:
        self._name = name
        self._child = subprocess.Popen(
            [sys.executable, "-I", "-S", child.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is for the parent, which then ends things in order.
        )
        self._input, self._output = cast(IO[bytes], self._child.stdin), cast(FileIO, self._child.stdout)
        with suppress(PermissionError):  # A smaller pipe only costs more wake-ups.
            fcntl.fcntl(self._output, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._poll = select.poll()
        self._poll.register(self._output, select.POLLIN)
        with suppress(BrokenPipeError):  # `receive` will say how it died.
            self._input.write(json.dumps(description).encode() + b"\n")

    def receive(self, stop: Event, patience_s: float) -> _Message:
        """A stop looks like the end."""
        try:
            header = self._read(child.HEADER.size, stop, patience_s)
            kind, time_s, text_length, pixels_length = child.HEADER.unpack(header.tobytes())
            text = self._read(text_length, stop, patience_s).tobytes().decode(errors="replace")
            pixels = self._read(pixels_length, stop, patience_s)
        except _StoppedError:
            return _Message(child.END, 0, "", np.empty(0))
        if kind == child.ERROR:
            cure = "; install its plugin, or mend its name" if text.startswith("no element") else ""
            raise StreamError(f"{self._name} failed: {without_passwords(text)}{cure}")
        return _Message(kind, time_s, text, pixels)

    def close(self) -> None:
        self._input.close()
        self._output.close()
        self._child.terminate()
        try:
            self._child.wait(_EXIT_S)
        except subprocess.TimeoutExpired:
            self._child.kill()
            self._child.wait()

    def _read(self, length: int, stop: Event, patience_s: float) -> Array:
        """Counts its waits and not the clock, so that a pause of this process is not blamed on the camera."""
        data, filled, waited_s = np.empty(length, np.uint8), 0, 0.0
        while filled < length:
            if stop.is_set():
                raise _StoppedError
            if self._poll.poll(1e3 * POLL_S):
                if not (count := self._output.readinto(data[filled:].data)):
                    self.close()
                    raise StreamError(f"{self._name} died, with status {self._child.returncode}")
                filled += count
            elif (waited_s := waited_s + POLL_S) > patience_s:
                raise StalledError(f"{self._name} gave no frame for {patience_s:g} s")
        return data

"""Frames from a video file or an RTSP camera, decoded by FFmpeg."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from edgekit.arrays import Array
from edgekit.errors import StreamError
from edgekit.streaming.frames import USUAL_RATE_HZ, Frame, Gap
from edgekit.streaming.sources.base import FileSource, Frames, Source, StalledError, without_passwords

_CONNECT_S = 5.0
_MOST_DRIFT = 1e-3
"""Between a camera's clock and ours. Crystals differ by a tenth of this."""
_MOST_BACKLOG_S = 2.0
_TICK_RATE_HZ = 1000
"""Where FFmpeg knows no frame rate, it gives that of the stream's clock, which is this or more."""
_LOW_DELAY = {"rtsp_transport": "tcp", "analyzeduration": "100000", "fpsprobesize": "0"}


@dataclass(eq=False)
class VideoSource(FileSource):
    def frames(self, stop: Event) -> Frames:
        try:
            # An absolute path cannot be taken for an address.
            with av.open(str(Path(self.path).absolute()), metadata_errors="replace") as container:
                yield from _decode(container, self.name)
        except av.FFmpegError as error:
            raise StreamError(f"cannot read the video {self.name}: {error.strerror}") from error


@dataclass(eq=False)
class RtspSource(Source):
    """The camera's own timestamps space the frames, and the one that came soonest ties them to our clock.

    How long that one travelled is not known, so the result is a time of arrival, freed of jitter.
    """

    url: str

    @property
    def name(self) -> str:
        return without_passwords(self.url)

    def open(self, stop: Event) -> None:
        self.is_live = True

    def frames(self, stop: Event) -> Frames:
        timeouts = _CONNECT_S, min(self.stall_s, 3600)
        try:
            with av.open(self.url, options=_LOW_DELAY, timeout=timeouts, metadata_errors="replace") as stream:
                yield from self._anchored(_decode(stream, self.name))
        except av.FFmpegError as error:
            cause = "it timed out" if isinstance(error, av.ExitError) else error.strerror
            raise StreamError(f"cannot read {self.name}: {cause}") from None  # It holds the password.
        raise StreamError(f"{self.name} closed the connection")

    def _anchored(self, items: Iterator[Frame | Gap]) -> Iterator[Frame | Gap]:
        offset_s, last_s = math.inf, math.inf
        for item in items:
            if isinstance(item, Gap):
                yield item
                continue
            step_s, last_s = item.time_s - last_s, item.time_s
            offset_s = min(
                offset_s + _MOST_DRIFT * step_s if step_s > 0 else math.inf, item.arrived_s - last_s
            )
            time_s = last_s + offset_s
            if item.arrived_s - time_s > _MOST_BACKLOG_S:
                raise StalledError(f"{self.name} fell {_MOST_BACKLOG_S:g} s behind; lower its size or rate")
            yield replace(item, time_s=time_s, monotonic_s=time_s, clock="arrival")


def _decode(container: InputContainer, name: str) -> Iterator[Frame | Gap]:
    if not container.streams.video:
        raise StreamError(f"{name} has no video")
    stream, converter = container.streams.video[0], VideoReformatter()
    stream.codec_context.thread_count = 1  # More would add delay, and take cores from the network.
    stated = float(stream.average_rate or stream.guessed_rate or 0)
    rate_hz = stated if 0 < stated < _TICK_RATE_HZ else None
    period_s = 1 / (rate_hz or USUAL_RATE_HZ)
    time_s, packets = -period_s, 0
    for packet in container.demux(stream):
        start, packets = time.perf_counter(), packets + bool(packet.size)
        try:
            pictures = stream.decode(packet)
        except av.FFmpegError as error:
            yield Gap(f"{error.strerror}, after {time_s:.2f} s")
            continue
        for picture in pictures:
            # An AVI's times are in the order of decoding, and a bare stream has none.
            is_timed = picture.pts is not None and not (
                container.format.name == "avi" and stream.has_b_frames
            )
            time_s = float(picture.time) if is_timed else time_s + period_s
            if picture.is_corrupt:
                yield Gap(f"the decoder found errors at {time_s:.2f} s")
                continue
            image, bits = _pixels(picture, converter)
            yield Frame(image, time_s, "file", rate_hz=rate_hz, bits=bits, read_s=time.perf_counter() - start)
            start = time.perf_counter()
    if packets < stream.frames and time_s + 2 * period_s < _end_s(stream):
        yield Gap(f"it is cut short at {time_s:.2f} s, of {_end_s(stream):.2f} s")


def _end_s(stream: av.VideoStream) -> float:
    return float((stream.duration or 0) * (stream.time_base or 0))


def _pixels(picture: av.VideoFrame, converter: VideoReformatter) -> tuple[Array, int | None]:
    """With the bits in use, unless 16 are stored: that is how a 10-bit camera is often recorded."""
    depth, is_grey = picture.format.components[0].bits, picture.format.name.startswith("gray")
    layout = (("bgr24", "bgr48le"), ("gray", "gray16le"))[is_grey][depth > 8]
    image: Array = converter.reformat(picture, format=layout).to_ndarray()
    image = np.rot90(image, round(picture.rotation / 90))
    return (image >> (16 - depth), depth) if 8 < depth < 16 else (image, None)

"""Writing H.264 with the frames' own times."""

import math
from contextlib import suppress
from fractions import Fraction
from os import PathLike
from pathlib import Path

import av
from av.video.reformatter import VideoReformatter

from edgekit.arrays import Array
from edgekit.streaming.frames import Result, Size, size_of
from edgekit.streaming.pixels import resized
from edgekit.streaming.sinks.base import Figures, Growing, Sink, require_writable, writing
from edgekit.streaming.sinks.views import side_by_side

# Fragments play whatever becomes of the process, and need no index that grows in memory.
_FRAGMENTS = {"movflags": "empty_moov+default_base_moof", "frag_duration": "1000000", "flush_packets": "1"}
CONTAINERS = {
    ".mp4": ("mp4", _FRAGMENTS),
    ".m4v": ("mp4", _FRAGMENTS),
    ".mov": ("mov", _FRAGMENTS),
    ".mkv": ("matroska", {"cluster_time_limit": "1000", "flush_packets": "1"}),
    ".avi": ("avi", {"flush_packets": "1"}),
}
_ENCODING = {"preset": "ultrafast", "tune": "zerolatency", "crf": "20"}
_TICK = Fraction(1, 90_000)
_BT_601 = 6
_LONGEST_PAUSE_S = 3600
"""A longer one is taken for a clock that was set."""


class VideoFile(Sink):
    """Frames of another size than the first are scaled to it."""

    name = "video"
    path: Path

    def __init__(self, path: str | PathLike[str], *, side_by_side: bool = False) -> None:
        self.path, self._shows_all = Path(path), side_by_side
        self._encoder: _Encoder | None = None

    def open(self, figures: Figures) -> None:
        require_writable(self.path)
        self._file = Growing(self.path)

    def write(self, result: Result) -> None:
        image = side_by_side(result) if self._shows_all else result.fused
        with writing(self._file.path):
            encoder, self._encoder = self._encoder, None
            encoder = encoder or _Encoder(
                self._file.path, self.path.suffix.lower(), size_of(image), result.rate_hz
            )
            try:
                encoder.add(image, result.timestamp_s)
            except BaseException:
                with suppress(av.FFmpegError):
                    encoder.finish()
                raise
            self._encoder = encoder

    def close(self) -> None:
        encoder, self._encoder = self._encoder, None
        if encoder:
            with writing(self._file.path):
                encoder.finish()
                self._file.finish()


class _Encoder:
    def __init__(self, path: Path, suffix: str, size: Size, rate_hz: float) -> None:
        layout, options = CONTAINERS[suffix]
        rate = Fraction(min(max(rate_hz, 0.01), 1000)).limit_denominator(1001)
        self._size, self._period_s, self._converter = size, float(1 / rate), VideoReformatter()
        self._tick = 1 / rate if layout == "avi" else _TICK
        self._container = av.open(str(path.absolute()), "w", layout, container_options=dict(options))
        self._stream = stream = self._container.add_stream("libx264", rate, dict(_ENCODING))
        stream.width, stream.height = size
        stream.pix_fmt = "yuv444p" if size[0] % 2 or size[1] % 2 else "yuv420p"  # 4:2:0 has no odd sizes.
        stream.time_base = stream.codec_context.time_base = self._tick
        stream.codec_context.colorspace = _BT_601  # What the converter uses. Players assume otherwise for HD.
        stream.codec_context.gop_size, stream.codec_context.thread_count = math.ceil(rate), 1
        self._last_s: float | None = None
        self._elapsed_s, self._ticks = 0.0, -1

    def add(self, image: Array, time_s: float) -> None:
        if self._last_s is not None:
            step_s = time_s - self._last_s
            self._elapsed_s += step_s if 0 < step_s < _LONGEST_PAUSE_S else self._period_s
        self._last_s, self._ticks = time_s, max(round(self._elapsed_s / self._tick), self._ticks + 1)
        picture = av.VideoFrame.from_numpy_buffer(resized(image, self._size), "bgr24")
        picture = self._converter.reformat(picture, format=self._stream.pix_fmt)
        picture.pts, picture.time_base = self._ticks, self._tick
        self._mux(picture)

    def finish(self) -> None:
        with self._container:
            self._mux(None)

    def _mux(self, picture: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(picture):
            packet.duration = round(self._period_s / self._tick)  # Or players leave out the last frame.
            self._container.mux(packet)

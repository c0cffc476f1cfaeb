"""Where frames come from, and how a source is named in text."""

import os
import re
from collections.abc import Callable
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeAlias

from edgekit.data.images import is_image_name
from edgekit.errors import StreamError
from edgekit.streaming.frames import Size
from edgekit.streaming.sources.bag import BagSource
from edgekit.streaming.sources.base import Source, StalledError, without_passwords
from edgekit.streaming.sources.camera import CameraSource
from edgekit.streaming.sources.gstreamer import GStreamerSource, csi_pipeline
from edgekit.streaming.sources.images import ImageSource
from edgekit.streaming.sources.push import PushSource
from edgekit.streaming.sources.video import RtspSource, VideoSource

__all__ = ["ImageSource", "PushSource", "Source", "SourceLike", "StalledError", "open_source"]

SourceLike: TypeAlias = Source | str | PathLike[str] | int


def _size(text: str) -> Size:
    width, height = map(int, text.lower().split("x"))
    if min(width, height) < 1:
        raise ValueError(text)
    return width, height


_OPTIONS: dict[str, tuple[Callable[[str], object], str]] = {  # How each is read, and an example.
    "bits": (int, "10"),
    "offset_ms": (float, "-20"),
    "stall_s": (float, "5"),
    "size": (_size, "1280x720"),
    "fps": (float, "30"),
    "format": (str, "MJPG"),
    "topic": (str, "/camera/image_raw"),
}
_COMMON = ("bits", "offset_ms", "stall_s")
_BAG_SUFFIXES = (".bag", ".db3", ".mcap")


def open_source(source: SourceLike, **options: Any) -> Source:
    """Nothing is read until a loop starts. Options may follow the text, as in "frames,bits=10,fps=15"."""
    if isinstance(source, Source):
        return source
    if not isinstance(source, str | PathLike | int):
        raise StreamError(f"a source is text, a path, a camera's number or a PushSource, not {source!r:.60}")
    text, written = _split(str(source) if isinstance(source, int) else fspath(source))
    make, own = _kind(text)
    if unknown := [name for name in {**written, **options} if name not in (*own, *_COMMON)]:
        raise StreamError(
            f"{without_passwords(text)} has no option {unknown[0]}; it takes {', '.join((*own, *_COMMON))}"
        )
    for name, value in written.items():
        read, example = _OPTIONS[name]
        try:
            options.setdefault(name, read(value))
        except ValueError:
            raise StreamError(f"{name} is {value!r}, expected something like {name}={example}") from None
    return make(**options)


def _split(text: str) -> tuple[str, dict[str, str]]:
    """Pipelines and addresses have commas of their own, so only the common options are taken off them."""
    written: dict[str, str] = {}
    while not _exists(text) and (match := re.fullmatch(r"(.+),(\w+)=([^,]*)", text, re.DOTALL)):
        if (_is_pipeline(match[1]) or "://" in text) and match[2] not in _COMMON:
            break
        text, written[match[2]] = match[1], match[3]
    return text, written


def _kind(text: str) -> tuple[Callable[..., Source], tuple[str, ...]]:
    """How to make the source, and the options that are its own."""
    path = Path(text)
    if path.is_absolute() and text.startswith("/dev/") and not (_exists(text) and not path.is_char_device()):
        return lambda **options: CameraSource(text, **options), ("size", "fps", "format")
    if _exists(text):
        if path.suffix.lower() in _BAG_SUFFIXES or _is_bag_folder(path):
            return lambda **options: BagSource(path, **options), ("topic",)
        if path.is_dir() or is_image_name(path):
            return lambda **options: ImageSource(path, **options), ("fps",)
        return lambda **options: VideoSource(path, **options), ()
    if text.isdecimal():
        return _kind(f"/dev/video{text}")
    if csi := re.fullmatch(r"csi:(?://)?(\d+)", text):
        return lambda **options: _csi(int(csi[1]), **options), ("size", "fps")
    if re.match(r"rtsps?://", text):
        return lambda **options: RtspSource(text, **options), ()
    if _is_pipeline(text):
        return lambda **options: GStreamerSource(text, **options), ()
    raise StreamError(
        f"{without_passwords(text) or 'an empty name'} does not exist. A source is a video, an image, "
        "a folder, a bag, /dev/videoN, csi:N, an rtsp:// address or a GStreamer pipeline"
    )


def _csi(sensor: int, **options: Any) -> Source:
    mode = {name: options.pop(name) for name in ("size", "fps") if name in options}
    return GStreamerSource(csi_pipeline(sensor, **mode), **options)


def _is_bag_folder(path: Path) -> bool:
    return (path / "metadata.yaml").is_file() and any(
        {".db3", ".mcap"} & set(file.suffixes) for file in path.iterdir()
    )


def _is_pipeline(text: str) -> bool:
    return not _exists(text) and bool(re.match(r"\s*[\w.-]+(\s[^!]*)?!|\s*\w+src(\s|$)", text))


def _exists(text: str) -> bool:
    """Unlike `Path.exists`, it takes a pipeline that is too long to be a file's name."""
    return os.path.exists(text)  # noqa: PTH110

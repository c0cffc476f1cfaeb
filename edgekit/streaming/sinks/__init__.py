"""Where results go, and how a sink is named in text."""

import re
from collections.abc import Callable
from os import PathLike, fspath
from pathlib import Path
from typing import TypeAlias

from edgekit.errors import StreamError
from edgekit.streaming.frames import Result
from edgekit.streaming.sinks import images, preview, video
from edgekit.streaming.sinks.base import Callback, Sink
from edgekit.streaming.sinks.log import ResultLog

__all__ = ["Sink", "SinkLike", "open_sink"]

SinkLike: TypeAlias = Sink | Callable[[Result], object] | str | PathLike[str]


def open_sink(sink: SinkLike, *, side_by_side: bool = False, image_format: str = "png") -> Sink:
    """Nothing is written until a loop starts."""
    if isinstance(sink, Sink):
        return sink
    if callable(sink):
        return Callback(sink)
    if not isinstance(sink, str | PathLike):
        raise StreamError(f"a sink is a path, 'preview', a function or a Sink, not {sink!r:.60}")
    if isinstance(sink, str) and re.match(r"preview(:|$)", sink):
        if not (match := re.fullmatch(r"preview(?::(?:\[?([^\[\]]+?)\]?:)?(\d+))?", sink)):
            raise StreamError(f"the preview is {sink!r}, expected preview, preview:PORT or preview:HOST:PORT")
        return preview.Preview(int(match[2] or preview.PORT), match[1] or preview.HOST)
    text, path = fspath(sink), Path(sink)
    suffix = path.suffix.lower()
    if text and "://" not in text:
        if path.is_dir() or text.endswith("/") or not suffix:
            return images.ImageFolder(path, format=image_format, side_by_side=side_by_side)
        if suffix in video.CONTAINERS:
            return video.VideoFile(path, side_by_side=side_by_side)
        if suffix in images.SUFFIXES:
            return images.ImageFile(path, side_by_side=side_by_side)
        if suffix == ".jsonl":
            return ResultLog(path)
    raise StreamError(
        f"cannot write to {text!r}. A sink is a video ({', '.join(video.CONTAINERS)}), an image, "
        "a folder (end its name with /), a .jsonl log, or preview"
    )

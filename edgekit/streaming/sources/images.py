"""Frames from image files."""

import re
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from edgekit.data.images import IMAGE_SUFFIXES, is_image_name
from edgekit.errors import StreamError
from edgekit.streaming.frames import USUAL_RATE_HZ, Clock, Frame, Gap
from edgekit.streaming.pixels import decode_image
from edgekit.streaming.sources.base import FileSource, Frames, require_positive

_UNIX_TIME = re.compile(r"([12]\d{9})(?:\.(\d+)|(\d{3}|\d{6}|\d{9}))")
"""In seconds with a fraction, as in the TUM data sets, or in a finer unit, as in EuRoC."""


@dataclass(eq=False)
class ImageSource(FileSource):
    """One image, or those in a folder, with 2 before 10."""

    fps: float | None = None

    def open(self, stop: Event) -> None:
        require_positive("fps", self.fps)
        path = Path(self.path)
        try:
            found = [file for file in path.iterdir() if file.name[0] != "."] if path.is_dir() else [path]
        except OSError as error:
            raise StreamError(f"cannot read {path}: {error.strerror}") from error
        images = sorted(filter(is_image_name, found), key=_natural_key)
        if not images:
            raise StreamError(f"{path} holds no images; looked in it for {', '.join(IMAGE_SUFFIXES)}")
        stamps = [] if self.fps else [_UNIX_TIME.fullmatch(image.stem) for image in images]
        self.clock: Clock = "capture" if stamps and all(stamps) else "order"
        if self.clock == "capture":
            times = [float(f"{stamp[1]}.{stamp[2] or stamp[3]}") for stamp in stamps if stamp]
        else:
            times = [index / (self.fps or USUAL_RATE_HZ) for index in range(len(images))]
        self.timed = sorted(zip(times, images, strict=True))

    def frames(self, stop: Event) -> Frames:
        # a.jpg and a.png would give their results one name.
        are_unique = len({path.stem for _, path in self.timed}) == len(self.timed)
        for time_s, path in self.timed:
            start = time.perf_counter()
            try:
                image = decode_image(path.read_bytes())
            except (OSError, ValueError) as error:
                yield Gap(f"{path.name}: {getattr(error, 'strerror', None) or error}")
                continue
            name, read_s = path.stem if are_unique else path.name, time.perf_counter() - start
            yield Frame(image, time_s, self.clock, rate_hz=self.fps, name=name, read_s=read_s)


def match_folders(color: ImageSource, nir: ImageSource) -> bool:
    """Where nothing tells the time, gives each NIR image its colour image's. Returns whether it did."""
    if "capture" in (color.clock, nir.clock) or (color.fps and nir.fps and color.fps != nir.fps):
        return False
    keys: list[Callable[[Path], Hashable]] = [lambda path: path.stem, _numbers]
    for key in keys:
        times = {key(path): time_s for time_s, path in color.timed}
        matched = sorted((times[key(path)], path) for _, path in nir.timed if key(path) in times)
        is_unique = len(times) == len(color.timed) and len(dict(matched)) == len(matched)
        if is_unique and 2 * len(matched) > min(len(color.timed), len(nir.timed)):
            nir.timed = matched
            return True
    if len(color.timed) != len(nir.timed):
        raise StreamError(
            f"{color.name} has {len(color.timed)} images and {nir.name} has {len(nir.timed)}, under other "
            "names; name partners alike, or give each folder its rate, as in FOLDER,fps=15"
        )
    nir.timed = [(time_s, path) for (time_s, _), (_, path) in zip(color.timed, nir.timed, strict=True)]
    return True


def _numbers(path: Path) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", path.stem)))


def _natural_key(path: Path) -> tuple[list[int | str], str]:
    parts = re.split(r"(\d+)", path.stem.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name

"""Writing image files."""

from os import PathLike
from pathlib import Path

from edgekit.data.images import IMAGE_SUFFIXES
from edgekit.errors import StreamError
from edgekit.files import write_or_raise
from edgekit.streaming.frames import Result
from edgekit.streaming.sinks.base import Figures, Sink, require_writable, writing
from edgekit.streaming.sinks.views import encoded, side_by_side

SUFFIXES = tuple(suffix for suffix in IMAGE_SUFFIXES if suffix != ".pgm")  # That one is grey.


class ImageFile(Sink):
    """Holds the newest frame."""

    name = "image"
    path: Path

    def __init__(self, path: str | PathLike[str], *, side_by_side: bool = False) -> None:
        self.path, self._shows_all = Path(path), side_by_side

    def open(self, figures: Figures) -> None:
        require_writable(self.path)

    def write(self, result: Result) -> None:
        self._save(self.path, result)

    def _save(self, path: Path, result: Result) -> None:
        data = encoded(side_by_side(result) if self._shows_all else result.fused, path.suffix)
        with write_or_raise(path, StreamError) as file:
            file.write(data)


class ImageFolder(ImageFile):
    """A frame from an image keeps its name. Others are numbered, on from any that are already there."""

    name = "images"

    def __init__(self, path: str | PathLike[str], *, format: str = "png", side_by_side: bool = False) -> None:
        super().__init__(path, side_by_side=side_by_side)
        self._suffix = f".{format.lower().lstrip('.')}"
        if self._suffix not in SUFFIXES:
            raise StreamError(f"the image format is {format!r}, expected one of {', '.join(SUFFIXES)}")

    def open(self, figures: Figures) -> None:
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            numbers = (int(file.stem) for file in self.path.iterdir() if file.stem.isdecimal())
            self._first = max(numbers, default=-1) + 1
        require_writable(self.path / f"{self._first}{self._suffix}")

    def write(self, result: Result) -> None:
        self._save(self.path / f"{result.name or f'{self._first + result.index:06d}'}{self._suffix}", result)

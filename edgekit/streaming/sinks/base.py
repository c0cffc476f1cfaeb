"""What every sink has."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from edgekit.errors import StreamError
from edgekit.profiling.records import Stream
from edgekit.streaming.frames import Result

Figures: TypeAlias = Callable[[], Stream]


class Sink(ABC):
    """Each has a thread of its own, so a slow one delays no other."""

    name = "sink"
    """In the figures."""
    path: Path | None = None

    def open(self, figures: Figures) -> None:  # noqa: B027
        """Raises a `StreamError` for whatever can be found wrong before the first frame."""

    @abstractmethod
    def write(self, result: Result) -> None: ...

    def close(self) -> None:  # noqa: B027
        """Is called once `open` has returned, whatever happens later."""


class Callback(Sink):
    def __init__(self, function: Callable[[Result], object]) -> None:
        self._function = function
        name = getattr(function, "__name__", "")
        self.name = f"callback {name}" if name.isidentifier() else "callback"

    def write(self, result: Result) -> None:
        self._function(result)


def require_writable(path: Path) -> None:
    if path.is_dir():
        raise StreamError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise StreamError(f"cannot write {path}: its folder does not exist")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise StreamError(f"cannot write {path}: permission denied")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StreamError(f"cannot write {path}: {error.strerror or error}") from error


class Growing:
    """A file that is of use while it is still being written, and so survives a power cut.

    One that is already there is replaced only when the new one is whole.
    """

    def __init__(self, path: Path) -> None:
        self._final = path.resolve()
        is_taken = self._final.is_file() and self._final.stat().st_size
        self.path = (
            self._final.with_name(f"{path.stem}.{os.getpid()}.partial{path.suffix}") if is_taken else path
        )

    def finish(self) -> None:
        if self.path.resolve() != self._final:
            with self.path.open("rb") as file:
                os.fsync(file.fileno())
            self.path.replace(self._final)

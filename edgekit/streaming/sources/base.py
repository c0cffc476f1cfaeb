"""What every source of frames has."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass, field
from os import PathLike
from threading import Event
from typing import TypeAlias

from edgekit.errors import StreamError
from edgekit.streaming.frames import Frame, Gap

Frames: TypeAlias = Generator[Frame | Gap, None, None]

POLL_S = 0.1
"""How often a source that is waiting looks for a stop."""

_START_S = 10.0


class StalledError(StreamError):
    """No frame came in time."""


@dataclass(eq=False, kw_only=True)
class Source(ABC):
    bits: int | None = None
    """How many bits of a 16-bit frame are in use."""
    offset_ms: float = 0.0
    """Added to each timestamp."""
    stall_s: float = 2.0
    """A camera that gives no frame for this long is reconnected."""
    is_live: bool = field(default=False, init=False)
    """Known once it is open."""

    def __post_init__(self) -> None:
        if self.bits is not None and self.bits not in range(8, 17):
            raise StreamError(f"bits is {self.bits!r}, expected a whole number from 8 to 16")
        if not math.isfinite(self.offset_ms):
            raise StreamError(f"offset_ms is {self.offset_ms!r}, expected a number")
        require_positive("stall_s", self.stall_s)

    @property
    @abstractmethod
    def name(self) -> str:
        """For messages, so without any password."""

    def open(self, stop: Event) -> None:  # noqa: B027
        """Raises a `StreamError` for whatever can be found wrong before the first frame."""

    @abstractmethod
    def frames(self, stop: Event) -> Frames:
        """Returns soon after `stop` is set. After a live one raises a `StreamError`, it is called again."""

    def close(self) -> None:  # noqa: B027
        """Is called even if `open` was not, or failed."""

    def patience_s(self, *, is_first: bool) -> float:
        """A camera takes longer over its first frame."""
        return max(self.stall_s, _START_S) if is_first else self.stall_s


@dataclass(eq=False)
class FileSource(Source):
    path: str | PathLike[str]

    @property
    def name(self) -> str:
        return str(self.path)


def require_positive(name: str, value: float | None) -> None:
    if value is not None and not value > 0:
        raise StreamError(f"{name} is {value!r}, expected a number above 0")


def without_passwords(text: str) -> str:
    text = re.sub(r"(://[^/:@\s]*:)[^\s]*@", r"\1***@", text)
    return re.sub(r"(?i)((?:-pw|password|passwd|pwd|passphrase|token)=)(\"[^\"]*\"|[^\s&]+)", r"\1***", text)

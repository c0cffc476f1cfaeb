"""A line of JSON for each result."""

import json
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from edgekit.streaming.frames import Result
from edgekit.streaming.sinks.base import Figures, Growing, Sink, require_writable, writing
from edgekit.tasks.boxes import Detections
from edgekit.tasks.crowd import Crowd

_FIELDS = (
    "index",
    "name",
    "timestamp_s",
    "clock",
    "skew_s",
    "used_nir",
    "nir_only",
    "gain",
    "age_s",
    "outputs",
)


class ResultLog(Sink):
    name = "log"
    path: Path

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self._lines: TextIO | None = None

    def open(self, figures: Figures) -> None:
        require_writable(self.path)
        self._file = Growing(self.path)

    def write(self, result: Result) -> None:
        line = json.dumps({name: getattr(result, name) for name in _FIELDS}, default=_plain)
        with writing(self._file.path):
            self._lines = self._lines or self._file.path.open("w", buffering=1)
            self._lines.write(line + "\n")

    def close(self) -> None:
        if self._lines:
            with writing(self._file.path):
                self._lines.close()
                self._file.finish()


def _plain(value: object) -> Any:
    if isinstance(value, Detections):
        return vars(value)
    if isinstance(value, Crowd):
        return {"count": value.count}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else repr(value)

"""What profiling returns, and the files that it can become."""

import json
from collections.abc import Sequence
from datetime import datetime, timezone
from os import PathLike
from pathlib import Path

from pydantic import PrivateAttr

from edgekit import __version__
from edgekit.errors import EdgekitError
from edgekit.files import write_or_raise
from edgekit.profiling.cautions import cautions
from edgekit.profiling.csv_file import csv_text
from edgekit.profiling.page import page_html
from edgekit.profiling.perfetto import trace_json
from edgekit.profiling.recording import Recording
from edgekit.profiling.records import FORMAT_VERSION, Energy, Result, Summary, Timing
from edgekit.profiling.rows import context_rows, result_sections


class Report(Summary):
    """The fields of the JSON, with the raw readings that the page and the trace draw."""

    _recording: Recording = PrivateAttr()

    @classmethod
    def of(cls, results: Sequence[Result], recording: Recording, notes: Sequence[str] = ()) -> "Report":
        report = cls(
            format_version=FORMAT_VERSION,
            producer=f"edgekit {__version__}",
            created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            machine=recording.machine,
            sensor=recording.sensor,
            sensor_problems=tuple(recording.sensor_problems),
            results=tuple(results),
            notes=(*notes, *cautions(results, recording.sensor)),
        )
        report._recording = recording
        return report

    @property
    def latency(self) -> Timing | None:
        """Of the first result."""
        return self.results[0].latency

    @property
    def energy(self) -> Energy | None:
        """Of the first result."""
        return self.results[0].energy

    @property
    def passed(self) -> bool:
        """Whether every figure is within its limit against the baseline."""
        return all(check.passed for check in self.checks)

    def save_json(self, path: str | PathLike[str]) -> None:
        _save(Path(path), json.dumps(self.model_dump(mode="json"), indent=2))

    def save_csv(self, path: str | PathLike[str]) -> None:
        _save(Path(path), csv_text(self))

    def save_trace(self, path: str | PathLike[str]) -> None:
        """For ui.perfetto.dev."""
        _save(Path(path), trace_json(self, self._recording))

    def save_html(self, path: str | PathLike[str]) -> None:
        _save(Path(path), page_html(self, self._recording))

    def __str__(self) -> str:
        rows = [("Name", *(result.name for result in self.results))]
        rows += [row for section in result_sections(self.results).values() for row in section]
        return "\n".join(f"{label}: {' | '.join(cells)}" for label, *cells in [*rows, *context_rows(self)])


def _save(path: Path, text: str) -> None:
    with write_or_raise(path, EdgekitError) as file:
        file.write(text.encode(errors="backslashreplace"))

"""What `edgekit fuse` says while it runs, and when it ends."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgekit.cli.output import print_json, print_line, print_table, printable
from edgekit.profiling import clock
from edgekit.profiling.rows import figure, stream_rows
from edgekit.streaming.loop import FusionLoop
from edgekit.streaming.sinks.preview import Preview

_REFRESH_S = 0.5
_LOG_EVERY_S = 30.0
_CLEAR_LINE = "\r\x1b[K"


class _Terminal(logging.Handler):
    """Notices, above one line of figures. In a log, that line comes now and then."""

    def __init__(self, loop: FusionLoop) -> None:
        super().__init__(logging.WARNING)
        self._loop, self._is_terminal = loop, sys.stderr.isatty()
        self._previews = [sink for sink in loop.sinks if isinstance(sink, Preview)]
        self._logged_s = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        self.write(f"warning: {printable(record.getMessage())}\n")

    def write(self, text: str) -> None:
        print(_CLEAR_LINE * self._is_terminal + text, end="", file=sys.stderr, flush=True)

    def refresh(self) -> None:
        if not self._loop.is_running:
            return
        while self._previews and self._previews[0].is_open:
            preview = self._previews.pop(0)
            warning = "" if preview.is_private else ", open to the network with no password"
            self.write(f"The preview is at {printable(preview.url)}{warning}\n")
        if self._is_terminal:
            self.write(self._status())
        elif time.monotonic() - self._logged_s > _LOG_EVERY_S:
            self._logged_s = time.monotonic()
            self.write(f"{self._status()}\n")

    def _status(self) -> str:
        figures = self._loop.figures()
        if figures.age is None:
            return "Starting; a new frame size takes some seconds, once"
        energy = f", {figure(figures.mj_per_frame, 'mJ')} each" if figures.mj_per_frame else ""
        return (
            f"{figures.frames:,} frames, {self._loop.recent_frames_per_s:.1f}/s{energy}, "
            f"p99 age {figure(figures.age.p99_ms, 'ms')}, {figures.dropped:,} dropped"
        )


@contextmanager
def watching(loop: FusionLoop) -> Iterator[None]:
    terminal, log = _Terminal(loop), logging.getLogger("edgekit")
    log.addHandler(terminal)
    try:
        with clock.every(_REFRESH_S, terminal.refresh):
            yield
    finally:
        log.removeHandler(terminal)
        terminal.write("")


def finish(loop: FusionLoop, backend: str, *, html: Path | None, as_json: bool) -> None:
    figures = loop.figures()
    written = [str(sink.path) for sink in loop.sinks if sink.path and figures.frames]
    if html:
        loop.report().save_html(html)
        written.append(str(html))
    if as_json:
        print_json({"backend": backend, **figures.model_dump(mode="json"), "written": written})
        return
    print_table([("Backend", backend), *stream_rows(figures)])
    for path in written:
        print_line(f"Wrote {path}")

"""How `edgekit export` ends: what was written, and how fast it runs on this machine."""

from typing import TYPE_CHECKING

from edgekit.cli.output import counted, print_json, print_line, print_table
from edgekit.cli.summary import manifest_fields, result_rows
from edgekit.data import synthetic_inputs
from edgekit.profiling.timer import time_calls
from edgekit.runtime import load

if TYPE_CHECKING:
    from edgekit.export import ExportReport

TIMED_SECONDS = 0.5


def print_summary(report: "ExportReport", as_json: bool) -> None:
    inputs = synthetic_inputs(report.manifest.inputs, report.manifest.preprocessing)
    with load(report.path) as engine:
        (latency,) = time_calls({"run": lambda: engine.run(inputs)}, seconds=TIMED_SECONDS).values()

    if as_json:
        speed = {"backend": engine.backend, "threads": engine.threads, "p50_ms": latency.p50_ms}
        extras = {"speed": speed, "seconds": report.seconds, "notes": report.notes}
        print_json(manifest_fields(report.path, report.manifest) | extras)
        return
    where = f"the {engine.backend} backend, {counted(engine.threads, 'thread')}"
    print_line(f"Wrote {report.path} in {report.seconds:.0f} s")
    print_table(
        [
            *result_rows(report.path, report.manifest),
            ("Speed", f"{latency.p50_ms:.3g} ms a call on this machine ({where})"),
            *(("Note", note) for note in report.notes),
        ]
    )

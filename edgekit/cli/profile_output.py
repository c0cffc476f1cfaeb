"""How `edgekit profile` ends: the tables, the files, and the verdict."""

import sys
from pathlib import Path

from edgekit.cli.output import print_json, print_line, print_table, printable
from edgekit.errors import EdgekitError
from edgekit.profiling.records import Result
from edgekit.profiling.report import Report
from edgekit.profiling.rows import LAYER_HEADINGS, check_text, context_rows, layer_row, result_sections

SLOWEST_LAYERS = 5


def say(stage: str) -> None:
    """A line and not a bar, because a bar's refresh thread would disturb the timing."""
    print(printable(stage), file=sys.stderr)


def finish(
    report: Report,
    *,
    html: Path | None,
    trace: Path | None,
    csv: Path | None,
    as_json: bool,
    every_layer: bool,
) -> None:
    """Fails only after all is written, since a failed run's report is the one that gets read."""
    if as_json:
        print_json(report.model_dump(mode="json"))
    else:
        _print_tables(report, every_layer)
    for path, save in ((html, report.save_html), (trace, report.save_trace), (csv, report.save_csv)):
        if path:
            save(path)
            say(f"Wrote {path}")
    if status := report.results[0].exit_status:
        raise EdgekitError(
            f"the command ended with status {status}, so the figures may not be a normal run's"
        )
    if not report.passed:
        failures = [check_text(check) for check in report.checks if not check.passed]
        raise EdgekitError("\n".join(["worse than the baseline", *failures]))


def _print_tables(report: Report, every_layer: bool) -> None:
    rows = [("", *(result.name for result in report.results))]
    for section in result_sections(report.results).values():
        rows += [*section, ("",) * len(rows[0])]
    print_table(rows)
    for result in report.results:
        if result.layers:
            _print_layers(result, every_layer)
    print_table(context_rows(report))


def _print_layers(result: Result, every_layer: bool) -> None:
    slowest = sorted(result.layers, key=lambda layer: -layer.ms)[:SLOWEST_LAYERS]
    print_line(f"The {'layers' if every_layer else 'slowest layers'} of {result.name}:")
    print_table(
        [LAYER_HEADINGS, *map(layer_row, result.layers if every_layer else slowest)], right_aligned={1, 2}
    )
    print_line()

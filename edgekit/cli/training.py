"""What the `edgekit train` commands share: their options and their summary."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

import typer

from edgekit.cli.output import print_json, print_table
from edgekit.errors import EdgekitError, install_line

if TYPE_CHECKING:
    from edgekit.training.outputs import Trained

OutputOption: TypeAlias = Annotated[
    Path,
    typer.Option("--output", "-o", metavar="OUT", help="NAME.onnx, or NAME.edgekit for a bundle as well."),
]
StepsOption: TypeAlias = Annotated[
    int | None, typer.Option(min=1, metavar="COUNT", help="By default, the preset's.")
]
SeedOption: TypeAlias = Annotated[int, typer.Option(min=0, max=2**32 - 1, metavar="NUMBER")]
DeviceOption: TypeAlias = Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")]


@contextmanager
def needing(extras: str) -> Iterator[None]:
    """Goes round the imports of a command."""
    try:
        yield
    except ImportError as error:
        raise EdgekitError(
            f"training needs {error.name}, which is missing; {install_line(extras)}"
        ) from error


def print_trained(
    trained: "Trained", as_json: bool, fields: Mapping[str, object], rows: Sequence[tuple[str, str]]
) -> None:
    """`fields` and `rows` are the model's own figures, for JSON and for people."""
    from edgekit.training.processes import is_leader

    if not is_leader():
        return
    outcome, report = trained.outcome, trained.report
    if as_json:
        print_json(
            {
                "onnx": str(trained.graph),
                "bundle": report and str(report.path),
                "checkpoint": str(trained.checkpoint),
                "resumed_from": outcome.resumed_from,
                "kept_step": outcome.kept_step,
                **fields,
                "notes": list(report.notes) if report else [],
            }
        )
        return
    table = [("Resumed from step", str(outcome.resumed_from))] if outcome.resumed_from else []
    table += [*rows, ("Checkpoint", str(trained.checkpoint)), ("Float model", str(trained.graph))]
    if report:
        table += [("Bundle", str(report.path)), *(("Note", note) for note in report.notes)]
    print_table(table)

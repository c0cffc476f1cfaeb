"""`edgekit inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from edgekit.cli.options import JsonOption
from edgekit.cli.output import print_json


def inspect(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An .edgekit bundle, or an .onnx file.")],
    as_json: JsonOption = False,
) -> None:
    """Show what was done to each layer, why, and where it runs."""
    from edgekit.cli.inspection import Inspection

    inspection = Inspection.of(file)
    if as_json:
        print_json(inspection.fields())
    else:
        inspection.print()

"""A report as one CSV table: a row for each result, followed by a row for each of its layers."""

import csv
import io
from collections.abc import Iterator, Mapping
from typing import Any

from edgekit.profiling.records import Summary

_FORMULA_SIGNS = ("=", "+", "-", "@")
_NOT_IN_A_RESULT_ROW: dict[str, Any] = {
    "layers": True,
    "model": {"inputs": True, "accuracy": {"output_errors"}},
    "spikes": {"estimates", "exported", "uncorrected", "layers"},
}


def csv_text(summary: Summary) -> str:
    """Columns are named by their paths in the JSON. What was not measured is empty."""
    rows: list[dict[str, Any]] = []
    for result in summary.results:
        fields = result.model_dump(exclude=_NOT_IN_A_RESULT_ROW)
        rows.append({"row": "result", **dict(_flat(fields))})
        rows += [
            {"row": "layer", "name": result.name, **dict(_flat(layer.model_dump(), "layer."))}
            for layer in result.layers
        ]
        for kind in ("estimates", "layers"):
            rows += [
                {
                    "row": f"spikes.{kind}",
                    "name": result.name,
                    **dict(_flat(part.model_dump(), f"spikes.{kind}.")),
                }
                for part in getattr(result.spikes, kind, ())
            ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(column for row in rows for column in row)))
    writer.writeheader()
    writer.writerows({column: _as_text(cell) for column, cell in row.items()} for row in rows)
    return text.getvalue()


def _flat(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}.")
        elif value is not None:
            yield prefix + name, " ".join(map(str, value)) if isinstance(value, tuple) else value


def _as_text(cell: object) -> object:
    """A spreadsheet would run a name such as =1+1, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_SIGNS) else cell

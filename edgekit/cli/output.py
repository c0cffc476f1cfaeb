"""Printing results on standard output."""

import json
from collections.abc import Collection, Mapping, Sequence


def printable(text: str) -> str:
    """Names come from files, and a control character in one must not reach the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def print_line(text: str = "") -> None:
    print(printable(text))


def print_json(fields: Mapping[str, object]) -> None:
    print(json.dumps(fields, indent=2, allow_nan=False))


def print_table(rows: Sequence[Sequence[str]], right_aligned: Collection[int] = ()) -> None:
    """Never cuts or wraps a cell, so that names can be searched for and copied."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.rjust(width) if column in right_aligned else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        print("  ".join(cells).rstrip())


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def with_prefix(number: float, unit: str = "") -> str:
    """Such as "11.7 MB"."""
    for prefix, factor in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= factor:
            return f"{number / factor:.1f} {prefix}{unit}"
    return f"{number:.0f} {unit}".rstrip()

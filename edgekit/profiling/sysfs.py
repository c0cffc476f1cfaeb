"""Reading the kernel's one-value files."""

import os
from pathlib import Path

ROOT = Path("/")

_MOST_BYTES = 1 << 16


def read_text(path: Path) -> str:
    """Unbuffered: it is quicker, and a powered-down sensor's EAGAIN arrives as the OSError that it is."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, _MOST_BYTES).decode(errors="replace").strip("\0\n ")
    finally:
        os.close(descriptor)


def text_or_empty(path: Path) -> str:
    try:
        return read_text(path)
    except OSError:
        return ""


def number_or_none(path: Path) -> int | None:
    try:
        return int(read_text(path))
    except (OSError, ValueError):
        return None

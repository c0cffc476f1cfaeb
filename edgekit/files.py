"""Writing files so that a crash or a full disk never damages what was there."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PARTIAL_SUFFIX = ".partial"
"""Of a file that is being written, or whose writer was killed."""


def is_special(path: Path) -> bool:
    """Whether it is a device, a pipe or a socket."""
    try:
        return stat.S_IFMT(path.stat().st_mode) not in (stat.S_IFREG, stat.S_IFDIR)
    except OSError:
        return False


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yields a new file, which replaces `path` only once the block has ended without an error."""
    if is_special(path):  # Root could replace /dev/null.
        raise OSError(errno.EINVAL, "it is a device or a pipe, not a file")
    partial = path.with_name(f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def write_or_raise(path: Path, failure: type[Exception]) -> Iterator[BinaryIO]:
    """`write_atomically` for a file that the user named, who is told why it could not be written."""
    try:
        with write_atomically(path) as file:
            yield file
    except OSError as error:
        raise failure(f"cannot write {path}: {error.strerror or error}") from error

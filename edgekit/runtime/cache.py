"""The private folder where backends keep what is slow to build."""

import functools
import hashlib
import logging
import os
import tempfile
import time
from contextlib import suppress
from os import PathLike
from pathlib import Path

import platformdirs

from edgekit.files import PARTIAL_SUFFIX, write_atomically

MAX_CACHE_BYTES = 4 << 30

_SUFFIX = ".entry"
_ABANDONED_AFTER_SECONDS = 3600
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_log = logging.getLogger(__name__)


def cache_folder(chosen: str | PathLike[str] | None = None) -> Path:
    """The folder chosen, else $EDGEKIT_CACHE_DIR, else the user's cache folder."""
    folder = chosen or os.environ.get("EDGEKIT_CACHE_DIR") or platformdirs.user_cache_dir("edgekit")
    # No shell reads a launch file. Path's own method would raise for a user who has no home.
    return Path(os.path.expanduser(folder))  # noqa: PTH111


def why_unwritable(folder: Path) -> str | None:
    try:
        _create(folder)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return error.strerror or str(error)
    return None


class Cache:
    """Checksummed bytes by key. A key is any text, and must name everything that the bytes depend on.

    A cache only saves time: a damaged entry is a miss, and a folder that cannot be written stores nothing.
    With None for a folder, everything is a miss.
    """

    def __init__(self, folder: Path | None, max_bytes: int = MAX_CACHE_BYTES) -> None:
        self._folder = folder
        self._max_bytes = max_bytes

    def read(self, key: str) -> bytes | None:
        if self._folder is None:
            return None
        try:
            with _entry(self._folder, key).open("rb") as file:
                if not _is_private(os.fstat(file.fileno())):
                    _log.warning("ignoring %s, because another user could have written it", file.name)
                    return None
                checksum, data = file.read(_CHECKSUM_BYTES), file.read()
        except OSError:
            return None
        return data if checksum == _checksum(key, data) else None

    def write(self, key: str, data: bytes) -> bool:
        """Whether the bytes were stored."""
        if self._folder is None:
            return False
        entry = _entry(self._folder, key)
        try:
            _create(self._folder)
            with write_atomically(entry) as file:
                os.fchmod(file.fileno(), 0o600)
                file.write(_checksum(key, data))
                file.write(data)
        except OSError as error:
            _warn_once(self._folder, error.strerror)
            return False
        with suppress(OSError):  # Another process may be removing the same entries.
            self._drop_oldest(keep=entry)
        return True

    def _drop_oldest(self, keep: Path) -> None:
        for partial in keep.parent.glob(f".*{PARTIAL_SUFFIX}"):
            if time.time() - partial.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                partial.unlink()
        entries = {path: path.stat() for path in keep.parent.glob(f"*{_SUFFIX}")}
        excess = sum(status.st_size for status in entries.values()) - self._max_bytes
        for path, status in sorted(entries.items(), key=lambda item: max(item[1].st_atime, item[1].st_mtime)):
            if excess > 0 and path != keep:
                path.unlink(missing_ok=True)
                excess -= status.st_size


def _create(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)


@functools.cache
def _warn_once(folder: Path, cause: str | None) -> None:
    _log.warning("cannot update the cache in %s (%s); loads may be slow", folder, cause)


def _entry(folder: Path, key: str) -> Path:
    return folder / (hashlib.sha256(key.encode()).hexdigest() + _SUFFIX)


def _checksum(key: str, data: bytes) -> bytes:
    """Covers the key too, so an entry that was copied over another is a miss."""
    checksum = hashlib.sha256(key.encode())
    checksum.update(data)
    return checksum.digest()


def _is_private(status: os.stat_result) -> bool:
    """Entries hold machine code, so only this user and root may have been able to write them."""
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & 0o022

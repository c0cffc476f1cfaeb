"""Reading .npy and .npz files without loading them into memory, and writing .npz files."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError

import numpy as np

from edgekit.arrays import Array
from edgekit.errors import DataError
from edgekit.files import write_or_raise

ARRAY_SUFFIXES = (".npy", ".npz")
UNNAMED = "arr_0"
"""What NumPy calls an array that was saved without a name."""

# NumPy parses a header as Python.
_HEADER_ERRORS = (SyntaxError, TokenError, TypeError, OverflowError, ValueError)
_READ_ERRORS = (*_HEADER_ERRORS, OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


def map_arrays(path: Path) -> dict[str, Array]:
    try:
        if path.suffix.lower() == ".npy":
            return {UNNAMED: np.lib.format.open_memmap(path, mode="r")}
        with zipfile.ZipFile(path) as archive:
            size, folder = sum(member.file_size for member in archive.infolist()), tempfile.gettempdir()
            if size > shutil.disk_usage(folder).free:
                raise DataError(
                    f"{path} unpacks to {size >> 20} MiB, for which {folder} lacks the room; "
                    "set $TMPDIR to a larger disk"
                )
            return {name.removesuffix(".npy"): _map_member(archive, name) for name in archive.namelist()}
    except _READ_ERRORS as error:
        raise DataError(
            f"cannot read {path} ({error}); save plain numeric arrays with numpy.save or numpy.savez"
        ) from error


def save_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Unlike numpy.savez, this takes any name for an array, "file" too."""
    with write_or_raise(path, DataError) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _map_member(archive: zipfile.ZipFile, name: str) -> Array:
    # A compressed member has no random access. The mapping of its copy outlives the temporary file's name.
    with archive.open(name) as member, tempfile.NamedTemporaryFile() as copy:
        shutil.copyfileobj(member, copy)
        copy.flush()
        mapped: Array = np.lib.format.open_memmap(copy.name, mode="r")
        return mapped

"""Writing and reading the zip file. Nothing is extracted to disk and nothing is unpickled."""

import hashlib
import io
import json
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import BinaryIO

import numpy as np
from pydantic import ValidationError

from edgekit.arrays import Array
from edgekit.bundle.contents import Bundle, CheckCase
from edgekit.bundle.manifest import FORMAT_VERSION, Manifest
from edgekit.bundle.record import first_problem
from edgekit.bundle.tensors import TensorSpec
from edgekit.errors import BundleError
from edgekit.files import is_special, write_or_raise

MANIFEST = "manifest.json"
MODEL = "model.onnx"

MAX_MANIFEST_BYTES = 16 << 20
MAX_MODEL_BYTES = 2 << 30  # Protocol buffers cannot hold more.
MAX_CHECK_BYTES = 512 << 20
MAX_FILE_BYTES = MAX_MANIFEST_BYTES + MAX_MODEL_BYTES + MAX_CHECK_BYTES
MAX_EXPANSION = 32
ALWAYS_UNPACKED_BYTES = 64 << 20

_NPY_HEADER = re.compile(
    rb"\x93NUMPY\x01\x00..{'descr': '(?P<dtype>...)', 'fortran_order': False, "
    rb"'shape': \((?P<shape>[\d, ]*)\),? ?} *\n",
    re.DOTALL,
)
# What zipfile and zlib raise for a truncated file or a flipped bit.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, OverflowError, RuntimeError)


def write_bundle(
    path: str | PathLike[str], manifest: Manifest, model: bytes, checks: Sequence[CheckCase] = ()
) -> None:
    """Replaces `path` atomically. The same contents always give the same bytes."""
    members = {MODEL: model}
    for number, case in enumerate(checks):
        for role, specs, arrays in (
            ("input", manifest.inputs, case.inputs),
            ("output", manifest.outputs, case.outputs),
        ):
            for position, spec in enumerate(specs):
                members[_check_member(number, role, position)] = _npy_bytes(arrays[spec.name])
    # A damaged zip directory can lose its last entries unnoticed. The manifest's loss is always noticed.
    members[MANIFEST] = manifest.model_dump_json(indent=1).encode()
    unpacked = sum(map(len, members.values()))
    if unpacked - len(model) - len(members[MANIFEST]) > MAX_CHECK_BYTES:
        raise BundleError(
            f"cannot write {path}: the inputs and outputs of its checks take over the "
            f"{MAX_CHECK_BYTES >> 20} MiB that a bundle holds; export the model with smaller shapes"
        )
    with write_or_raise(Path(path), BundleError) as file:
        _pack(file, members, zipfile.ZIP_DEFLATED)
        if _is_bomb(unpacked, file.tell()):  # An honest one, but no reader could tell.
            file.seek(0)
            _pack(file, members, zipfile.ZIP_STORED)


def open_bundle(path: str | PathLike[str]) -> Bundle:
    """Opens a bundle, or a file whose name ends in .onnx as a bundle without checks."""
    path = Path(path)
    if is_special(path):  # Reading it might never end.
        raise BundleError(f"{path} is a device or a pipe; give a file")
    if path.suffix.lower() == ".onnx":
        from edgekit.bundle.plain import open_onnx  # Importing onnx is slow.

        return open_onnx(path)
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BundleError(f"{path} is larger than the {MAX_FILE_BYTES >> 20} MiB that a bundle can be")
        contents = path.read_bytes()
    except OSError as error:
        raise BundleError(f"cannot read {path}: {error.strerror}") from error
    reader = _Reader(str(path), contents)
    return Bundle(
        name=str(path),
        manifest=reader.manifest,
        digest=hashlib.sha256(contents).hexdigest(),
        model_bytes=lambda: reader.read(MODEL, MAX_MODEL_BYTES),
        checks=reader.read_checks,
    )


def _pack(file: BinaryIO, members: Mapping[str, bytes], method: int) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o644 << 16
            archive.writestr(member, data, method, compresslevel=1)


def _is_bomb(unpacked_bytes: int, file_bytes: int) -> bool:
    return unpacked_bytes > max(ALWAYS_UNPACKED_BYTES, MAX_EXPANSION * file_bytes)


def _check_member(case: int, role: str, position: int) -> str:
    # Tensor names can hold any character, so members go by position.
    return f"checks/{case}/{role}_{position}.npy"


def _npy_bytes(array: Array) -> bytes:
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, np.asarray(array, order="C"), version=(1, 0), allow_pickle=False)
    return buffer.getvalue()


class _Reader:
    def __init__(self, name: str, contents: bytes) -> None:
        self._name = name
        if not contents.startswith(b"PK"):
            raise BundleError(f"{name} is not a bundle; give a file from `edgekit export`, or an .onnx file")
        try:
            self._archive = zipfile.ZipFile(io.BytesIO(contents))
        except _ZIP_ERRORS as error:
            raise self._damaged("its zip directory is cut short or unreadable") from error
        self._members = {member.filename: member for member in self._archive.infolist()}
        if _is_bomb(unpacked := sum(member.file_size for member in self._members.values()), len(contents)):
            raise self._damaged(f"it unpacks to {unpacked >> 20} MiB, over {MAX_EXPANSION} times its size")
        if MANIFEST not in self._members:
            raise BundleError(f"{name} has no {MANIFEST}, so it is not a bundle; run `edgekit export` on it")
        self.manifest = self._read_manifest()

    def read(self, name: str, limit: int) -> bytes:
        member = self._members.get(name)
        if member is None:
            raise self._damaged(f"{name} is missing")
        if member.file_size > limit:
            raise self._damaged(f"{name} unpacks to more than the limit of {limit >> 20} MiB")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise self._damaged(f"{name} is neither stored nor deflated")
        try:
            with self._archive.open(member) as file:
                # A bounded read stops at the declared size. Asking for one byte more reaches the CRC check.
                return file.read(member.file_size + 1)
        except _ZIP_ERRORS as error:
            raise self._damaged(f"{name} does not unpack: {error}") from error

    def read_checks(self) -> list[CheckCase]:
        sizes = [member.file_size for name, member in self._members.items() if name.startswith("checks/")]
        if sum(sizes) > MAX_CHECK_BYTES:
            raise self._damaged(f"its checks unpack to more than the limit of {MAX_CHECK_BYTES >> 20} MiB")
        inputs, outputs = self.manifest.inputs, self.manifest.outputs
        count, stray = divmod(len(sizes), len(inputs) + len(outputs))
        if stray or (self.manifest.tolerances and not count):
            raise self._damaged("some of its checks are missing")
        if count and any(spec.name not in self.manifest.tolerances for spec in outputs):
            raise self._damaged("an output has checks but no tolerance")
        return [
            CheckCase(self._read_arrays(case, "input", inputs), self._read_arrays(case, "output", outputs))
            for case in range(count)
        ]

    def _read_arrays(self, case: int, role: str, specs: Sequence[TensorSpec]) -> dict[str, Array]:
        return {
            spec.name: self._read_array(_check_member(case, role, position), spec)
            for position, spec in enumerate(specs)
        }

    def _read_array(self, name: str, spec: TensorSpec) -> Array:
        # np.load would allocate whatever shape the header claims, and parses the header as Python.
        data, dtype = self.read(name, MAX_CHECK_BYTES), np.dtype(spec.dtype)
        header = _NPY_HEADER.match(data)
        try:
            if header is None or header["dtype"] != dtype.str.encode():
                raise ValueError(f"it does not hold {spec.dtype} values in C order")
            shape = [int(size) for size in header["shape"].replace(b",", b" ").split()]
            return np.frombuffer(data[header.end() :], dtype).reshape(shape)
        except ValueError as error:
            raise self._damaged(f"{name} is unreadable: {error}") from error

    def _read_manifest(self) -> Manifest:
        try:
            fields = json.loads(self.read(MANIFEST, MAX_MANIFEST_BYTES))
        except (ValueError, RecursionError) as error:
            raise self._damaged(f"{MANIFEST} is not JSON") from error
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if not isinstance(version, int) or version < 1:
            raise self._damaged(f"{MANIFEST} states no format version")
        if version > FORMAT_VERSION:
            raise BundleError(
                f"{self._name} has format version {version} and this edgekit reads up to {FORMAT_VERSION}; "
                "upgrade edgekit here, or export with this version"
            )
        try:
            return Manifest.model_validate(fields)
        except ValidationError as error:
            raise self._damaged(f"{MANIFEST}: {first_problem(error)}") from error

    def _damaged(self, problem: str) -> BundleError:
        return BundleError(f"{self._name} is damaged ({problem}); copy or export it again")

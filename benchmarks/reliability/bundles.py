"""Fuzzes the bundle reader, through `load`, a call, `preprocess` and `edgekit inspect`.

    python -m benchmarks.reliability.bundles

A third of the cases damage the file, and must be refused or change nothing. The others edit one member and
pack it again with a true CRC, and must run or be refused with an `EdgekitError`.
"""

import contextlib
import functools
import io
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np

import edgekit
from benchmarks.reliability.campaign import main
from benchmarks.reliability.mutations import mutate_bytes, mutate_json, pick
from edgekit.bundle import open_bundle
from edgekit.cli.inspection import Inspection
from edgekit.data import synthetic_inputs
from edgekit.runtime import open_engine
from tests.support.bundles import FORMAT_1, change_members

_NPY_HEADER_BYTES = 128


def case(seed: int) -> str:
    random = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("error")
        path = Path(folder, "net.edgekit")
        try:
            if seed % 3 == 0:
                path.write_bytes(mutate_bytes(FORMAT_1.read_bytes(), random))
                assert _contents(path) == _contents(FORMAT_1), "damage went unnoticed"
                return "damaged file: unchanged contents"
            path.write_bytes(FORMAT_1.read_bytes())
            change_members(path, _edited_member(random))
            _use(path, pick(random, ("onnxruntime", "onnxruntime", "onnxruntime", "cpu")))
        except edgekit.EdgekitError:
            return "damaged file: refused" if seed % 3 == 0 else "edited member: refused"
    return "edited member: ran"


@functools.cache
def _members() -> dict[str, bytes]:
    with zipfile.ZipFile(FORMAT_1) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def _edited_member(random: np.random.Generator) -> dict[str, bytes]:
    name = pick(random, ("manifest.json", "model.onnx", "model.onnx", pick(random, list(_members()))))
    data = _members()[name]
    if name == "manifest.json":
        return {name: mutate_json(data, random)}
    return {name: mutate_bytes(data, random, _NPY_HEADER_BYTES if name.endswith(".npy") else None)}


def _contents(path: Path) -> object:
    bundle = open_bundle(path)
    arrays = [array.tobytes() for case in bundle.checks() for array in (case.inputs | case.outputs).values()]
    return bundle.manifest, bundle.model_bytes(), arrays


def _use(path: Path, backend: str) -> None:
    with (
        contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())),
        contextlib.suppress(edgekit.EdgekitError),
    ):
        Inspection.of(path).print()
    with open_engine(open_bundle(path), backend, 1) as engine:
        engine.run(synthetic_inputs(engine.inputs, engine.manifest.preprocessing))
        engine(engine.preprocess(np.zeros((24, 32, 3), np.uint8)))


if __name__ == "__main__":
    main(case, __doc__, cases=15_000)

"""The float model that bundles and peers are measured against, kept between runs."""

import hashlib
from pathlib import Path

import edgekit
from edgekit.bundle import Manifest, open_bundle
from edgekit.files import write_atomically

WORK = Path("build/peers")


def float_model(model: str, manifest: Manifest, work: Path, calib: Path | None) -> Path:
    """The same simplified graph that the bundles started from, in a folder of its own for each `calib`."""
    path = work / _digest(f"{model} {calib}") / "float.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        bundle = path.with_suffix(".edgekit")
        edgekit.export_model(
            model, bundle, calib=calib, precision="fp32", preprocessing=manifest.preprocessing
        )
        with write_atomically(path) as file:
            file.write(open_bundle(bundle).model_bytes())
    return path


def outputs_path(source: Path, contender: str, val: Path) -> Path:
    return source.with_name(f"{contender} {_digest(val)}.npz")


def _digest(key: object) -> str:
    return hashlib.sha256(str(key).encode()).hexdigest()[:16]

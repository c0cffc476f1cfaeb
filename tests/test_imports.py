"""What a robot pays for at start-up."""

import json
import re
import subprocess
import sys

import pytest

import edgekit
from tests.support.bundles import STEPS, save_bundle
from tests.support.graphs import int8_classifier

FOR_EXPORT = {"torch", "timm", "scipy", "onnxscript"}
LOAD_AND_RUN = """
import edgekit, numpy
with edgekit.load(sys.argv[1], sys.argv[2], cache_dir=sys.argv[3]) as engine:
    engine(engine.preprocess(numpy.zeros((48, 64, 3), "uint8")))
"""


def python(code, *arguments):
    command = [sys.executable, "-c", f"import json, sys\n{code}", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def imported_by(code, *arguments):
    result = python(f"{code}\nprint(json.dumps(list(sys.modules)))", *arguments)
    assert result.returncode == 0, result.stderr
    return set(json.loads(result.stdout.splitlines()[-1]))


def test_the_package_and_the_help_import_nothing_heavy():
    modules = imported_by("from edgekit.cli import app; app(['export', '--help'], standalone_mode=False)")
    assert not modules & {*FOR_EXPORT, "numpy", "onnx", "onnx_ir", "onnxruntime", "llvmlite"}


@pytest.mark.parametrize("backend", ["auto", "cpu", "onnxruntime"])
def test_loading_needs_no_torch_and_a_cached_load_no_onnx(tmp_path, backend):
    path = save_bundle(tmp_path / "net.edgekit", int8_classifier(), preprocessing=STEPS)
    first, cached = (imported_by(LOAD_AND_RUN, path, backend, tmp_path / "cache") for _ in range(2))
    assert "onnx_ir" in first
    assert not first & FOR_EXPORT
    assert not cached & {*FOR_EXPORT, "onnx", "onnx_ir"}
    assert not cached & {"cuda.bindings", "edgekit.runtime.tensorrt"} or "tensorrt" in cached


def test_a_missing_extra_is_named():
    result = python("sys.modules['onnxscript'] = None; import edgekit.__main__", "export", "net.onnx")
    assert result.returncode == 1
    assert re.fullmatch(r'error: .* needs onnxscript.*pip install "\.\[export\]"\n', result.stderr)


def test_every_public_name_exists():
    assert all(hasattr(edgekit, name) for name in edgekit.__all__)
    assert all(hasattr(edgekit.streaming, name) for name in edgekit.streaming.__all__)
    assert not hasattr(edgekit, "absent")


def test_the_fuser_needs_only_the_base_install_and_the_loop_names_its_extra():
    absent = "sys.modules.update(dict.fromkeys(['av', 'cv2', 'rosbags', 'scipy', 'torch']))\n"
    frames = "numpy.full((8, 8, 3), 9, 'uint8'), numpy.eye(8, dtype='uint8')"
    imported_by(f"{absent}import edgekit, numpy; edgekit.streaming.Fuser(backend='onnxruntime')({frames})")
    result = python(f"{absent}import edgekit.__main__", "fuse", "--rgb", "a", "--nir", "b", "-o", "c")
    assert re.fullmatch(r'error: .*pip install "\.\[camera\]"\n', result.stderr)

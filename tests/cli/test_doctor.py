import sys
from types import SimpleNamespace

import pytest

from edgekit.runtime.probe import probe_bundle
from edgekit.runtime.tensorrt import unavailable_reason


def backend(report, name):
    return next(finding for finding in report["backends"] if finding["name"] == name)


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr("edgekit.cli.checkup.TIMED_SECONDS", 0.01)


def test_the_test_model_is_sparse_and_int8():
    from edgekit.bundle.layers import stored_layers

    assert {(layer.precision, layer.sparsity) for layer in stored_layers(probe_bundle())} == {("int8", "2:4")}


def test_it_runs_the_test_model_on_tensorrt(board, edgekit):
    report = edgekit("doctor", "--json").json
    assert backend(report, "tensorrt")["works"], backend(report, "tensorrt")["detail"]
    assert backend(report, "onnxruntime")["works"]
    assert "compute capability" in report["gpu"]


def test_it_describes_an_orin_and_a_wrong_engine(world, orin, edgekit):
    world.builds_wrong_engines = True
    lines = [" ".join(line.split()) for line in edgekit("doctor").out.splitlines()]
    assert "Board NVIDIA Jetson Orin Nano Developer Kit" in lines
    assert "JetPack 6.1 or 6.2 (Jetson Linux 36.4.3)" in lines
    assert any(line.startswith("tensorrt no ") and "wrong results" in line for line in lines)


def test_what_is_missing_has_a_reason(machine_root, edgekit, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    report = edgekit("doctor", "--json").json
    assert (report["board"], report["jetpack"]) == ("not a Jetson", None)
    assert "pip install tensorrt" in backend(report, "tensorrt")["detail"]
    assert [sensor["name"] for sensor in report["power_sensors"]] == ["ina3221", "nvml", "rapl"]
    assert all(sensor["detail"] for sensor in report["power_sensors"])


@pytest.mark.parametrize(
    ("minor", "cause"), [(sys.version_info.minor, "hidden from this environment"), (8, "is for python3.8")]
)
def test_an_environment_that_hides_tensorrt(orin, monkeypatch, minor, cause):
    (orin / f"usr/lib/python3.{minor}/dist-packages/tensorrt").mkdir(parents=True)
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    assert cause in unavailable_reason()
    assert f"/usr/bin/python3.{minor} -m venv --system-site-packages" in unavailable_reason()


def test_tensorrt_8(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", SimpleNamespace(__version__="8.6.2"))
    assert unavailable_reason().startswith("TensorRT is 8.6.2 and edgekit needs 10.3")


def test_tensorrt_without_its_libraries(tmp_path, monkeypatch):
    (tmp_path / "tensorrt.py").write_text("raise ImportError('libnvinfer.so.10: cannot open shared object')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tensorrt", raising=False)
    assert "does not load (libnvinfer.so.10" in unavailable_reason()


def test_a_folder_that_is_merely_called_tensorrt(machine_root, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", SimpleNamespace())
    assert "not installed" in unavailable_reason()


def test_bindings_for_a_newer_cuda(world, driver):
    driver.CUDA_VERSION = 13000
    assert 'pip install "cuda-bindings==12.*"' in unavailable_reason()

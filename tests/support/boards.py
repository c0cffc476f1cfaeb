"""Fixtures for a GPU and for TensorRT: each is a stand-in, or, under its marker, the real thing."""

import gc
import re
import sys
from contextlib import ExitStack, closing

import numpy as np
import pytest

from edgekit.errors import BackendError
from edgekit.runtime import cuda_backend, jetson
from edgekit.runtime.cuda.gpu import open_gpu
from edgekit.runtime.cuda.memory import Buffer, DeviceMemory
from edgekit.runtime.cuda.streams import Stream
from edgekit.runtime.tensorrt import unavailable_reason

STAND_INS = ["integrated", "discrete"]


def pytest_ignore_collect(collection_path, config):
    """A board has no torch or scikit-learn, so a run of one marker imports only files that can have it."""
    if config.getoption("markexpr") in ("gpu", "tensorrt") and collection_path.match("test_*.py"):
        users = r"mark\.(gpu|tensorrt)|def test\w+\(.*\b(board|gpu|torch_gpu)\b"
        return not re.search(users, collection_path.read_text()) or None
    return None


@pytest.fixture
def driver(request, monkeypatch):
    """The stand-in driver. The test fails if it was misused, or if anything is left allocated."""
    pytest.importorskip("cuda.bindings.driver")
    from tests.support.fake_cuda import FakeDriver

    wanted = getattr(getattr(request.node, "callspec", None), "params", {}).values()
    fake = FakeDriver(integrated=not any(value == "discrete" for value in wanted if isinstance(value, str)))
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", fake)
    open_gpu.cache_clear()
    yield fake
    open_gpu.cache_clear()
    assert fake.faults == []
    assert fake.leaks == []


@pytest.fixture
def install_tensorrt(driver, monkeypatch, tmp_path):
    """Installs a version of the stand-in for TensorRT, and returns its switches."""
    from tests.support.fake_tensorrt import fake_tensorrt

    monkeypatch.setenv("EDGEKIT_CACHE_DIR", str(tmp_path / "cache"))
    worlds = []

    def install(version="10.3.0"):
        module = fake_tensorrt(driver, version)
        monkeypatch.setitem(sys.modules, "tensorrt", module)
        worlds.append(module.world)
        return module.world

    yield install
    if any(world.objects for world in worlds):
        gc.collect()  # A traceback can hold on to one.
    assert not any(world.objects for world in worlds)


@pytest.fixture
def world(install_tensorrt):
    return install_tensorrt()


@pytest.fixture(params=[*STAND_INS, pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    """With its context current."""
    if request.param != "real":
        request.getfixturevalue("driver")
    try:
        opened = open_gpu()
    except BackendError as error:
        _missing(request, "gpu", str(error))
    with opened.current():
        yield opened


@pytest.fixture(params=[*STAND_INS, pytest.param("real", marks=pytest.mark.tensorrt)])
def board(request):
    """Makes `backend="tensorrt"` work. Real plans stay cached for the whole run, because builds are slow."""
    if request.param != "real":
        request.getfixturevalue("world")
    elif reason := unavailable_reason():
        _missing(request, "tensorrt", reason)


@pytest.fixture
def cusparselt(monkeypatch):
    """Puts stand-ins for torch's CUDA graphs and sparse product on the CPU."""
    pytest.importorskip("torch")
    from tests.support import fake_torch_cuda

    return fake_torch_cuda.install(monkeypatch)


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.gpu)])
def torch_gpu(request):
    """Makes `backend="cuda"` and the sparse product work. Returns the name of torch's device."""
    if request.param != "real":
        request.getfixturevalue("cusparselt")
    elif reason := cuda_backend.unavailable_reason():
        _missing(request, "gpu", reason)
    return "cuda" if request.param == "real" else "cpu"


def _missing(request, marker, reason):
    """A run that asks for the marker must not pass by skipping everything."""
    if request.config.getoption("markexpr") == marker:
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@pytest.fixture
def machine_root(tmp_path, monkeypatch):
    """An empty folder in place of /, for the files that tell what the machine is."""
    monkeypatch.setattr(jetson, "ROOT", tmp_path / "root")
    return tmp_path / "root"


@pytest.fixture
def orin(machine_root):
    """The files of an Orin Nano with JetPack 6.2."""
    files = {
        "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 38968081, BOARD: generic\n",
        "proc/device-tree/model": "NVIDIA Jetson Orin Nano Developer Kit\0",
    }
    for name, text in files.items():
        (machine_root / name).parent.mkdir(parents=True)
        (machine_root / name).write_text(text)
    return machine_root


class GpuArray:
    """What CuPy is to the product: memory on the GPU, which is filled and read on a stream of its own."""

    def __init__(self, values, *, offset=0, **interface):
        self._gpu, self._like = open_gpu(), values
        with self._gpu.current(), ExitStack() as stack:
            self._staging = stack.enter_context(closing(Buffer(self._gpu, values.nbytes)))
            self.address = stack.enter_context(
                closing(DeviceMemory(self._gpu, values.nbytes + offset))
            ).address
            self.address += offset
            self._stream = stack.enter_context(closing(Stream(self._gpu)))
            stack.callback(self._stream.drain)
            self._resources = stack.pop_all()
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": values.shape,
            "typestr": values.dtype.str,
            "data": (self.address, False),
            "stream": self._stream.handle,
        } | interface
        self.start_filling(values)

    def start_filling(self, values):
        with self._gpu.current():
            self._stream.drain()
            self._staging.view(values.shape, values.dtype)[...] = values
            self._staging.upload(self._stream, values.nbytes)
            self._stream.copy(self.address, self._staging.address, values.nbytes)

    def get(self):
        with self._gpu.current():
            self._stream.copy(self._staging.address, self.address, self._like.nbytes)
            self._staging.download(self._stream, self._like.nbytes)
            self._stream.drain()
        return np.array(self._staging.view(self._like.shape, self._like.dtype))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._resources.close()

"""Memory, streams and graphs. `pytest -m gpu` runs the tests that take `gpu` on a real one."""

import ctypes.util
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pytest

from edgekit import BackendError, InputError
from edgekit.runtime.cuda.arrays import DeviceArray
from edgekit.runtime.cuda.gpu import CudaError, GpuMemoryError, open_gpu
from edgekit.runtime.cuda.graphs import Graph
from edgekit.runtime.cuda.memory import ALIGNMENT, Buffer, DeviceMemory, GrowingBuffer
from edgekit.runtime.cuda.streams import Event, Stream
from tests.support.boards import GpuArray

VALUES = np.random.default_rng(0).standard_normal((3, 1000), np.float32)
SIZE = VALUES.nbytes


class Relay:
    """Carries values from one buffer to another, through the GPU's own memory."""

    def __init__(self, gpu, stack):
        parts = Buffer(gpu, SIZE), DeviceMemory(gpu, SIZE), Buffer(gpu, SIZE), Stream(gpu, "high"), Event(gpu)
        self.source, self.middle, self.target, self.stream, self.event = (
            stack.enter_context(closing(part)) for part in parts
        )

    def fill(self, values):
        self.source.view(VALUES.shape, "float32")[:] = values

    def enqueue(self, stream):
        self.source.upload(stream, SIZE)
        stream.copy(self.middle.address, self.source.address, SIZE)
        stream.copy(self.target.address, self.middle.address, SIZE)
        self.target.download(stream, SIZE)

    def result(self):
        self.event.record(self.stream.handle)
        self.event.wait()
        assert not self.event.is_pending()
        return self.target.view(VALUES.shape, "float32").copy()


@pytest.fixture
def relay(gpu):
    with ExitStack() as stack:
        yield Relay(gpu, stack)


def test_values_reach_the_gpu_and_come_back(relay):
    relay.fill(VALUES)
    relay.enqueue(relay.stream)
    np.testing.assert_array_equal(relay.result(), VALUES)
    assert relay.source.address % ALIGNMENT == relay.middle.address % ALIGNMENT == 0


def test_a_graph_replays_on_new_values(gpu, relay):
    with closing(Graph(gpu, relay.enqueue)) as graph:
        for factor in (1, 2, 3):
            relay.fill(VALUES * factor)
            graph.launch(relay.stream)
            np.testing.assert_array_equal(relay.result(), VALUES * factor)


def test_a_failed_capture_leaves_the_thread_usable(gpu, relay):
    def fail(stream):
        relay.enqueue(stream)
        raise BackendError("no")

    with pytest.raises(BackendError, match="no"):
        Graph(gpu, fail)
    DeviceMemory(gpu, SIZE).close()
    test_values_reach_the_gpu_and_come_back(relay)


def test_an_event_orders_two_streams(gpu, relay):
    with closing(Stream(gpu)) as other, closing(Event(gpu)) as event:
        relay.fill(VALUES)
        relay.enqueue(other)
        event.record(other.handle)
        event.hold(relay.stream.handle)
        np.testing.assert_array_equal(relay.result(), VALUES)


def test_another_thread_can_use_what_this_one_made(gpu, relay):
    def work():
        with gpu.current():
            test_values_reach_the_gpu_and_come_back(relay)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(work).result()


def test_running_out_of_memory_is_named_and_survived(gpu, relay):
    with pytest.raises(GpuMemoryError, match=r"out of memory.*close other"):
        DeviceMemory(gpu, 1 << 46)
    test_values_reach_the_gpu_and_come_back(relay)


def test_a_buffer_grows_and_never_shrinks(gpu):
    with closing(GrowingBuffer(gpu)) as buffer:
        assert buffer.reserve(0).view((0, 4), "float32").shape == (0, 4)
        large = buffer.reserve(SIZE)
        assert buffer.reserve(8) is large


def test_a_foreign_array_is_read_and_its_address_checked(gpu):
    with GpuArray(VALUES, strides=VALUES.strides) as foreign:
        array = DeviceArray.of(foreign, "x")
        array.check_reachable(gpu, "x")
        assert (array.address, array.shape, array.nbytes) == (foreign.address, VALUES.shape, SIZE)
        np.testing.assert_array_equal(foreign.get(), VALUES)
    with (
        GpuArray(VALUES, data=(VALUES.ctypes.data, False)) as on_the_host,
        pytest.raises(InputError, match="not in live GPU memory"),
    ):
        DeviceArray.of(on_the_host, "x").check_reachable(gpu, "x")
    assert DeviceArray.of(VALUES, "x") is None


@pytest.mark.parametrize(("kind", "copies"), [("integrated", 2), ("discrete", 4)])
def test_shared_memory_is_not_copied(driver, kind, copies):
    with open_gpu().current(), ExitStack() as stack:
        test_values_reach_the_gpu_and_come_back(relay := Relay(open_gpu(), stack))
        assert driver.streams[relay.stream.handle].priority < 0
    assert driver.calls["cuMemcpyAsync"] == copies


def test_the_threads_own_context_is_put_back(driver):
    driver.contexts.append("pycuda's")
    driver.fails_with["cuMemAlloc"] = driver.CUresult.CUDA_ERROR_UNKNOWN
    with pytest.raises(CudaError, match="cuMemAlloc failed with CUDA_ERROR_UNKNOWN"), open_gpu().current():
        DeviceMemory(open_gpu(), 1)
    assert driver.contexts.pop() == "pycuda's"


def test_each_reason_for_no_gpu_has_its_cure(driver, monkeypatch):
    driver.CUDA_VERSION = 13000
    with pytest.raises(BackendError, match=r"CUDA 13 and the driver is for CUDA 12\.6.*cuda-bindings==12"):
        open_gpu()
    driver.CUDA_VERSION, driver.fails_with["cuInit"] = 12090, driver.CUresult.CUDA_ERROR_NO_DEVICE
    with pytest.raises(BackendError, match=r"NO_DEVICE.*video"):
        open_gpu()
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    with pytest.raises(BackendError, match=r"cuda-bindings does not load.*jetpack6"):
        open_gpu()


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="the calls would reach a real driver")
@pytest.mark.parametrize("kind", ["integrated"])
def test_the_real_bindings_accept_every_call(driver, kind):
    """They check the count and types of arguments before they look for the driver."""
    from tests.support.fake_cuda import FakeDriver, real

    gpu = open_gpu()
    with gpu.current(), ExitStack() as stack:
        relay = Relay(gpu, stack)
        test_a_graph_replays_on_new_values(gpu, relay)
        test_an_event_orders_two_streams(gpu, relay)
        test_a_foreign_array_is_read_and_its_address_checked(gpu)
    assert set(driver.last_arguments) == {name[1:] for name in vars(FakeDriver) if name.startswith("_cu")}
    for name, arguments in driver.last_arguments.items():
        with pytest.raises(RuntimeError, match=r"driver|libcuda|not found"):
            getattr(real, name)(*arguments)
    with pytest.raises(TypeError):
        real.cuMemcpyAsync(1, 2, "three", 4)

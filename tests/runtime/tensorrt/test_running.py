"""Calls on a TensorRT engine. `pytest -m tensorrt` runs the tests that take `board` on a real one."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import edgekit
from edgekit import BackendError, InputError, TensorRTOptions
from edgekit.bundle import compare_output, open_bundle
from edgekit.data import synthetic_inputs
from edgekit.runtime.cuda.gpu import open_gpu
from edgekit.runtime.cuda.graphs import Graph
from edgekit.runtime.tensorrt import open_session
from edgekit.runtime.tensorrt.session import LANES
from tests.support.boards import GpuArray
from tests.support.bundles import STEPS, save_bundle
from tests.support.graphs import GraphBuilder, accumulator, int8_classifier, run_unoptimised


@pytest.fixture
def load(tmp_path):
    def load(model, **options):
        path = save_bundle(tmp_path / "net.edgekit", model)
        return edgekit.load(path, "tensorrt", tensorrt=TensorRTOptions(**options))

    return load


def pair(seed, batch=1):
    return tuple(np.random.default_rng(seed).standard_normal((2, batch, 4), np.float32))


def assert_accumulated(results, x, state):
    np.testing.assert_allclose(results, (x + state, x * state), rtol=1e-6)


def positions_of_positives():
    graph = GraphBuilder()
    positive = graph.node("Greater", graph.input("x", [64]), np.float32(0))
    return graph.model({graph.node("NonZero", positive, name="positions"): [1, "count"]}, "int64")


@pytest.mark.parametrize("cuda_graph", [True, False])
def test_a_sparse_int8_network_agrees_with_onnx_runtime(board, load, cuda_graph):
    model = int8_classifier()
    with load(model, cuda_graph=cuda_graph, priority="high") as engine:
        feeds = [synthetic_inputs(engine.inputs, STEPS, seed) for seed in range(10, 16)]
        results = [engine.run(feed)["y"] for feed in feeds]
    expected = [run_unoptimised(model, feed)["y"] for feed in feeds]
    assert compare_output(np.concatenate(expected), np.concatenate(results)).error < 0.05


def test_calls_are_replayed_as_a_cuda_graph(board, load, monkeypatch):
    with load(int8_classifier()) as engine:
        feed, launches, launch = synthetic_inputs(engine.inputs, STEPS), [], Graph.launch
        monkeypatch.setattr(Graph, "launch", lambda *arguments: launches.append(launch(*arguments)))
        for _ in range(3):
            engine.run(feed)
    assert len(launches) == 3


def test_threads_share_an_engine(board, load):
    def work(seed):
        for step in range(20):
            inputs = pair(seed * 100 + step, batch=1 + (seed + step // 5) % 3)
            assert_accumulated(engine(*inputs), *inputs)

    with load(accumulator("batch")) as engine, ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_shapes_change_between_calls(board, load):
    with load(accumulator("batch")) as engine:
        for seed, batch in enumerate([1, 1, 1, 4, 4, 4, 8, 8, 8, 1, 2, 2, 2, 8]):
            assert_accumulated(engine(*pair(seed, batch)), *pair(seed, batch))
        with pytest.raises(InputError, match=r"is 9, .* built for 1 to 8; .* --axis batch=1:1:9"):
            engine(*pair(0, 9))
        with pytest.raises(InputError, match="axis 'batch' is 2 in input 'x' and 3 in input 'state'"):
            engine(pair(0, 2)[0], pair(0, 3)[0])
        assert_accumulated(engine(*pair(0, 2)), *pair(0, 2))


def test_submitted_calls_keep_their_own_inputs_and_results(board, load):
    x, state = pair(0)
    with load(accumulator()) as engine:
        calls = []
        for seed in range(3 * LANES + 1):
            x[:], state[:] = pair(seed)
            calls.append(engine.submit(x, state))
        assert_accumulated(calls[-2].wait(), *pair(len(calls) - 2))
    for seed, call in reversed(list(enumerate(calls))):  # The last was in flight when the engine closed.
        assert call.done()
        assert_accumulated(call.wait(), *pair(seed))
    with pytest.raises(BackendError, match="closed"):
        engine.submit(x, state)


def test_out_may_be_an_input(board, load):
    x, state = pair(0)
    expected, product = state + 4 * x, np.empty_like(x)
    with load(accumulator("batch")) as engine:
        for _ in range(4):
            assert engine(x, state, out=(state, product))[0] is state
        with pytest.raises(InputError, match=r"output 0 has shape \[2, 4\], expected \[1, 4\]"):
            engine(x, state, out=pair(0, 2))
    np.testing.assert_allclose(state, expected, rtol=1e-5)


@pytest.mark.parametrize("offset", [0, 4], ids=["aligned", "a slice"])
def test_gpu_arrays_go_in_and_out_in_the_order_of_their_streams(board, load, offset):
    x, state = pair(0)
    with (
        load(accumulator()) as engine,
        GpuArray(x, offset=offset) as x_on_gpu,
        GpuArray(state, offset=offset) as total,
    ):
        for seed in range(4):
            x, state = pair(seed)
            x_on_gpu.start_filling(x)
            call = engine.submit(x_on_gpu, state, out=(total, np.empty_like(x)))
            np.testing.assert_allclose(total.get(), x + state, rtol=1e-6)  # With no wait for the call.
            assert call.wait()[0] is total
            np.testing.assert_allclose(call.wait()[1], x * state, rtol=1e-6)


def test_a_state_stays_on_the_gpu(board, load):
    x, first = pair(0)
    with load(accumulator()) as engine, GpuArray(first) as state, GpuArray(first) as product:
        for _ in range(4):
            engine(x, state, out=(state, product))
        np.testing.assert_allclose((state.get(), product.get()), (first + 4 * x, x * (first + 3 * x)), 1e-5)


def test_an_output_may_take_its_shape_from_the_data(board, load):
    with load(positions_of_positives()) as engine:
        for least in (1.0, 0.0, -9.0, 9.0, 0.5):
            x = np.random.default_rng(0).standard_normal(64, np.float32) - np.float32(least)
            np.testing.assert_array_equal(engine(x), np.nonzero(x > 0))


def test_layers_are_timed(board, tmp_path):
    bundle = open_bundle(save_bundle(tmp_path / "net.edgekit", int8_classifier()))
    session = open_session(bundle, threads=1, cache_dir=tmp_path)
    inputs = list(synthetic_inputs(bundle.manifest.inputs).values())
    before = session.run(inputs)
    first, second = session.time_layers(inputs), session.time_layers(inputs)
    np.testing.assert_array_equal(session.run(inputs), before)
    session.close()
    assert len(first) == len(second)
    assert sum(seconds for _, seconds in first) > 0
    assert {"stem", "inner", "outer"} <= {node for placement, _ in first for node in placement.nodes}


@pytest.mark.tensorrt
@pytest.mark.parametrize("board", ["real"], indirect=True)
class TestOnlyOnHardware:
    def test_torch_tensors_on_a_side_stream(self, board, load):
        torch = pytest.importorskip("torch")
        if not torch.cuda.is_available():
            pytest.skip("this torch has no CUDA")
        x, state = pair(0)
        with load(accumulator()) as engine, torch.cuda.stream(torch.cuda.Stream()):
            inputs = [torch.from_numpy(array).cuda() * 2 for array in (x, state)]
            out = [torch.empty_like(tensor) for tensor in inputs]
            engine.submit(*inputs, out=out)
            assert_accumulated([tensor.cpu().numpy() for tensor in out], 2 * x, 2 * state)

    def test_a_process_exits_cleanly_with_work_in_flight(self, board, load, tmp_path):
        load(accumulator()).close()
        code = (
            "import edgekit, numpy, sys; x = numpy.ones((1, 4), 'float32');"
            "engine = edgekit.load(sys.argv[1], 'tensorrt', build=False); call = engine.submit(x, x)"
        )
        result = subprocess.run([sys.executable, "-c", code, tmp_path / "net.edgekit"], capture_output=True)
        assert (result.returncode, b"Error" in result.stderr) == (0, False), result.stderr


@pytest.mark.parametrize(("kind", "copies"), [("integrated", 0), ("discrete", 4)])
def test_the_steady_state_is_one_graph_launch_and_no_allocation(world, driver, load, kind, copies):
    with load(accumulator()) as engine:
        for _ in range(2):
            calls = [engine.submit(*pair(0)) for _ in range(LANES)]
        calls[0].wait(), calls[1].wait()
        driver.calls.clear()
        call = engine.submit(*pair(1))
        assert not call.done()
        assert_accumulated(call.wait(), *pair(1))
        assert (driver.calls["cuGraphLaunch"], driver.calls["cuMemcpyAsync"]) == (1, copies)
        assert not [name for name in driver.calls if "Alloc" in name or "Create" in name or "Capture" in name]


def test_aligned_gpu_arrays_are_not_copied(world, driver, load):
    x, state = pair(0)
    with (
        load(accumulator()) as engine,
        GpuArray(x) as a,
        GpuArray(state) as b,
        GpuArray(x) as c,
        GpuArray(x) as d,
    ):
        driver.calls.clear()
        engine(a, b, out=(c, d))
        assert not driver.calls["cuMemcpyAsync"]
        assert_accumulated((c.get(), d.get()), x, state)


@pytest.mark.parametrize("stage", ["capture", "cuStreamBeginCapture", "cuGraphInstantiate"])
def test_a_failed_capture_falls_back_once_and_for_all(world, driver, load, stage):
    world.breaks_capture = stage == "capture"
    driver.fails_with[stage] = driver.CUresult.CUDA_ERROR_NOT_SUPPORTED
    with load(accumulator()) as engine:
        for seed in range(4):
            assert_accumulated(engine(*pair(seed)), *pair(seed))
    assert (driver.calls["cuStreamBeginCapture"], driver.calls["cuGraphLaunch"]) == (1, 0)


@pytest.mark.parametrize("kind", ["integrated", "discrete"])
def test_running_out_of_memory_at_any_point_leaks_nothing(world, driver, load, kind):
    plenty = driver.free_bytes
    with load(accumulator()):
        needed = plenty - driver.free_bytes
    for free in [0, *range(4096, needed, 16)]:
        driver.free_bytes = free
        with pytest.raises(BackendError, match="out of memory"):
            load(accumulator())
        assert not driver.leaks
    assert len(world.builds) == 1


def test_an_engine_survives_running_out_of_memory_in_a_call(world, driver, load):
    with load(accumulator("batch")) as engine:
        driver.free_bytes = 600
        with pytest.raises(BackendError, match="out of memory"):
            engine(*pair(0, 8))
        assert_accumulated(engine(*pair(1)), *pair(1))
    driver.free_bytes = 1 << 20
    with load(positions_of_positives()) as engine:
        driver.free_bytes = 0
        with pytest.raises(BackendError, match="out of memory"):
            engine(np.ones(64, np.float32))


def test_a_fault_on_the_gpu_reaches_the_caller(world, driver, load):
    with load(accumulator()) as engine:
        driver.fails_with["cuEventSynchronize"] = driver.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS
        with pytest.raises(BackendError, match=r"ILLEGAL_ADDRESS.*restart"):
            engine(*pair(0))


def test_an_engine_that_is_dropped_frees_everything(world, driver, load):
    call = load(accumulator()).submit(*pair(0))
    assert_accumulated(call.wait(), *pair(0))
    del call
    assert not driver.leaks
    assert not world.objects


@pytest.mark.parametrize(
    ("interface", "message"),
    [
        ({"typestr": "<f2"}, "is float16, expected float32"),
        ({"shape": (4, 1)}, r"has shape \[4, 1\]"),
        ({"strides": (32, 8)}, "not C-contiguous"),
    ],
)
def test_a_wrong_gpu_array_is_refused(world, load, interface, message):
    x, state = pair(0)
    with load(accumulator()) as engine, GpuArray(x, **interface) as wrong:
        with pytest.raises(InputError, match=f"input 'x' .*{message}"):
            engine(wrong, state)
        with pytest.raises(InputError, match=f"out= for 'total' .*{message}"):
            engine(x, state, out=(wrong, x))


def test_memory_that_the_engine_must_not_touch_is_refused(world, driver, load, tmp_path):
    x, state = pair(0)
    with load(accumulator()) as engine, GpuArray(x) as array:
        array.__cuda_array_interface__["data"] = array.address, True
        with pytest.raises(InputError, match="read-only"):
            engine(x, state, out=(array, x))
        driver.blocks[-1].context = 0xBAD
        with pytest.raises(InputError, match="autoprimaryctx"):
            engine(array, state)
        with edgekit.load(tmp_path / "net.edgekit", "onnxruntime") as on_cpu:
            with pytest.raises(InputError, match="is on the GPU"):
                on_cpu(array, state)
            assert_accumulated(on_cpu.submit(x, state).wait(), x, state)


class TestTheStandInNotices:
    """Each plants one mistake in the product."""

    def test_a_missing_wait(self, world, load, monkeypatch):
        monkeypatch.setattr("edgekit.runtime.cuda.streams.Event.wait", lambda self: None)
        with pytest.raises(BackendError, match="wrong results"):
            load(accumulator())

    @pytest.mark.parametrize(
        ("method", "fault"),
        [
            ("tests.support.fake_tensorrt.Context.set_tensor_address", "no address"),
            ("tests.support.fake_tensorrt.Context.set_input_shape", "unset input shape"),
            ("edgekit.runtime.tensorrt.lane.Lane._drop_graph", "freed or was never|context had changed"),
        ],
    )
    def test_a_skipped_step(self, world, driver, load, monkeypatch, method, fault):
        monkeypatch.setattr(method, lambda *arguments: True)
        with pytest.raises(AssertionError, match=fault), load(accumulator("batch")) as engine:
            [engine(*pair(0, batch)) for batch in (2, 2, 3)]
        gc.collect()
        for table in (driver.faults, driver.graphs, driver.blocks, driver.events, driver.streams):
            table.clear()

    def test_a_use_after_free(self, world, driver, load):
        x, state = pair(0)
        with load(accumulator()) as engine, GpuArray(x) as array:
            call = engine.submit(array, state)
            with pytest.raises(AssertionError, match="queued work uses"), open_gpu().current():
                open_gpu().call("cuMemFree", array.address)
            call.wait()
        driver.faults.clear()

    def test_a_leak(self, world, driver, load, monkeypatch):
        monkeypatch.setattr("edgekit.runtime.cuda.memory.DeviceMemory.close", lambda self: None)
        load(accumulator()).close()
        assert driver.leaks
        driver.blocks.clear()

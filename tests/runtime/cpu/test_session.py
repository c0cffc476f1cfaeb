"""Threads, forks, shapes and the cache."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from edgekit.errors import BackendError
from edgekit.runtime.cpu import compiler, session
from tests.runtime.cpu.networks import Network, needs_kernels, session_for
from tests.support.graphs import run_unoptimised

pytestmark = needs_kernels


@pytest.fixture(scope="module")
def network():
    """Large enough to be tuned and to be shared among threads."""
    net = Network()
    value = net.block(net.codes(1, 3, 40, 40), 3, 32)
    for _ in range(4):
        value = net.q(net.node("Add", net.conv(net.block(value, 32, 32, sparse=True), 32, 32, 1), value))
    model, inputs = net.finish(value), list(net.feed.values())
    return model, inputs, session_for(model).run(inputs)[0]


@pytest.mark.parametrize("threads", [2, 5])
def test_any_number_of_threads_and_callers_gives_the_same_bits(network, threads):
    model, inputs, expected = network
    running = session_for(model, threads=threads)
    with ThreadPoolExecutor(3) as callers:
        for (result,) in callers.map(running.run, [inputs] * 150):
            np.testing.assert_array_equal(result, expected)
    running.close()


def test_helpers_end_with_the_session(network):
    def helpers():
        return {thread for thread in threading.enumerate() if thread.name.startswith("edgekit-")}

    before = helpers()
    closed, dropped = (session_for(network[0], threads=3) for _ in range(2))
    assert len(helpers() - before) == 4
    closed.close()
    del dropped
    assert not helpers() - before
    with pytest.raises(BackendError, match="closed"):
        closed.run(network[1])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_survives_a_fork_in_mid_run(network):
    model, inputs, expected = network
    running, stop = session_for(model, threads=2), threading.Event()

    def keep_running():
        while not stop.is_set():
            running.run(inputs)

    caller = threading.Thread(target=keep_running)
    caller.start()
    children = []
    for _ in range(5):
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(0 if all(np.array_equal(running.run(inputs)[0], expected) for _ in range(5)) else 1)
        children.append(child)
    stop.set()
    caller.join()
    running.close()
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * 5


def test_a_cached_program_is_not_compiled_again(network, tmp_path, monkeypatch):
    model, inputs, expected = network
    session_for(model, cache=tmp_path).close()
    monkeypatch.delattr(compiler, "compile_program")
    np.testing.assert_array_equal(session_for(model, cache=tmp_path).run(inputs)[0], expected)


def test_each_shape_gets_a_program_and_few_are_kept():
    net = Network()
    model = net.finish(net.conv(net.q(net.input("x", ["batch", 4, "height", 5])), 4, 6))
    running = session_for(model)
    for batch, height in [(1, 3), (2, 3), (1, 7), (3, 1), (2, 2), (1, 3), (0, 3)]:
        x = net.normal(batch, 4, height, 5)
        (expected,) = run_unoptimised(model, {"x": x}).values()
        np.testing.assert_allclose(running.run([x])[0], expected, atol=1e-5)
    assert len(running._executors) == session.MOST_SHAPES


@pytest.mark.parametrize("width", [8, 8000])
def test_results_belong_to_the_caller_unless_out_is_given(width):
    net = Network()
    running, x = session_for(net.finish(net.linear(net.floats(1, 8), 8, width))), net.feed["x0"]
    (first,) = running.run([x])
    kept, out = first.copy(), np.zeros((1, width), np.float32)
    running.run([-x])
    np.testing.assert_array_equal(first, kept)
    assert running.run([x], [out])[0] is out
    np.testing.assert_array_equal(out, kept)
    with pytest.raises(BackendError, match="the graph implies"):
        running.run([x], [out[:, :4].copy()])


def test_shapes_that_the_file_misstates_are_not_trusted():
    net = Network()
    inner = net.conv(net.codes(1, 16, 6, 6), 16, 16)
    model = net.finish(net.node("Relu", inner))
    del model.graph.value_info[:]
    model.graph.value_info.append(
        onnx.helper.make_tensor_value_info(inner, onnx.TensorProto.FLOAT, [1, 16, 2, 2])
    )
    assert session_for(model).run(list(net.feed.values()))[0].shape == (1, 16, 6, 6)


def test_float_layers_pass_nan_on():
    net = Network()
    model = net.finish(
        net.node("Tanh", net.linear(net.node("Relu", net.linear(net.floats(2, 8), 8, 8)), 8, 4))
    )
    x = net.feed["x0"]
    x[0, 3] = np.nan
    assert np.isnan(session_for(model).run([x])[0]).all(axis=1).tolist() == [True, False]

"""Building, caching and choosing the backend, against the stand-in."""

import pickle
import signal
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest

import edgekit
from edgekit import BackendError, EdgekitError, Engine, TensorRTOptions
from edgekit.bundle import open_bundle
from edgekit.runtime.cache import cache_folder
from edgekit.runtime.cuda.gpu import open_gpu
from edgekit.runtime.tensorrt.plans import Plan, PlanStore, platform_of
from tests.support.bundles import save_bundle
from tests.support.graphs import GraphBuilder, accumulator, int8_classifier


@pytest.fixture
def path(tmp_path):
    return save_bundle(tmp_path / "net.edgekit", int8_classifier())


def load(path, backend="tensorrt", build=True, **options):
    with edgekit.load(path, backend, build=build, tensorrt=TensorRTOptions(**options)) as engine:
        return engine


def store_of(path):
    return PlanStore(cache_folder(), open_bundle(path).digest, platform_of(open_gpu()), sparse=True)


def test_a_load_runs_each_check_once(world, path):
    for _ in ("built", "cached"):
        with mock.patch.object(Engine, "run", autospec=True, side_effect=Engine.run) as run:
            load(path)
        assert run.call_count == len(open_bundle(path).checks())


@pytest.mark.parametrize("version", ["10.3.0", "10.16.2.10", "11.4.1.5"])
def test_one_path_builds_on_every_version_and_then_uses_the_cache(install_tensorrt, path, version, capfd):
    world = install_tensorrt(version)
    assert load(path, "auto").backend == "tensorrt"
    assert "Building the TensorRT engine" in capfd.readouterr().err
    assert load(path, "auto", build=False).backend == "tensorrt"
    (config,) = world.builds
    assert (config.is_strong, config.flags, config.workspace) == (True, {"SPARSE_WEIGHTS"}, 2 << 30)


def test_version_10_retries_weakly_typed(world, path, caplog):
    world.fails_strongly_typed = True
    load(path)
    assert [(config.is_strong, config.flags) for config in world.builds] == [
        (True, {"SPARSE_WEIGHTS"}),
        (False, {"SPARSE_WEIGHTS", "INT8"}),
    ]
    assert "weakly typed" in caplog.text
    assert not store_of(path).read().facts.strongly_typed


def test_version_11_has_nothing_to_retry(install_tensorrt, path):
    world = install_tensorrt("11.4.1")
    world.fails_strongly_typed = True
    with pytest.raises(BackendError, match=r"could not build.*implementation for node stem.*--workspace"):
        load(path)
    assert len(world.builds) == 1


def test_timings_pass_to_later_builds_unless_memory_was_short(world, path, caplog):
    load(path)
    world.build_messages = ["Tactic Device request: 4229MB Available: 900MB. Insufficient memory, skipping"]
    load(path, workspace_mb=1)
    assert "short of memory" in caplog.text
    load(path, workspace_mb=2)
    assert [config.timings for config in world.builds] == [b"", b"t", b"t"]


def test_without_a_plan_build_false_fails_and_does_not_fall_back(world, path):
    for backend in ("tensorrt", "auto"):
        with pytest.raises(BackendError, match=r"no plan.*build=False; run edgekit build"):
            load(path, backend, build=False)
    assert load(path, ["tensorrt", "onnxruntime"], build=False).backend == "onnxruntime"
    assert not world.builds


@pytest.mark.parametrize("change", ["version", "gpu", "power mode", "model"])
def test_a_stale_plan_is_rebuilt(install_tensorrt, driver, path, change):
    world, explanation = install_tensorrt(), r"plan is for TensorRT 10\.3\.0 on Orin .* and this is"
    load(path)
    if change == "version":
        world = install_tensorrt("10.16.2")
    elif change == "model":
        save_bundle(path, int8_classifier(seed=1))
        explanation = "no plan"
    else:
        driver.name, driver.multiprocessors = ("Thor", 8) if change == "gpu" else ("Orin", 4)
        open_gpu.cache_clear()
    world.builds.clear()
    with pytest.raises(BackendError, match=explanation):
        load(path, build=False)
    load(path)
    load(path, build=False)
    assert len(world.builds) == 1


@pytest.mark.parametrize(
    ("damage", "explanation"),
    [("a flipped bit", "damaged"), ("unloadable", "could not load the plan"), ("wrong", "wrong results")],
)
def test_a_damaged_plan_is_rebuilt(world, path, damage, explanation):
    load(path)
    plan = store_of(path).read()
    if damage == "a flipped bit":
        entry = max(cache_folder().iterdir(), key=lambda entry: entry.stat().st_size)
        data = bytearray(entry.read_bytes())
        data[-100] ^= 1
        entry.write_bytes(data)
    else:
        contents = pickle.loads(plan.data)
        contents.is_wrong = True
        store_of(path).write(
            Plan(pickle.dumps(contents) if damage == "wrong" else plan.data[:99], plan.facts)
        )
    with pytest.raises(BackendError, match=explanation):
        load(path, build=False)
    load(path)
    load(path, build=False)
    assert len(world.builds) == 2


def test_a_plan_with_a_plugin_loads_in_a_process_that_parsed_nothing(install_tensorrt, tmp_path):
    graph = GraphBuilder()
    region = np.float32([[0, 0, 5, 5]]), np.int64([0])
    pooled = graph.node("RoiAlign", graph.input("x", [1, 4, 8, 8]), *region, output_height=2, output_width=2)
    path = save_bundle(tmp_path / "net.edgekit", graph.model({pooled: [1, 4, 2, 2]}))
    for build in (True, False):
        install_tensorrt()
        load(path, build=build)


def test_no_memory_for_a_good_plan_does_not_start_a_build(world, path):
    load(path)
    world.load_error = "[defaultAllocator.cpp::allocate::31] Error Code 1: Cuda Runtime (out of memory)"
    with pytest.raises(BackendError, match=r"out of memory; close other"):
        load(path)
    assert len(world.builds) == 1


def test_an_engine_with_wrong_outputs_is_refused_and_not_cached(world, path):
    world.builds_wrong_engines = True
    with pytest.raises(BackendError, match=r"wrong results.*output 'y' is off by \d"):
        load(path)
    assert store_of(path).read() is None
    engine = load(path, "auto")
    assert engine.backend != "tensorrt"
    assert "wrong results" in engine.backend_reason


def test_a_jetson_never_moves_to_the_cpu_unasked(world, orin, path, monkeypatch):
    world.builds_wrong_engines = True
    with pytest.raises(BackendError, match=r"wrong results.*To allow the CPU"):
        load(path, "auto")
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    with pytest.raises(BackendError, match=r"not installed.*apt install nvidia-jetpack"):
        load(path, "auto")
    assert load(path, ["tensorrt", "onnxruntime"]).backend == "onnxruntime"


def test_a_fleet_reads_one_cache_and_writes_nothing(world, path, tmp_path, monkeypatch):
    load(path)
    shared = cache_folder().rename(tmp_path / "fleet")
    for entry in shared.iterdir():
        entry.chmod(0o444)
    before = {entry: entry.stat().st_mtime_ns for entry in (shared, *shared.iterdir())}
    copy = Path(path).rename(tmp_path / "elsewhere.edgekit")
    edgekit.load(copy, "tensorrt", cache_dir=shared, build=False).close()
    assert before == {entry: entry.stat().st_mtime_ns for entry in (shared, *shared.iterdir())}

    for entry in shared.iterdir():
        entry.chmod(0o666)
    with pytest.raises(BackendError, match="build=False"):
        edgekit.load(copy, "tensorrt", cache_dir=shared, build=False)


def test_a_cached_load_imports_no_onnx(world, path, monkeypatch):
    load(path)
    for name in ("onnx", "onnx_ir", "edgekit.graph.io", "edgekit.bundle.soundness"):
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, "edgekit.runtime.tensorrt.network")
    monkeypatch.delattr("edgekit.runtime.tensorrt.network")
    load(path)


def test_ranges_given_at_the_build_hold_for_later_loads(world, tmp_path):
    path = save_bundle(tmp_path / "net.edgekit", accumulator("batch"))
    load(path, axes={"batch": (1, 4, 32)})
    assert world.builds[0].profile == dict.fromkeys(["x", "state"], ((1, 4), (4, 4), (32, 4)))
    with edgekit.load(path, "tensorrt", build=False) as engine:
        assert engine(*np.ones((2, 32, 4), np.float32))[0].sum() == 2 * 32 * 4
    with pytest.raises(BackendError, match="other axes"):
        load(path, build=False, axes={"batch": 16})
    with pytest.raises(BackendError, match=r"no dynamic axis 'rows'; it has \['batch'\]"):
        load(path, axes={"rows": 16})
    with pytest.raises(BackendError, match="must include 1"):
        load(path, axes={"batch": (2, 4, 8)})


def test_ranges_outlive_an_upgrade(install_tensorrt, tmp_path):
    path = save_bundle(tmp_path / "net.edgekit", accumulator("batch"))
    before = install_tensorrt()
    load(path, axes={"batch": (1, 4, 32)})
    after = install_tensorrt("10.16.2")
    load(path)
    assert after.builds[0].profile == before.builds[0].profile


def test_a_plain_model_must_be_told_its_picture_sizes(world, tmp_path):
    graph = GraphBuilder()
    shape = [None, 3, "height", "width"]
    onnx.save(
        graph.model({graph.node("Relu", graph.input("x", shape)): shape}), path := tmp_path / "net.onnx"
    )
    with pytest.raises(BackendError, match="--axis height=LEAST:USUAL:GREATEST"):
        load(path)
    load(path, axes={"height": (8, 16, 32), "width": 20, "x.0": 2})
    assert world.builds[0].profile == {"x": ((1, 3, 8, 20), (1, 3, 16, 20), (2, 3, 32, 20))}


@pytest.mark.parametrize(
    "options",
    [
        {"priority": "urgent"},
        {"workspace_mb": 0},
        {"axes": {"n": (3, 2, 1)}},
        {"axes": {"n": "4"}},
        {"axes": 4},
    ],
)
def test_wrong_options_are_refused(options):
    with pytest.raises(EdgekitError, match="expected"):
        TensorRTOptions(**options)


def test_options_in_a_dict_are_refused_on_any_backend(path):
    with pytest.raises(BackendError, match=r"expected edgekit\.TensorRTOptions"):
        edgekit.load(path, "onnxruntime", tensorrt={"priority": "high"})


def test_a_gpu_that_cannot_be_used_is_a_warning_on_a_pc(world, driver, machine_root, path, caplog):
    driver.fails_with["cuInit"] = driver.CUresult.CUDA_ERROR_NO_DEVICE
    assert load(path, "auto").backend != "tensorrt"
    assert "tensorrt was passed over: the driver offers no GPU" in caplog.text


def test_ctrl_c_stops_a_build(world, path):
    def interrupt():
        monitor, deadline = world.builds[0].progress_monitor, time.monotonic() + 20
        time.sleep(0.05)  # Until the caller waits.
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        while monitor.step_complete("Building engine", 0) and time.monotonic() < deadline:
            time.sleep(0.01)

    world.during_build = interrupt
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    try:
        with pytest.raises(KeyboardInterrupt):
            load(path)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert [config.was_stopped for config in world.builds] == [True]

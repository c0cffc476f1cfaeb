import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from edgekit import load
from edgekit.bundle import Accuracy, Estimate
from edgekit.profiling.timer import Latency
from edgekit.runtime.cuda.gpu import open_gpu
from edgekit.runtime.tensorrt.log import logger
from tests.support.bundles import save_bundle
from tests.support.graphs import accumulator, int8_classifier
from tests.support.refused import REFUSED

ACCURACY = Accuracy(samples=99, sources=99, metric="top-1", drop=Estimate(value=1.25, low=1, high=1.5))


@pytest.fixture
def net(tmp_path):
    return save_bundle(tmp_path / "net.edgekit", int8_classifier(), accuracy=ACCURACY)


@pytest.fixture
def no_tensorrt(monkeypatch, machine_root):
    monkeypatch.setitem(sys.modules, "tensorrt", None)


def test_the_plan_that_it_writes_is_plain_and_the_cache_is_ready(board, edgekit, net):
    import tensorrt

    result = edgekit("build", net, "-o", "net.engine", "--force", "--log", "build.log", "--json").json
    assert (result["backend"], result["built"], result["checked"]) == ("tensorrt", True, True)
    assert [layer["is_2_4"] for layer in result["layers"]] == [False, True, True, False]
    assert all(layer["chosen"] is not None and layer["eligible"] is not None for layer in result["layers"])
    assert "(Sparsity)" in Path("build.log").read_text()
    with open_gpu().current():
        runtime = tensorrt.Runtime(logger())
        assert runtime.deserialize_cuda_engine(Path("net.engine").read_bytes()) is not None
    load(net, "tensorrt", build=False).close()
    assert edgekit("build", net, "--json").json["built"] is False


def test_it_compares_two_engines(board, edgekit, net, monkeypatch):
    monkeypatch.setattr("edgekit.cli.building.COMPARED_SECONDS", 0.05)
    comparison = edgekit("build", net, "--compare", "--json").json["comparison"]
    assert comparison["speedup"] == comparison["dense_p50_ms"] / comparison["sparse_p50_ms"]
    assert comparison["accuracy"]["drop"]["value"] == 1.25


def test_each_layer_says_whether_it_is_sparse_and_why_not(world, edgekit, net):
    world.declined = {"inner"}
    for origin in ("built in", "from the cache"):
        lines = [" ".join(line.split()) for line in edgekit("build", net).out.splitlines()]
        assert lines[1].startswith("stem int8 no no no 3 input channels do not split")
        assert lines[2].startswith("inner int8 yes yes no a dense kernel was faster")
        assert lines[3].startswith("outer int8 yes yes yes sm80_xmma_fprop_sparse")
        assert "Kernels 2 of 4 layers 2:4, 2 eligible, 1 on sparse kernels (47.8% of multiply-adds)" in lines
        assert origin in lines[6]


@pytest.mark.parametrize(
    ("declined", "dense_ms", "verdict"),
    [
        ((), [1.2] * 3, "helped: 1.20 times"),
        ((), [1.01] * 3, "did not help"),
        ((), [0.6, 1.2, 1.8], "did not help"),
        (("inner", "outer"), [1.2] * 3, "did not help"),
    ],
)
def test_the_verdict_needs_a_gain_and_a_sparse_kernel(
    world, edgekit, net, monkeypatch, declined, dense_ms, verdict
):
    world.declined = declined
    times = {"sparse": Latency(np.ones(3)), "dense": Latency(np.array(dense_ms))}
    monkeypatch.setattr("edgekit.cli.building.time_calls", lambda *_, **__: times)
    out = edgekit("build", net, "--compare").out
    assert f"sparsity {verdict}" in out
    assert "drop in points: 1.25" in out
    assert [config.flags for config in world.builds] == [{"SPARSE_WEIGHTS"}, set()]
    assert (edgekit("build", net, "--json").json["sparse_kernel_share"] > 0) == (not declined)


def test_options_reach_the_builder(world, edgekit):
    save_bundle("net.edgekit", accumulator("batch"))
    result = edgekit(
        "build", "net.edgekit", "--axis", "batch=1:2:5", "--workspace", 64, "--cache-dir", "fleet"
    )
    assert "batch: 1 to 5, tuned for 2" in result.out
    assert (world.builds[0].workspace, world.builds[0].profile["x"][2]) == (64 << 20, (5, 4))
    load("net.edgekit", "tensorrt", build=False, cache_dir="fleet").close()


def test_a_plan_that_cannot_be_kept_is_an_error(world, edgekit, net):
    assert "writable --cache-dir" in edgekit("build", net, "--cache-dir", net / "cache").error
    assert not world.builds


def test_the_cpu_is_not_called_ready_if_nothing_can_be_kept(no_tensorrt, edgekit, net):
    assert "writable --cache-dir" in edgekit("build", net, "--cache-dir", net / "cache").error


def test_a_refused_graph_is_not_built(world, edgekit):
    onnx.save(REFUSED["int32 bias"][0](), "net.onnx")
    assert "'culprit'" in edgekit("build", "net.onnx", "-o", "net.engine").error
    assert not world.builds
    assert not Path("net.engine").exists()


@pytest.mark.parametrize(
    "options", [("--axis", "8"), ("--axis", "n=3:2:1"), ("-o", "absent/a.engine"), ("-o", "net.edgekit")]
)
def test_wrong_usage(edgekit, net, options):
    assert edgekit("build", net, *options).status == 2


def test_without_tensorrt_it_prepares_the_cpu_but_writes_no_engine(no_tensorrt, edgekit, net):
    assert "No TensorRT engine was built: TensorRT is not installed" in edgekit("build", net).out
    assert "not installed" in edgekit("build", net, "-o", "net.engine").error


def test_a_jetson_without_tensorrt_is_an_error(no_tensorrt, orin, edgekit, net):
    assert "nvidia-jetpack" in edgekit("build", net).error


class TestAfterExport:
    @pytest.fixture
    def export(self, edgekit):
        pytest.importorskip("edgekit.export", reason="the export extra is not installed")
        from tests.export import networks

        onnx.save(networks.resnet(), "net.onnx")
        np.save("calib.npy", networks.pictures(16))
        return lambda *options: edgekit("export", "net.onnx", "--json", *options)

    def test_the_engine_is_built_and_narrow_layers_are_named(self, world, export):
        result = export("--sparse24", "--calib", "calib.npy", "--max-error", 0.9).json
        pruned = [layer["name"] for layer in result["layers"] if layer["sparsity"] != "dense"]
        assert result["tensorrt"]["unlikely_to_gain"] == pruned != []
        assert any("--target orin" in note and pruned[0] in note for note in result["notes"])
        assert (result["speed"]["backend"], result["tensorrt"]["engine"]["built"]) == ("tensorrt", True)
        assert len(world.builds) == 1

    def test_no_build(self, world, export):
        assert export("--no-build").json["speed"]["backend"] != "tensorrt"
        assert not world.builds

    def test_a_failed_build_is_a_note_on_a_pc(self, world, machine_root, export):
        world.builds_wrong_engines = True
        assert "No TensorRT engine was built" in export().json["notes"][-1]

    def test_a_failed_build_is_an_error_on_a_jetson(self, world, orin, export):
        world.builds_wrong_engines = True
        assert "wrote net.edgekit, but could not build" in export().error

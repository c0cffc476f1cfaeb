import shlex

import numpy as np
import onnx
import pytest
from PIL import Image

from edgekit.bundle import Preprocessing, open_bundle
from tests.export.networks import pictures, resnet
from tests.support.graphs import SIDE, GraphBuilder, accumulator
from tests.support.pictures import noise

PICTURES = shlex.split(
    "--calib photos --fit letterbox --color bgr --scale 1/255 --mean 0.1,0.2,0.3 --std 0.5"
)


@pytest.fixture(autouse=True)
def _model_and_photos(tmp_path):
    graph = GraphBuilder()
    stem = graph.node("Conv", graph.input("image", [1, 3, SIDE, SIDE]), graph.normal(16, 3, 1, 1))
    graph.node("Conv", graph.node("Relu", stem), graph.normal(16, 16, 3, 3), pads=[1] * 4, name="y")
    onnx.save(graph.model({"y": [1, 16, SIDE, SIDE]}), tmp_path / "net.v2.onnx")
    (tmp_path / "photos").mkdir()
    for seed in range(4):
        Image.fromarray(noise(32, 32, seed)).save(tmp_path / "photos" / f"{seed}.png")


def test_json_describes_the_bundle_that_was_written(edgekit, tmp_path):
    result = edgekit("export", "net.v2.onnx", *PICTURES, "--sparse24", "--max-error", "0.5", "--json")
    report = result.json
    assert report["size_bytes"] == (tmp_path / "net.v2.edgekit").stat().st_size
    assert report["sparse_share"] == pytest.approx(16 * 9 / (16 * 9 + 3))
    assert 0 < report["accuracy"]["output_errors"]["y"] <= report["accuracy"]["max_error"] == 0.5
    assert report["speed"]["p50_ms"] > 0
    assert result.err
    assert open_bundle("net.v2.edgekit").manifest.preprocessing == Preprocessing(
        height=SIDE, width=SIDE, fit="letterbox", color="bgr", scale=1 / 255, mean=(0.1, 0.2, 0.3), std=(0.5,)
    )


def test_the_summary_covers_accuracy_sparsity_size_and_speed(edgekit):
    lines = edgekit("export", "net.v2.onnx", *PICTURES, "-o", "[b]out.edgekit").out.splitlines()
    assert lines[0].startswith("Wrote [b]out.edgekit")
    assert {"Accuracy", "Sparse", "Size", "Speed"} <= {line.split()[0] for line in lines}


def test_an_export_without_data_runs_like_its_source(edgekit):
    onnx.save(accumulator(), "sum.onnx")
    np.save("x.npy", np.float32([[1, 2, 3, 4]]))
    assert edgekit("export", "sum.onnx").status == 0
    assert "product [1, 4] = 1 4 9 16" in edgekit("run", "sum.edgekit", "x.npy", "x.npy").out


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        (["--sparse24"], "--calib"),
        (["--calib", "photos"], "--fit"),
        ([*PICTURES, "--size", "8x9"], "[1, 3, 8, 9]"),
        ([*PICTURES, "--sparse24", "--max-error", "0.001"], "--max-error"),
    ],
)
def test_a_refusal_names_the_cure_and_keeps_the_old_bundle(edgekit, tmp_path, options, cure):
    (tmp_path / "out.edgekit").write_text("old")
    assert cure in edgekit("export", "net.v2.onnx", "-o", "out.edgekit", *options).error
    assert (tmp_path / "out.edgekit").read_text() == "old"


def test_shapes_and_state_reach_the_bundle(edgekit):
    onnx.save(accumulator("n"), "sum.onnx")
    report = edgekit(
        "export", "sum.onnx", "--shape", "x=3x4", "--shape", "state=3x4", "--state", "state=total", "--json"
    )
    assert (report.json["state"], report.json["outputs"][0]["shape"]) == ({"state": "total"}, [3, 4])


@pytest.mark.parametrize("options", ["--shape 1x", "--shape 0x4", "--shape x=1x4 --shape 1x4", "--state h"])
def test_malformed_options_are_wrong_usage(edgekit, options):
    assert edgekit("export", "net.v2.onnx", *options.split()).status == 2


def test_an_embedding_can_be_judged_by_its_error(edgekit):
    onnx.save(resnet(), "embedder.onnx")
    np.save("x.npy", pictures(100))
    command = "export", "embedder.onnx", "--calib", "x.npy", "--json"
    assert edgekit(*command).json["accuracy"]["metric"] == "top-1"
    assert edgekit(*command, "--max-drop", "none").json["accuracy"]["max_error"] == 0.1
    assert {edgekit(*command, "--max-drop", wrong).status for wrong in ("-1", "nan", "few")} == {2}

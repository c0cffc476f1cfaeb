import numpy as np
import onnx
import pytest

from tests.support.bundles import STEPS, save_bundle
from tests.support.graphs import GraphBuilder, accumulator, channel_means
from tests.support.pictures import BLUE, GREEN, RED, save_plain

ROWS = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def photos(tmp_path):
    for name, color in (("a.png", RED), ("b.png", GREEN), ("c.png", BLUE)):
        save_plain(tmp_path / "photos" / name, color)
    return "photos"


def test_pictures_get_their_best_classes(edgekit, photos):
    save_bundle(
        "net.edgekit", channel_means(), preprocessing=STEPS, class_names=("red", "[b]green", "\x1b[2J")
    )
    lines = edgekit("run", "net.edgekit", photos).out.splitlines()
    assert [line.split(" (")[0] for line in lines] == [
        "photos/a.png: red",
        "photos/b.png: [b]green",
        r"photos/c.png: \x1b[2J",
    ]
    best = edgekit("run", "net.edgekit", "photos/b.png", "--json").json["results"][0]["classes"][0]
    assert best == {"index": 1, "name": "[b]green", "score": pytest.approx(250 / 255, abs=1e-4)}


@pytest.mark.parametrize("batch", [1, 4, "batch"])
def test_the_file_has_a_row_for_each_picture(edgekit, photos, batch):
    save_bundle("net.edgekit", channel_means(batch), preprocessing=STEPS)
    assert edgekit("run", "net.edgekit", photos, "-o", "out.npz", "--json").json["shapes"] == {
        "means": [3, 3]
    }
    np.testing.assert_allclose(np.load("out.npz")["means"] * 255, [RED, GREEN, BLUE], rtol=1e-4)


@pytest.mark.parametrize("inputs", [["both.npz"], ["x.npy", "state.npy"]])
@pytest.mark.parametrize("batch", [1, 3])
def test_arrays_feed_several_inputs(edgekit, inputs, batch):
    onnx.save(accumulator(batch), "net.onnx")
    np.savez("both.npz", x=ROWS, state=-2 * ROWS)
    np.save("x.npy", ROWS)
    np.save("state.npy", -2 * ROWS)
    assert edgekit("run", "net.onnx", *inputs, "-o", "out.npz", "--backend", "cpu,onnxruntime").status == 0
    np.testing.assert_equal(dict(np.load("out.npz")), {"total": -ROWS, "product": -2 * ROWS**2})


def test_values_that_json_lacks_are_null(edgekit):
    graph = GraphBuilder()
    onnx.save(graph.model({graph.node("Log", graph.input("x", [1, 3]), name="y"): [1, 3]}), "net.onnx")
    np.save("x.npy", np.float32([[-1, 0, 1]]))
    assert edgekit("run", "net.onnx", "x.npy").out == "x.npy: y [1, 3] = nan -inf 0\n"
    (result,) = edgekit("run", "net.onnx", "x.npy", "--json").json["results"]
    assert result["outputs"]["y"]["values"] == [None, None, 0]


def test_a_failure_keeps_the_old_output(edgekit, photos, tmp_path):
    save_bundle("net.edgekit", channel_means(), preprocessing=STEPS)
    assert (
        "cannot write absent/out.npz" in edgekit("run", "net.edgekit", photos, "-o", "absent/out.npz").error
    )
    (tmp_path / "out.npz").write_text("old")
    (tmp_path / "photos" / "c.png").write_text("not a picture")
    assert "photos/c.png" in edgekit("run", "net.edgekit", photos, "-o", "out.npz").error
    assert (tmp_path / "out.npz").read_text() == "old"


def test_the_output_may_not_replace_an_input(edgekit, tmp_path):
    onnx.save(accumulator(), "net.onnx")
    np.savez("both.npz", x=ROWS, state=ROWS)
    assert edgekit("run", "net.onnx", "both.npz", "-o", tmp_path / "both.npz").status == 2
    assert list(np.load("both.npz")) == ["x", "state"]

import onnx
import pytest

from edgekit.bundle import Accuracy, Estimate, LayerRecord
from edgekit.runtime import cpu
from tests.support.bundles import save_bundle
from tests.support.graphs import GraphBuilder, int8_classifier


def test_plain_onnx_is_read_layer_by_layer(edgekit):
    onnx.save(int8_classifier(), "net.onnx")
    report = edgekit("inspect", "net.onnx", "--json").json
    stem, block = 16 * 16 * 32 * 3 * 9, 16 * 16 * 32 * 32 * 9
    assert [(layer["name"], layer["macs"], layer["sparsity"]) for layer in report["layers"]] == [
        ("stem", stem, "dense"),
        ("inner", block, "2:4 paired"),
        ("outer", block, "2:4 paired"),
        ("y", 6 * 32, "dense"),
    ]
    assert report["sparse_share"] == pytest.approx(2 * block / (stem + 2 * block + 6 * 32))
    assert "3 input channels" in report["layers"][0]["sparsity_reason"]


@pytest.mark.parametrize(("labelled", "word"), [(True, "measured"), (False, "estimated")])
def test_a_bundle_shows_its_reasons_and_accuracy(edgekit, labelled, word):
    stem = {"name": "stem", "op": "Conv", "weight_shape": (32, 3, 3, 3), "macs": 221_184, "precision": "int8"}
    layer = LayerRecord(**stem, sparsity="dense", sparsity_reason="[bold]too harmful")
    drop = Estimate(value=1.25, low=0.5, high=2)
    accuracy = Accuracy(samples=200, sources=50, metric="top-1", labelled=labelled, drop=drop, max_drop=2)
    save_bundle("net.edgekit", int8_classifier(), layers=[layer], accuracy=accuracy)
    text = edgekit("inspect", "net.edgekit").out
    (row,) = (" ".join(line.split()) for line in text.splitlines() if line.startswith("stem"))
    assert row.startswith("stem Conv 32x3x3x3 221.2 k int8 dense")
    assert row.endswith("[bold]too harmful")
    assert f"{word} top-1 drop in points: 1.25 (95% interval 0.50 to 2.00); budget 2" in text
    assert "200 samples" in text


@pytest.mark.skipif(bool(cpu.unavailable_reason()), reason="needs the cpu backend")
def test_what_has_no_kernel_is_shown(edgekit):
    graph = GraphBuilder()
    onnx.save(graph.model({graph.node("Det", graph.input("x", [1, 3, 3]), name="det"): [1]}), "net.onnx")
    (placement,) = edgekit("inspect", "net.onnx", "--json").json["cpu_placements"]
    assert (placement["nodes"], placement["native"]) == (["det"], False)
    assert "ONNX Runtime runs 1 node" in edgekit("inspect", "net.onnx").out


def test_layers_are_shown_where_the_cpu_backend_is_not(edgekit, monkeypatch):
    monkeypatch.setattr(cpu, "unavailable_reason", lambda: "no vector unit")
    onnx.save(int8_classifier(), "net.onnx")
    text = edgekit("inspect", "net.onnx").out
    assert "inner" in text
    assert "no vector unit" in text

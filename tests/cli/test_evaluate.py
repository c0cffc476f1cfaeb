import numpy as np

from tests.support.bundles import STEPS, save_bundle
from tests.support.graphs import GraphBuilder, channel_means
from tests.support.pictures import BLUE, GREEN, RED, save_plain


def test_accuracy_by_class_folders(edgekit, tmp_path):
    save_bundle("net.edgekit", channel_means(), preprocessing=STEPS)
    for name, color in (("0/a.png", RED), ("2/a.png", BLUE), ("2/b.png", BLUE), ("2/wrong.png", GREEN)):
        save_plain(tmp_path / "val" / name, color)
    scores = edgekit("eval", "net.edgekit", "val", "--json").json
    assert (scores["samples"], scores["top1"], scores["top5"]) == (4, 75, 100)
    assert "75.00 (95% interval 30.06 to 95.44)" in edgekit("eval", "net.edgekit", "val").out
    assert "has no labels" in edgekit("eval", "net.edgekit", "val/2").error


def test_accuracy_by_the_labels_of_an_npz(edgekit):
    save_bundle("net.edgekit", channel_means())
    images = np.random.default_rng(0).random((40, 3, 16, 16), np.float32)
    labels = np.arange(40) % 3
    np.savez("val.npz", images=images, labels=labels)
    expected = 100 * np.mean(images.mean(axis=(2, 3)).argmax(axis=1) == labels)
    assert edgekit("eval", "net.edgekit", "val.npz", "--json").json["top1"] == expected


def test_uint8_pictures_in_an_npz_are_rgb_and_are_preprocessed(edgekit):
    save_bundle("net.edgekit", channel_means(), preprocessing=STEPS)
    pictures = np.uint8([RED, GREEN, BLUE, BLUE])[:, None, None].repeat(20, 1).repeat(30, 2)
    np.savez("val.npz", images=pictures, labels=[0, 1, 2, 0])
    assert edgekit("eval", "net.edgekit", "val.npz", "--json").json["top1"] == 75
    edgekit("run", "net.edgekit", "val.npz", "-o", "out.npz")
    np.testing.assert_allclose(np.load("out.npz")["means"], pictures[:, 0, 0] / 255, atol=1e-6)


def test_only_a_classifier_has_an_accuracy(edgekit):
    graph = GraphBuilder()
    save_bundle("net.edgekit", graph.model({graph.node("Relu", graph.input("x", [1, 4, 5])): [1, 4, 5]}))
    assert "[batch, classes]" in edgekit("eval", "net.edgekit", "val").error

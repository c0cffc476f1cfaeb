import numpy as np
import pytest

import edgekit
from edgekit import BudgetError, DataError
from tests.export import networks
from tests.support.graphs import run_unoptimised


def outputs(model, x):
    return next(iter(run_unoptimised(model, {"x": x}).values()))


def forms(report):
    return {layer.name: (layer.precision, layer.sparsity) for layer in report.layers}


def two_branches():
    """One branch reads redundant inputs and is easy to prune. The other reads independent ones."""
    net = networks.Net()
    y = net.node("Add", net.node("Tanh", net.gemm("a", "easy", 16, 16)), net.gemm("b", "hard", 16, 16))
    hard = np.random.default_rng(0).standard_normal((400, 16), np.float32)
    model = net.model({"a": [1, 16], "b": [1, 16]}, {y: [1, 16]})
    return model, {"a": networks.correlated(400, 16, seed=1), "b": hard}


def test_the_harmful_layer_is_kept_dense_and_says_why(path):
    model, calib = two_branches()
    report = edgekit.export_model(model, path, calib=calib, sparse24=True)
    assert forms(report) == {"easy": ("int8", "2:4"), "hard": ("int8", "dense")}
    assert "kept dense to fit the budget" in report.layers[1].sparsity_reason
    assert max(report.accuracy.output_errors.values()) <= report.accuracy.max_error == 0.1


def test_a_conflict_names_what_can_be_reached_and_leaves_the_old_file(path):
    model, calib = two_branches()
    path.write_bytes(b"older")
    with pytest.raises(BudgetError, match=r"--max-error is 0\.1; about 50% fits"):
        edgekit.export_model(model, path, calib=calib, sparse24=True, min_sparse=0.9)
    assert path.read_bytes() == b"older"


def test_sparse24_never_gives_a_dense_bundle(path):
    model, calib = two_branches()
    with pytest.raises(BudgetError, match="least harmful layer"):
        edgekit.export_model(model, path, calib=calib, sparse24=True, max_error=0.001)
    with pytest.raises(BudgetError, match="no layer of this model can be 2:4 for the target 'orin'"):
        edgekit.export_model(model, path, calib=calib, sparse24=True, target="orin")
    assert not path.exists()


def test_a_share_beyond_the_prunable_layers_is_refused(path):
    with pytest.raises(BudgetError, match=r"at most 8\d\.\d%"):
        edgekit.export_model(networks.resnet(), path, calib=networks.pictures(8), sparse24=True, min_sparse=1)


def test_a_layer_that_int8_ruins_stays_in_float(path):
    weight = networks.Net().weight(32, 16, fan_in=16)
    weight[:, 0] /= 1000
    calib = networks.correlated(200, 16)
    calib[:, 0] *= 1000
    report = edgekit.export_model(networks.perceptron(weight), path, calib=calib, precision="int8")
    assert forms(report) == {"hidden": ("fp32", "dense"), "action": ("int8", "dense")}
    assert "budget" in report.layers[0].precision_reason


def test_scores_beside_large_boxes_are_judged_on_their_own_scale(path):
    net = networks.Net()
    boxes = net.node("Mul", net.node("Sigmoid", net.conv("easy", "boxes", 16, 4, size=1)), np.float32(640))
    scores = net.node("Sigmoid", net.conv("hard", "scores", 16, 80, size=1))
    y = net.node("Reshape", net.node("Concat", boxes, scores, axis=1), np.array([1, 84, 64]))
    model = net.model({"easy": [1, 16, 8, 8], "hard": [1, 16, 8, 8]}, {y: [1, 84, 64]})
    calib = {
        "easy": networks.correlated(32, 8, 8, 16).transpose(0, 3, 1, 2),
        "hard": np.random.default_rng(1).standard_normal((32, 16, 8, 8)),
    }
    report = edgekit.export_model(model, path, calib=calib, sparse24=True)
    assert forms(report) == {"boxes": ("int8", "2:4"), "scores": ("int8", "dense")}


def test_labels_measure_the_loss(path):
    model, x = networks.resnet(), networks.pictures(200, seed=1)
    labels = outputs(model, x).argmax(axis=1)
    val = {"x": x, "labels": labels}
    # In float, since two right INT8 runs break this network's near ties differently.
    options = {"calib": networks.pictures(64), "val": val, "sparse24": True, "precision": "fp32"}
    accuracy = edgekit.export_model(model, path, **options).accuracy
    lost = 100 * np.mean(outputs(networks.stored_graph(path), x).argmax(axis=1) != labels)
    assert (accuracy.labelled, accuracy.samples, accuracy.source_score) == (True, 200, 100)
    assert accuracy.drop.value <= 2
    assert accuracy.drop.value == pytest.approx(lost)


def test_without_labels_the_loss_is_an_estimate_on_held_out_samples(path):
    accuracy = edgekit.export_model(networks.resnet(), path, calib=networks.pictures(240)).accuracy
    assert (accuracy.metric, accuracy.labelled, accuracy.samples) == ("top-1", False, 60)
    assert accuracy.drop.low <= accuracy.drop.value <= min(accuracy.drop.high, 2)


def test_keypoints_are_not_pruned_past_max_error_as_if_they_were_class_scores(path):
    net, x = networks.Net(), np.random.default_rng(0).standard_normal((600, 3, 8, 8), np.float32)
    hidden = net.gemm(net.node("Flatten", "x"), "hard", 192, 12)
    y = net.node("Add", hidden, np.float32([0] * 11 + [8]))
    model = net.model({"x": [1, 3, 8, 8]}, {y: [1, 12]})
    with pytest.raises(BudgetError, match="--max-error"):
        edgekit.export_model(model, path, calib=x, sparse24=True)
    assert edgekit.export_model(model, path, calib=x, sparse24=True, max_drop=3).accuracy.metric == "top-1"


def test_a_detectors_score_for_each_anchor_is_not_taken_for_class_scores(path):
    net = networks.Net()
    scores = net.node("Reshape", net.conv("x", "scores", 3, 1), np.array([1, 256, 1]))
    boxes = net.conv("x", "boxes", 3, 4)
    model = net.model({"x": [1, 3, 16, 16]}, {scores: [1, 256, 1], boxes: [1, 4, 16, 16]})
    accuracy = edgekit.export_model(model, path, calib=networks.pictures(120)).accuracy
    assert (accuracy.metric, list(accuracy.output_errors)) == (None, [scores, boxes])


def test_too_few_samples_for_top1_is_said(path):
    report = edgekit.export_model(networks.resnet(), path, calib=networks.pictures(20))
    assert report.accuracy.drop is None
    assert any("--max-drop was not checked" in note for note in report.notes)


def test_samples_that_the_solver_saw_are_never_judged(path):
    calib = networks.pictures(8)
    with pytest.raises(DataError, match="also in --val"):
        edgekit.export_model(networks.resnet(), path, calib=calib, val=calib.copy())
    with pytest.raises(DataError, match="one sample"):
        edgekit.export_model(networks.resnet(), path, calib=calib[:1])

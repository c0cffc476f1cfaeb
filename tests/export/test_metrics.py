"""Gating by the user's own metric, by a detector's mAP, and over whole sequences."""

import json

import numpy as np
import pytest
from onnx import helper, numpy_helper
from PIL import Image

import edgekit
from edgekit import EdgekitError, InputError, ModelError
from edgekit.tasks import Detector, Recurrent
from tests.export import networks
from tests.export.test_gate import forms, two_branches
from tests.support.graphs import run_unoptimised

CELLS, CELL = 4, 8


def test_a_metric_drives_the_gate_in_place_of_the_error(path):
    model, calib = two_branches()

    def closeness(outputs, samples):
        wanted = [known[sample.inputs["b"].tobytes()] for sample in samples]
        return -100 * np.mean(
            [np.abs(next(iter(y.values())) - w) for y, w in zip(outputs, wanted, strict=True)]
        )

    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "n"
    (truth,) = run_unoptimised(model, calib).values()
    known = {row.tobytes(): y for row, y in zip(calib["b"], truth, strict=True)}
    options = {"calib": calib, "sparse24": True, "metric": closeness, "max_error": 0}
    tight, loose = (edgekit.export_model(model, path, max_drop=drop, **options) for drop in (10, 90))
    assert (forms(tight)["hard"], forms(loose)["hard"]) == (("int8", "dense"), ("int8", "2:4"))
    accuracy = loose.accuracy
    assert (accuracy.metric, accuracy.source_score) == ("closeness", pytest.approx(0, abs=1e-3))
    assert 10 < accuracy.drop.low < accuracy.drop.value < accuracy.drop.high < 90
    assert accuracy.drop.value == pytest.approx(-accuracy.bundle_score, abs=1e-3)


@pytest.mark.parametrize(("body", "message"), [("1 / 0", "ZeroDivisionError"), ("float('nan')", "NaN")])
def test_a_broken_metric_is_named(path, tmp_path, body, message):
    (tmp_path / "own.py").write_text(f"def score(outputs, samples):\n    return {body}\n")
    with pytest.raises(EdgekitError, match=f"metric 'score'.*{message}"):
        edgekit.export_model(
            networks.resnet(), path, calib=networks.pictures(8), metric=f"{tmp_path}/own.py:score"
        )


def square_finder():
    """Finds red and blue squares on a grid, with the output and the metadata of an Ultralytics model."""
    net, side = networks.Net(), CELLS * CELL
    weight = np.float32([[1, -1, 0], [0, -1, 1]]).reshape(2, 3, 1, 1) * np.ones((CELL, CELL), np.float32)
    logits = net.node("Conv", "images", weight * 12 / CELL**2, np.float32([-6, -6]), strides=[CELL] * 2)
    scores = net.node("Reshape", net.node("Sigmoid", logits), np.array([1, 2, -1]))
    centres = (np.indices((CELLS, CELLS))[::-1].reshape(2, -1) + 0.5) * CELL
    boxes = np.concatenate([centres, np.full_like(centres, CELL)])[None].astype(np.float32)
    y = net.node("Concat", boxes, scores, axis=1)
    model = net.model({"images": [1, 3, side, side]}, {y: [1, 6, CELLS**2]})
    metadata = {"task": "detect", "stride": "8", "imgsz": str([side] * 2), "names": "{0: 'red', 1: 'blue'}"}
    helper.set_model_props(model, metadata)
    return model


def squares(seed):
    """A frame twice as wide as it is high, and the class, left and top of each square of 16 pixels."""
    random, frame = np.random.default_rng(seed), np.zeros((32, 64, 3), np.uint8)
    found = [(int(random.integers(2)), 16 * int(c % 4), 16 * int(c // 4)) for c in random.permutation(8)[:3]]
    for label, left, top in found:
        frame[top : top + 16, left : left + 16, 2 * label] = 255
    return frame, found


def test_a_detector_returns_boxes_in_the_frames_own_pixels(path):
    edgekit.export_model(square_finder(), path, uint8_input=True)
    frame, truth = squares(0)
    with Detector(path) as detector:
        found = detector(frame[..., ::-1])
    assert detector.class_names == ("red", "blue")
    assert sorted(zip(found.classes.tolist(), found.boxes.tolist(), strict=True)) == [
        (label, [left, top, left + 16, top + 16]) for label, left, top in sorted(truth)
    ]


@pytest.mark.parametrize("labels", [None, "yolo", "coco"])
def test_a_detector_is_judged_by_map(path, tmp_path, labels):
    images, notes = tmp_path / "images" / "val", []
    for folder in (images, tmp_path / "labels" / "val"):
        folder.mkdir(parents=True)
    for seed in range(32):
        frame, truth = squares(seed)
        Image.fromarray(frame).save(images / f"{seed}.png")
        truth = [(label, left, top) if label else (0, left + 1, top) for label, left, top in truth]
        notes += [{"image_id": seed, "category_id": 7 - c, "bbox": [x, y, 16, 16]} for c, x, y in truth]
        if labels == "yolo":
            lines = [f"{c} {(x + 8) / 64} {(y + 8) / 32} 0.25 0.5\n" for c, x, y in truth]
            (tmp_path / "labels" / "val" / f"{seed}.txt").write_text("".join(lines))
    if labels == "coco":
        listed = [{"id": seed, "file_name": f"{seed}.png", "width": 64, "height": 32} for seed in range(32)]
        categories = [{"id": 6, "name": "blue"}, {"id": 7, "name": "red"}]
        coco = {"images": listed, "annotations": notes, "categories": categories}
        (images / "_annotations.coco.json").write_text(json.dumps(coco))
    accuracy = edgekit.export_model(square_finder(), path, calib=images).accuracy
    assert (accuracy.metric, accuracy.labelled) == (("mAP50-95", True) if labels else ("mAP50", False))
    # Red labels are a pixel off, an overlap of 15/17, which passes 8 of the 10 thresholds.
    assert accuracy.source_score == (pytest.approx(90) if labels else None)
    assert accuracy.drop.value == pytest.approx(0)


def test_a_wrong_or_missing_box_format_is_named(path):
    with pytest.raises(ModelError, match="choose another --detector"):
        edgekit.export_model(square_finder(), path, detector="ssd")
    edgekit.export_model(networks.resnet(), path)
    with pytest.raises(ModelError, match="--detector"):
        Detector(path)


def memory(keep=0.5, output="h_out"):
    net = networks.Net()
    kept = net.node("Gemm", "h_in", np.eye(16, dtype=np.float32) * np.float32(keep), name="keep")
    state = net.node("Add", net.gemm("x", "take", 16, 16), kept, name=output)
    y = net.node("Mul", state, state, name="y")
    return net.model({"x": [1, 16], "h_in": [1, 16]}, {y: [1, 16], state: [1, 16]})


def test_the_runtime_carries_the_state_and_survives_a_bad_value(path):
    model, steps = memory(), networks.correlated(4, 1, 16)
    assert edgekit.export_model(model, path).manifest.state == {"h_in": "h_out"}
    state = np.zeros((1, 16), np.float32)
    with Recurrent(path) as policy:
        first = policy(steps[0])
        policy.reset()
        for x in steps:
            expected, state = run_unoptimised(model, {"x": x, "h_in": state}).values()
            np.testing.assert_allclose(policy(x), expected, rtol=1e-4, atol=1e-5)
            for bad in (np.nan, 1e30):
                with pytest.raises(InputError, match="state was left"):
                    policy(np.full_like(x, bad))
        policy.reset()
        np.testing.assert_array_equal(policy(steps[0]), first)


def test_state_with_other_names_is_given(path):
    model = memory(output="later")
    assert edgekit.export_model(model, path).manifest.state == {}
    assert edgekit.export_model(model, path, state={"h_in": "later"}).manifest.state == {"h_in": "later"}
    with pytest.raises(ModelError, match="--state h_in=absent"):
        edgekit.export_model(model, path, state={"h_in": "absent"})


def test_the_gate_sees_errors_build_up_over_a_sequence(path):
    model, recording = memory(keep=0.98), networks.correlated(400, 16)
    options = {"precision": "int8", "max_error": 9}
    rolled = edgekit.export_model(model, path, calib={"x": recording}, **options).accuracy
    _, weight, bias = map(numpy_helper.to_array, model.graph.initializer)
    states = [np.zeros((1, 16), np.float32)]
    for x in recording[:-1]:
        states.append(0.98 * states[-1] + x @ weight.T + bias)
    stepwise = edgekit.export_model(model, path, calib={"x": recording, "h_in": np.stack(states)}, **options)
    assert rolled.output_errors["h_out"] > 3 * stepwise.accuracy.output_errors["h_out"]

import json

import numpy as np
import pytest
import torch
from torchvision import ops

from edgekit import DataError
from edgekit.bundle import Preprocessing
from edgekit.tasks import Detections
from edgekit.tasks.average_precision import match, mean_average_precision
from edgekit.tasks.box_formats import check_outputs, decode
from edgekit.tasks.box_labels import read_box_labels
from edgekit.tasks.boxes import corners, suppress
from edgekit.tasks.detection import in_frame

STEPS = Preprocessing(height=100, width=200, fit="stretch", color="rgb", scale=1)


def test_suppression_agrees_with_torchvision():
    random = np.random.default_rng(0)
    found = Detections(
        corners(random.uniform(10, 40, (300, 4))), random.random(300), random.integers(3, size=300)
    )
    kept = ops.batched_nms(*map(torch.tensor, (found.boxes, found.scores, found.classes)), 0.4).numpy()
    np.testing.assert_array_equal(suppress(found, 0.4, 300).boxes, found.boxes[kept])


def padded(row, filler=0):
    rows = np.full((1, 20, len(row)), filler, np.float32)
    rows[0, 3] = row
    return rows


@pytest.mark.parametrize(
    ("box_format", "outputs"),
    [
        ("yolo", [padded([60, 30, 80, 20, 0.1, 0.8]).swapaxes(1, 2)]),
        ("yolov5", [padded([60, 30, 80, 20, 0.8, 0.1, 1])]),
        ("end2end", [padded([20, 20, 100, 40, 0.8, 1])]),
        ("ssd", [padded([0.1, 0.2, 0.5, 0.4]), padded([0.2, 0.8])]),
        ("detr", [padded(np.log([0.1, 0.8, 0.1]), [-9, -9, 0]), padded([0.3, 0.3, 0.4, 0.2])]),
        ("rtdetr", [padded([-1, np.log(4)], -9), padded([0.3, 0.3, 0.4, 0.2])]),
    ],
)
def test_each_format_gives_the_same_box(box_format, outputs):
    check_outputs(box_format, [output.shape for output in outputs])
    found = decode(box_format, outputs, STEPS, min_score=0.25)
    np.testing.assert_allclose(found.boxes, [[20, 20, 100, 40]], rtol=1e-5)
    assert (found.scores.tolist(), found.classes.tolist()) == ([pytest.approx(0.8)], [1])


@pytest.mark.parametrize(
    ("fit", "expected"),
    [("stretch", [200, 200, 300, 400]), ("letterbox", [200, 200, 400, 400]), ("crop", [200, 200, 300, 300])],
)
def test_boxes_return_to_the_frame(fit, expected):
    boxes = in_frame(np.float32([[100, 50, 150, 100]]), (400, 400), STEPS.model_copy(update={"fit": fit}))
    assert boxes.tolist() == [expected]


def test_average_precision_by_hand():
    def at(*lefts):
        boxes = np.array([[left, 0, left + 1, 1] for left in lefts], float)
        return Detections(boxes, np.linspace(1, 0.5, len(lefts)), np.zeros(len(lefts), int))

    # A hit, its duplicate, an optional box, a hit: precision 1 up to a recall of 1/3, then 2/3 up to 2/3.
    matches = match(at(0, 0, 6, 2), at(0, 2, 4, 6), np.array([False, False, False, True]), [0.5])
    assert mean_average_precision([matches]) == pytest.approx(100 * (34 + 33 * 2 / 3) / 101)


@pytest.mark.parametrize(
    ("name", "text"), [("a.txt", "0 0.5 0.5"), ("a.txt", "0 50 50 20 20"), ("annotations.json", "{}")]
)
def test_damaged_labels_are_named(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(DataError, match=name):
        read_box_labels(tmp_path, [tmp_path / "a.png"], ())


def test_a_yolo_file_may_start_with_a_byte_order_mark(tmp_path):
    (tmp_path / "a.txt").write_text("1 0.5 0.5 0.5 1", "utf-8-sig")
    (truth,) = read_box_labels(tmp_path, [tmp_path / "a.png"], ())
    assert (truth.classes.tolist(), truth.shares.tolist()) == ([1], [[0.25, 0, 0.75, 1]])


def test_coco_pictures_of_one_name_keep_their_own_boxes(tmp_path):
    files = ["day/0.png", "night/0.png", "0.png", "elsewhere/1.png"]
    coco = {
        "categories": [{"id": 7, "name": "cone"}],
        "images": [{"id": at, "file_name": file, "width": 8, "height": 8} for at, file in enumerate(files)],
        "annotations": [{"image_id": at, "category_id": 7, "bbox": [at, 0, 4, 4]} for at in range(4)],
    }
    (tmp_path / "annotations.json").write_text(json.dumps(coco))
    found = read_box_labels(tmp_path, [tmp_path / file for file in [*files[:3], "1.png"]], ())
    assert [(8 * truth.shares[:, 0]).tolist() for truth in found] == [[0], [1], [2], [3]]
    with pytest.raises(DataError, match=r"does not list .*2\.png"):
        read_box_labels(tmp_path, [tmp_path / "2.png"], ())

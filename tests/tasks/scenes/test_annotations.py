import numpy as np
import pytest

from edgekit.bundle import Preprocessing
from edgekit.errors import DataError
from edgekit.tasks.scenes.annotations import read_annotations
from edgekit.tasks.scenes.framing import Framing
from edgekit.tasks.scenes.splits import hold_out
from tests.support.scene_graphs import save_scenes, save_squares, squares

ENTRY = squares(0)[1]


def test_repeats_and_loops_are_dropped(tmp_path):
    path = save_scenes(tmp_path, [ENTRY | {"relations": [[1, 0, 2], [0, 1, 0], [1, 0, 2], [1, 2, 2]]}])
    annotations = read_annotations(path)
    assert annotations.scenes[0].relations.tolist() == [[1, 0, 2], [1, 2, 2]]
    assert not annotations.has_pictures


def test_a_file_may_start_with_a_byte_order_mark(tmp_path):
    path = save_scenes(tmp_path, [ENTRY])
    path.write_text(path.read_text(), "utf-8-sig")
    assert read_annotations(path).scenes[0].labels.tolist() == ENTRY["labels"]


def test_a_folder_gives_the_split_that_is_asked_for(tmp_path):
    save_squares(tmp_path, [1, 2], "annotations_train.json")
    with pytest.raises(DataError, match=r"annotations_test\.json"):
        read_annotations(tmp_path, "test")
    save_squares(tmp_path, [3], "annotations_test.json")
    assert [scene.picture.name for scene in read_annotations(tmp_path, "test").scenes] == ["3.png"]
    assert len(read_annotations(tmp_path).scenes) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": [0]}, "3 boxes and 1 labels"),
        ({"labels": [0, 1, 2]}, "past the 2 objects"),
        ({"labels": [0, 1, -1]}, "not in the scene graph format.*labels"),
        ({"boxes": [[5, 5, 2, 9]] * 3}, "a box is empty"),
        ({"boxes": [[0, 0, 2, float("nan")]] * 3}, "finite"),
        ({"relations": [[0, 3, 1]]}, "does not exist"),
        ({"relations": [[0, 0, 3]]}, "does not exist"),
        ({"relations": []}, "has no relations"),
        ({"file": "lost.jpg", "width": 64}, r"lost\.jpg.*its picture"),
    ],
)
def test_a_wrong_entry_is_named(tmp_path, change, message):
    with pytest.raises(DataError, match=message):
        read_annotations(save_scenes(tmp_path, [ENTRY | change]))


def test_runs_of_neighbours_are_held_out():
    rest, held = hold_out(range(60))
    assert held == [6, 7, 18, 19, 30, 31, 42, 43, 54, 55]
    assert sorted(rest + held) == list(range(60))


def test_framing_follows_the_letterbox():
    steps = Preprocessing(height=100, width=100, fit="letterbox", color="rgb", scale=1)
    framing, box = Framing.of_picture((400, 200), steps), np.array([[0, 0, 200, 200]])
    assert framing.shares(box).tolist() == [[0, 0.25, 0.5, 0.75]]
    np.testing.assert_allclose(framing.pixels(framing.shares(box)), box)
    assert Framing.of_boxes(np.array([[10, 0, 20, 40]])).shares(np.array([10, 0, 20, 40])).tolist() == [
        0.25,
        0,
        0.5,
        1,
    ]

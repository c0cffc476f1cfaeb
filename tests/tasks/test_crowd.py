import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgekit import load
from edgekit.errors import DataError, InputError, ModelError
from edgekit.tasks.crowd import CrowdCounter
from edgekit.tasks.crowd.labels import find_scenes, labelled_scenes
from edgekit.tasks.crowd.scores import Counts
from edgekit.tasks.crowd.tiling import ALIGNMENT, tiles
from edgekit.tasks.registry import task_of
from tests.support.bundles import STEPS, save_bundle
from tests.support.crowds import crowd, red_counter, save_crowds
from tests.support.graphs import channel_means


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with load(red_counter(tmp_path_factory.mktemp("crowd") / "red.edgekit"), "onnxruntime", 1) as engine:
        yield engine


@pytest.mark.parametrize("size", [(64, 96), (40, 96), (64, 26), (64, 320), (224, 96), (288, 416), (288, 100)])
def test_every_head_is_counted_once_and_where_it_is(engine, size):
    frame, heads = crowd(*size, 15)
    found = CrowdCounter(engine, least_scale=1)(frame)
    pixels = found.per_pixel()
    assert pixels.shape == size
    assert (found.count, pixels.sum()) == pytest.approx((15, 15), rel=1e-4)
    centre = [np.average(np.arange(size[axis]) + 0.5, weights=pixels.sum(1 - axis)) for axis in (1, 0)]
    assert centre == pytest.approx(heads.mean(0), abs=4)


def test_a_large_frame_is_shrunk_unless_asked(engine):
    frame, _ = crowd(64, 96, 9)
    doubled = frame.repeat(2, 0).repeat(2, 1)
    assert CrowdCounter(engine)(doubled).count == pytest.approx(9, rel=0.02)
    assert CrowdCounter(engine, least_scale=1)(doubled).count == pytest.approx(4 * 9)


@pytest.mark.parametrize("size", [(1, 1), (1, 5000), (5000, 1), (37, 53)])
def test_an_empty_frame_of_any_size_stays_cold(engine, size):
    frame = np.full((*size, 3), 90, np.uint8)
    found = CrowdCounter(engine)(frame)
    assert found.count == pytest.approx(0, abs=1e-4)
    assert np.isfinite(found.per_pixel()).all()
    np.testing.assert_array_equal(found.heat_map(frame), frame)


@pytest.mark.parametrize("side", [64, 96, 480, 640])
def test_tiles_cover_each_pixel_once_and_from_inside(side):
    for length in range(side, 5 * side, ALIGNMENT):
        found = tiles(length, side)
        kept = np.concatenate([np.arange(start + low, start + high) for start, (low, high) in found])
        assert kept.tolist() == list(range(length))
        assert found[-1][0] == length - side
        assert all(low >= min(64, side // 4) and low % 16 == 0 for _, (low, _) in found[1:])


def test_the_heat_map_marks_the_head_in_the_frames_colour_order(engine):
    frame, ((x, y),) = crowd(64, 96, 1)
    found, grey = CrowdCounter(engine)(frame), np.full_like(frame, 40)
    drawn = found.heat_map(grey)
    blue, _, red = drawn[int(y) + 2, int(x) + 2]
    assert red > 150 > blue
    assert (drawn != grey).any(2).sum() <= 16 * 16
    np.testing.assert_array_equal(found.heat_map(grey, order="rgb"), drawn[..., ::-1])
    with pytest.raises(DataError, match="give that frame"):
        found.heat_map(grey[:30])


def test_mistakes_are_named(engine, tmp_path):
    with pytest.raises(ModelError, match="not a crowd model"):
        CrowdCounter(save_bundle(tmp_path / "other.edgekit", channel_means(), preprocessing=STEPS))
    with pytest.raises(ModelError, match="leave people out"):
        CrowdCounter(red_counter(tmp_path / "cropping.edgekit", fit="crop"))
    with pytest.raises(InputError, match="least_scale is nan"):
        CrowdCounter(engine, least_scale=float("nan"))
    with pytest.raises(DataError, match="lower least_scale"):
        CrowdCounter(engine, least_scale=1e4)(crowd(64, 96, 1)[0])


def test_domains_and_splits_come_from_the_folders(tmp_path):
    for folder, counts in {"hall/train": [1, 2], "hall/test": [3], "yard/train_data": [0]}.items():
        save_crowds(tmp_path / folder, counts)

    def found(folder, split):
        return [(scene.domain, len(scene.heads)) for scene in find_scenes(tmp_path / folder, split)]

    assert found("", "train") == [("hall", 1), ("hall", 2), ("yard", 0)]
    assert found("", "test") == found("hall", "test") == found("hall/test/images", "train") == [("hall", 3)]
    with pytest.raises(DataError, match="no pictures to test on"):
        found("yard", "test")


@pytest.mark.parametrize("name", ["ground-truth/GT_0.mat", "images/0_ann.mat", "mats/0.mat"])
def test_the_public_sets_mat_files_are_read(tmp_path, name):
    savemat = pytest.importorskip("scipy.io").savemat
    (save_crowds(tmp_path, [1]) / "points.json").unlink()
    with pytest.raises(DataError, match="has no labels"):
        labelled_scenes(tmp_path, "train")
    points, cell = np.array([[1.5, 2], [3, 4]]), np.empty((1, 1), object)
    cell[0, 0] = {"location": points, "number": 2}
    (tmp_path / name).parent.mkdir(exist_ok=True)
    savemat(tmp_path / name, {"image_info": cell} if "GT" in name else {"annPoints": points})
    np.testing.assert_array_equal(labelled_scenes(tmp_path, "train")[0].heads, points)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[1", "cannot read"),
        ("[]", "cannot read"),
        ("{}", "does not list 0.png"),
        *((json.dumps({"0.png": bad}), "not a list of") for bad in (3, [[1, 2, 3]], {}, [[1, None]], "a")),
    ],
)
def test_wrong_labels_are_refused(tmp_path, text, message):
    (save_crowds(tmp_path, [1]) / "points.json").write_text(text)
    with pytest.raises(DataError, match=message):
        find_scenes(tmp_path, "train")


def test_errors_by_hand():
    counts = Counts(np.array(["a", "a", "b"]), np.array([10, 30, 1000]), np.array([13, 26, 900]))
    first = counts.by_domain()["a"]
    assert (first.mae(), first.rmse(), first.bias()) == pytest.approx((3.5, 12.5**0.5, -0.5))
    assert counts.relative_error() == pytest.approx((17.5 + 10) / 2)
    assert counts.unbiasing_gain() == pytest.approx(2 / (39 / 40 + 0.9))
    assert Counts(counts.domains, counts.truth, np.zeros(3)).unbiasing_gain() == 1


def test_the_gates_points_with_labels_and_without(engine, tmp_path):
    def drop():
        task = task_of(engine.manifest)
        exam = task.exam(task.samples(tmp_path, engine.run))
        source = [exam.attempt(engine.run, case) for case in range(len(exam))]
        return 100 - exam.scorer(source, [count - 1 for count in source])(range(len(exam)))

    save_crowds(tmp_path, [10, 30], missed=4)
    assert drop() == pytest.approx(100 * 1 / 4, rel=1e-4)
    (tmp_path / "points.json").unlink()
    assert drop() == pytest.approx(100 * 1 / 20, rel=1e-4)


def test_export_takes_few_pictures_and_leaves_no_domain_out(engine, tmp_path, monkeypatch):
    monkeypatch.setattr("edgekit.tasks.crowd.task._MOST_SCENES", 5)
    save_crowds(tmp_path / "large", [1] * 20)
    save_crowds(tmp_path / "small", [1] * 2)
    sources = task_of(engine.manifest).samples(tmp_path, engine.run).sources
    assert sorted(Path(source).parts[-3] for source in sources) == ["large"] * 3 + ["small"] * 2


def test_the_manuals_examples_run_without_torch(tmp_path):
    pytest.importorskip("av")
    red_counter(tmp_path / "crowd.edgekit")
    for name in ("square.jpg", "rgb/0.png", "nir/0.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(crowd(64, 96, 5)[0][..., ::-1]).save(tmp_path / name)
    page = (Path(__file__).parents[2] / "docs/crowd-counting.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    code = "import sys; sys.modules.update(dict.fromkeys(['torch', 'scipy']))\n" + "\n".join(examples)
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "heat.jpg").exists()

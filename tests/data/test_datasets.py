import numpy as np
import pytest
from PIL import Image

from edgekit import DataError
from edgekit.bundle import Axis, TensorSpec
from edgekit.data import open_dataset, open_inputs, save_arrays
from tests.support.bundles import STEPS
from tests.support.pictures import noise, save_plain

IMAGE = [TensorSpec(name="image", dtype="float32", shape=STEPS.shape)]
ROWS = np.arange(12, dtype=np.float32).reshape(3, 4)


def spec(name="x", shape=(1, 4), dtype="float32"):
    return TensorSpec(name=name, dtype=dtype, shape=shape)


def image_folder(root, *names, class_names=()):
    for name in names:
        save_plain(root / name)
    return open_dataset(root, IMAGE, STEPS, class_names)


def test_images_are_found_at_any_depth_in_order(tmp_path):
    (tmp_path / "notes.txt").write_text("not an image")
    (tmp_path / "loop").symlink_to(tmp_path)
    data = image_folder(tmp_path, "b.PNG", "a/deep/c.jpg", ".hidden.png", ".git/d.png")
    assert data.sources == [str(tmp_path / "a/deep/c.jpg"), str(tmp_path / "b.PNG")]
    np.testing.assert_allclose(data[1].inputs["image"][0, :, 0, 0] * 255, [250, 10, 10], rtol=1e-6)


def test_a_numbered_folder_is_that_class_even_when_others_are_absent(tmp_path):
    assert image_folder(tmp_path, "0003/a.png", "10/a.png").labels(11).tolist() == [3, 10]


def test_named_folders_go_by_the_models_names_or_else_by_order(tmp_path):
    names = "cat/a.png", "dog/a.png"
    assert image_folder(tmp_path, *names, class_names=("dog", "ant", "cat")).labels(3).tolist() == [2, 0]
    assert image_folder(tmp_path, *names).labels(2).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["cat/a.png", "dog/a.png"], "2 named class folders and the model has 5"),
        (["0/a.png", "b.png"], "has no labels"),
        (["5/a.png"], "label 5, but the model's classes are 0 to 4"),
    ],
)
def test_labels_that_cannot_be_trusted_are_refused(tmp_path, names, message):
    with pytest.raises(DataError, match=message):
        image_folder(tmp_path, *names).labels(5)


def test_a_damaged_image_is_named(tmp_path):
    data = image_folder(tmp_path, "a.png")
    (tmp_path / "a.png").write_bytes((tmp_path / "a.png").read_bytes()[:60])
    with pytest.raises(DataError, match=r"cannot read the image .*a\.png"):
        data[0]


def test_unusable_paths_are_named(tmp_path):
    (tmp_path / "a.txt").touch()
    (tmp_path / "empty.npy").touch()
    (tmp_path / "empty.npz").touch()
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    problems = {"": "holds no images", "absent": "does not exist", "a.txt": "is not a folder of images"}
    problems |= dict.fromkeys(["empty.npy", "empty.npz", "pickled.npy"], "save plain numeric arrays")
    for name, message in problems.items():
        with pytest.raises(DataError, match=message):
            open_dataset(tmp_path / name, IMAGE, STEPS)


def test_pictures_need_stated_preprocessing(tmp_path):
    with pytest.raises(DataError, match="does not say how to preprocess"):
        open_dataset(save_plain(tmp_path / "a.png"), IMAGE)


def test_no_file_is_on_both_sides_of_a_split(tmp_path):
    data = image_folder(tmp_path, *(f"{number}.png" for number in range(6))).with_crops(30)
    rest, held = data.split(2)
    assert (len(rest), len(held), len(set(held.sources))) == (20, 10, 2)
    assert not set(rest.sources) & set(held.sources)


def test_crops_differ_from_one_another_and_repeat(tmp_path):
    Image.fromarray(noise(40, 50)).save(tmp_path / "a.png")
    data = open_dataset(tmp_path, IMAGE, STEPS).with_crops(4)
    first, again = ([sample.inputs["image"].tobytes() for sample in data] for _ in range(2))
    assert first == again
    assert len(set(first)) == 4


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_gives_samples_and_labels(tmp_path, save):
    save(tmp_path / "a.npz", anything=ROWS.astype(np.float64), labels=[2, 0, 1])
    data = open_dataset(tmp_path / "a.npz", [spec()])
    assert [(sample.inputs["x"].tolist(), sample.label) for sample in data] == [
        ([row], label) for row, label in zip(ROWS.tolist(), [2, 0, 1], strict=True)
    ]
    assert data[0].inputs["x"].dtype == np.float32


@pytest.mark.parametrize(
    ("shape", "data", "expected", "copies"),
    [
        ((Axis(), 4), ROWS, ROWS[1:2], 1),
        ((1, 4), ROWS[:, None], ROWS[1:2], 1),
        ((2, 4), ROWS, ROWS[[1, 1]], 2),
        ((2, 2), ROWS.reshape(3, 2, 2), ROWS[1].reshape(2, 2), 1),
        ((4,), ROWS, ROWS[1], 1),
        ((), ROWS[:, 0], ROWS[1, 0], 1),
    ],
)
def test_a_sample_takes_the_shape_of_a_call(shape, data, expected, copies):
    sample = open_dataset(data, [spec(shape=shape)])[1]
    np.testing.assert_array_equal(sample.inputs["x"], expected, strict=True)
    assert sample.copies == copies


@pytest.mark.parametrize(
    ("data", "inputs", "message"),
    [
        (ROWS[:0], [spec()], "holds no samples"),
        (ROWS.T, [spec()], r"shape \[4, 3\] and the model takes 'x' float32 \[1, 4\]"),
        (ROWS.astype(np.uint8), [spec()], "is uint8"),
        (ROWS * np.nan, [spec()], "NaN"),
        (ROWS.astype(np.int64) + 300, [spec(dtype="uint8")], "beyond uint8"),
        ({"x": ROWS}, [spec(), spec("state")], "named after each input"),
        ({"x": ROWS, "state": ROWS[:2]}, [spec(), spec("state")], "as many samples"),
        ([[1.0], [1.0, 2.0]], [spec()], "not an array"),
    ],
)
def test_wrong_arrays_are_named(data, inputs, message):
    with pytest.raises(DataError, match=message):
        list(open_dataset(data, inputs))


def test_arrays_that_fit_the_inputs_are_one_call(tmp_path):
    inputs = [spec(), spec("state", (3, Axis())), spec("rate", (), "int64")]
    arrays = {"x": ROWS[:1], "state": ROWS, "rate": np.array(16_000)}
    np.savez(tmp_path / "call.npz", **arrays)
    for name, array in arrays.items():
        np.save(tmp_path / f"{name}.npy", array)
    for paths in ([tmp_path / "call.npz"], [tmp_path / f"{name}.npy" for name in arrays]):
        ((sample,),) = open_inputs(paths, inputs, None)
        for name, array in arrays.items():
            np.testing.assert_array_equal(sample.inputs[name], array, strict=True)


def test_a_saved_picture_is_one_sample_and_not_one_for_each_row(tmp_path):
    np.save(tmp_path / "a.npy", np.full((40, 60, 3), (255, 0, 0), np.uint8))
    ((sample,),) = open_inputs([tmp_path / "a.npy"], IMAGE, STEPS)
    np.testing.assert_allclose(sample.inputs["image"].mean(axis=(0, 2, 3)), [1, 0, 0])


def test_saved_arrays_may_have_any_name(tmp_path):
    names = ["file", "allow_pickle", "head/scores:0"]
    save_arrays(tmp_path / "out.npz", dict.fromkeys(names, ROWS))
    with np.load(tmp_path / "out.npz") as saved:
        assert list(saved) == names
        np.testing.assert_array_equal(saved["head/scores:0"], ROWS)

"""Bundles, models and data that are damaged or hostile. Damage bit by bit is in tests/bundle."""

import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import edgekit
from edgekit import BackendError, BundleError, DataError, EdgekitError, ModelError
from edgekit.bundle import TensorSpec, archive, open_bundle
from edgekit.data import open_dataset, synthetic_inputs
from tests.support.bundles import STEPS, change_members, save_bundle
from tests.support.graphs import SIDE, GraphBuilder, accumulator

ROWS = [TensorSpec(name="x", dtype="float32", shape=(1, 4))]


def convolution(shape=(1, 3, SIDE, SIDE), first_weight=0.5, bias=0.0):
    graph = GraphBuilder()
    weights = graph.normal(16, 3, 1, 1)
    weights[0, 0] = first_weight
    value = graph.node("Conv", graph.input("x", shape), weights, np.full(16, bias, np.float32), name="stem")
    return graph.model({value: [shape[0], 16, *shape[2:]]})


def saved(model, path):
    Path(path).write_bytes(model.SerializeToString())
    return path


def test_a_zip_bomb_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    path = save_bundle(tmp_path / "net.edgekit", accumulator())
    change_members(path, {"model.onnx": bytes(archive.ALWAYS_UNPACKED_BYTES + 1)})
    monkeypatch.delattr(zipfile.ZipFile, "open")
    with pytest.raises(BundleError, match="unpacks to 64 MiB, over 32 times its size"):
        edgekit.load(path)


def test_a_model_of_zeros_is_not_taken_for_a_bomb(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "ALWAYS_UNPACKED_BYTES", 1000)
    graph = GraphBuilder()
    model = graph.model(
        {graph.node("MatMul", graph.input("x", [1, 4]), np.zeros((4, 10**5), "f")): [1, 10**5]}
    )
    assert (
        open_bundle(save_bundle(tmp_path / "net.edgekit", model)).model_bytes() == model.SerializeToString()
    )


def test_a_bundle_that_could_not_be_read_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_CHECK_BYTES", 100)
    with pytest.raises(BundleError, match="smaller shapes"):
        save_bundle(tmp_path / "net.edgekit", accumulator())
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["pipe.edgekit", "pipe.onnx"])
def test_a_pipe_is_neither_waited_on_nor_replaced(tmp_path, name):
    os.mkfifo(path := tmp_path / name)
    with pytest.raises(BundleError, match="a device or a pipe"):
        edgekit.load(path)
    with pytest.raises(BundleError, match="a device or a pipe"):
        save_bundle(path, accumulator())
    assert path.is_fifo()


@pytest.mark.parametrize("location", ["../secret", "{secret}", "link", "folder/secret", "absent", "short"])
def test_external_weights_must_be_whole_and_in_the_models_folder(tmp_path, location):
    model, home, secret = convolution(), tmp_path / "model", tmp_path / "secret"
    weights = model.graph.initializer[0]
    secret.write_bytes(weights.raw_data)
    home.mkdir()
    (home / "link").symlink_to(secret)
    (home / "folder").symlink_to(tmp_path)
    (home / "short").write_bytes(weights.raw_data[:8])
    onnx.external_data_helper.set_external_data(weights, location.format(secret=secret))
    weights.ClearField("raw_data")
    path = saved(model, home / "net.onnx")
    with pytest.raises(ModelError):
        edgekit.load(path)
    with pytest.raises(ModelError):
        edgekit.export_model(path, tmp_path / "net.edgekit")
    with pytest.raises(ModelError, match="from other files"):
        edgekit.export_model(model, tmp_path / "net.edgekit")


def test_external_weights_beside_the_model_are_read(tmp_path):
    onnx.save(convolution(), tmp_path / "net.onnx", save_as_external_data=True, size_threshold=0)
    edgekit.export_model(tmp_path / "net.onnx", tmp_path / "net.edgekit")
    with edgekit.load(tmp_path / "net.onnx") as plain, edgekit.load(tmp_path / "net.edgekit") as exported:
        feed = synthetic_inputs(plain.inputs)
        np.testing.assert_array_equal(plain(*feed.values()), exported(*feed.values()))


@pytest.mark.parametrize("shape", [(1, 3, 10**6, 10**6), (2**62, 3, 2**62, 1), (1, 3, *[1] * 40)])
def test_an_absurd_input_is_refused(tmp_path, shape):
    path = saved(convolution(shape), tmp_path / "net.onnx")
    with pytest.raises(ModelError, match="has over 32 axes or"):
        edgekit.load(path)
    with pytest.raises(ModelError, match="has over 32 axes or"):
        edgekit.export_model(path, tmp_path / "net.edgekit")


@pytest.mark.parametrize("backend", ["auto", "onnxruntime"])
def test_an_absurd_inner_tensor_is_refused(tmp_path, backend):
    graph = GraphBuilder()
    value = graph.node("Conv", graph.input("x", [1, 3, 8, 8]), graph.normal(16, 3, 1, 1))
    value = graph.node("Resize", value, "", np.float32([1, 1, 2**21, 2**21]))
    path = saved(graph.model({graph.node("GlobalAveragePool", value): [1, 16, 1, 1]}), tmp_path / "net.onnx")
    with pytest.raises(BackendError), edgekit.load(path, backend) as engine:
        engine(np.zeros((1, 3, 8, 8), np.float32))
    with pytest.raises(EdgekitError):
        edgekit.export_model(path, tmp_path / "net.edgekit")


@pytest.mark.parametrize("options", [{}, {"precision": "fp16"}, {"precision": "int8", "sparse24": True}])
@pytest.mark.parametrize("fault", [{"first_weight": np.nan}, {"first_weight": np.inf}, {"bias": np.nan}])
def test_export_names_a_layer_with_nan_weights(tmp_path, fault, options):
    calib = np.ones((8, 3, SIDE, SIDE), np.float32)
    with pytest.raises(ModelError, match="layer 'stem' has NaN or infinite weights"):
        edgekit.export_model(convolution(**fault), tmp_path / "net.edgekit", calib=calib, **options)


@pytest.mark.parametrize("backend", ["auto", "onnxruntime"])
def test_nan_in_a_float_model_goes_only_where_arithmetic_takes_it(tmp_path, backend):
    x = np.ones((1, 3, SIDE, SIDE), np.float32)
    x[0, 1, 2, 3] = np.nan
    expected = np.zeros((1, 16, SIDE, SIDE), bool)
    expected[0, 0] = expected[0, :, 2, 3] = True
    with edgekit.load(saved(convolution(first_weight=np.nan), tmp_path / "net.onnx"), backend) as engine:
        np.testing.assert_array_equal(np.isnan(engine(x)), expected)
        assert np.isfinite(engine(np.ones_like(x))[0, 1:]).all(), "it stayed in the engine"


@pytest.mark.parametrize("role", ["calib", "val"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_export_names_a_nan_sample(tmp_path, role, value):
    data = {name: GraphBuilder(len(name)).normal(8, 3, SIDE, SIDE) for name in ("calib", "val")}
    data[role][5, 1, 2, 3] = value
    with pytest.raises(DataError, match=r"the data\[5\] holds values that are NaN"):
        edgekit.export_model(convolution(), tmp_path / "net.edgekit", precision="int8", **data)


@pytest.mark.parametrize("role", ["calib", "val"])
def test_export_names_an_empty_folder(tmp_path, role):
    (tmp_path / "photos/cats").mkdir(parents=True)
    with pytest.raises(DataError, match="photos holds no images"):
        edgekit.export_model(
            convolution(), tmp_path / "net.edgekit", preprocessing=STEPS, **{role: tmp_path / "photos"}
        )


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
def test_a_damaged_array_file_is_read_or_named(tmp_path, suffix):
    path, random = tmp_path / f"rows{suffix}", np.random.default_rng(0)
    (np.save if suffix == ".npy" else np.savez_compressed)(path, np.ones((3, 4), np.float32))
    contents, refusals = path.read_bytes(), 0
    for position in range(len(contents)):
        for damaged in (bytearray(contents), bytearray(contents[: position + 1])):
            damaged[position] ^= 1 << random.integers(8)
            path.write_bytes(damaged)
            try:
                list(open_dataset(path, ROWS))
            except DataError:
                refusals += 1
    assert refusals > len(contents)


def test_an_npz_that_would_fill_the_disk_is_not_unpacked(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "rows.npz", np.zeros((2**17, 4), np.float32))
    usage = shutil.disk_usage(tmp_path)._replace(free=2**20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(DataError, match=r"unpacks to 2 MiB.*TMPDIR"):
        open_dataset(tmp_path / "rows.npz", ROWS)

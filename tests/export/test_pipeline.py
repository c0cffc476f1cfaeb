import numpy as np
import onnx
import pytest
from PIL import Image
from threadpoolctl import threadpool_info, threadpool_limits

import edgekit
from edgekit import BackendError, DataError, EdgekitError
from edgekit.bundle import open_bundle, write_bundle
from edgekit.data import open_dataset
from edgekit.export.equalise import equalise
from edgekit.export.samples import divide
from edgekit.export.sources import Request, load_source
from edgekit.graph.io import serialize
from tests.export import networks
from tests.support.graphs import run_unoptimised

STEPS = {"fit": "stretch", "color": "rgb", "scale": 1 / 255}


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    for number, picture in enumerate(networks.pictures(8)):
        pixels = (128 + 30 * picture.transpose(1, 2, 0)).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    return folder


def test_without_data_the_model_stays_as_it_is(tmp_path, path):
    model, x = networks.resnet(), networks.pictures(3)
    onnx.save(model, tmp_path / "net.onnx")
    report = edgekit.export_model(tmp_path / "net.onnx", path)
    assert {layer.precision for layer in report.layers} == {"fp32"}
    assert (report.manifest.source, report.accuracy) == ("net.onnx", None)
    with edgekit.load(path, backend="onnxruntime") as engine:
        np.testing.assert_allclose(engine(x), *run_unoptimised(model, {"x": x}).values(), atol=1e-4)


def test_without_data_sparse24_keeps_the_zeros_that_there_are(path):
    weight = networks.Net().weight(32, 16, fan_in=16) * np.tile([0, 1, 1, 0], 4).astype(np.float32)
    report = edgekit.export_model(networks.perceptron(weight), path, sparse24=True)
    assert [(layer.precision, layer.sparsity != "dense") for layer in report.layers] == [
        ("fp16", True),
        ("fp16", False),
    ]


@pytest.mark.parametrize("options", [{"sparse24": True}, {"precision": "int8"}])
def test_without_data_it_says_what_data_it_needs(path, options):
    with pytest.raises(DataError, match="give --calib"):
        edgekit.export_model(networks.resnet(), path, **options)


def test_a_small_policy_stays_fp32_unless_asked(path):
    report = edgekit.export_model(networks.perceptron(), path, calib=networks.correlated(20, 16))
    assert {layer.precision for layer in report.layers} == {"fp32"}


def test_preprocessing_is_stored_and_never_guessed(path, photos):
    with pytest.raises(DataError, match="preprocess"):
        edgekit.export_model(networks.resnet(), path, calib=photos)
    edgekit.export_model(networks.resnet(), path, calib=photos, preprocessing=STEPS)
    assert open_bundle(path).manifest.preprocessing.shape == (1, 3, 16, 16)


def test_files_are_split_before_they_are_cropped(photos):
    source = load_source(Request(networks.resnet(), preprocessing=STEPS))
    samples = divide(open_dataset(photos, source.inputs, source.preprocessing), None, macs=1000)
    assert min(len(samples.fitted), len(samples.held_out)) > 8
    assert not set(samples.fitted.sources) & set(samples.held_out.sources)


def test_the_same_inputs_give_the_same_file(tmp_path):
    paths = [tmp_path / "first.edgekit", tmp_path / "second.edgekit"]
    for path in paths:
        edgekit.export_model(
            networks.token_mixer(), path, calib=networks.correlated(32, 6, 16), sparse24=True
        )
    assert paths[0].read_bytes() == paths[1].read_bytes()


def test_grouped_convolutions_are_quantised_but_not_pruned(path):
    net = networks.Net()
    x = net.node("Relu", net.conv("x", "stem", 3, 8))
    x = net.node("HardSwish", net.conv(x, "depthwise", 8, 8, group=8))
    y = net.conv(net.conv(x, "grouped", 8, 16, group=2), "pointwise", 16, 8, size=1)
    model = net.model({"x": [1, 3, 16, 16]}, {y: [1, 8, 16, 16]})
    report = edgekit.export_model(model, path, calib=networks.pictures(32), sparse24=True, max_error=0.2)
    assert [layer.sparsity for layer in report.layers] == ["dense", "dense", "dense", "2:4"]
    assert {layer.precision for layer in report.layers} == {"int8"}


def test_equalising_evens_the_channels_and_keeps_the_outputs():
    net, x = networks.Net(), networks.pictures(16)
    gains = np.float32([100] + [1] * 7).reshape(8, 1, 1, 1)
    hidden = net.node("Relu", net.conv("x", "loud", 3, 8, gain=gains), name="hidden")
    y = net.conv(net.node("Add", net.conv(hidden, "inner", 8, 8, gain=0.001), hidden), "last", 8, 8, group=2)
    source = load_source(Request(net.model({"x": ["n", 3, 16, 16]}, {y: ["n", 8, 16, 16]})))
    results = []
    for model in (source.model, equalise(source.model, open_dataset(x, source.inputs))):
        proto = onnx.load_model_from_string(serialize(model))
        proto.graph.output.add(name=hidden)
        results.append(run_unoptimised(proto, {"x": x}))
    np.testing.assert_allclose(results[1][y], results[0][y], atol=1e-3)
    before, after = (result[hidden].max(axis=(0, 2, 3)) for result in results)
    assert after.max() == pytest.approx(before.max())
    assert np.median(after) > 3 * np.median(before)


@pytest.mark.parametrize("layer", ["stem", "a2", "shortcut", "head"])
def test_an_engine_with_a_zeroed_layer_fails_the_stored_checks(path, layer):
    report = edgekit.export_model(networks.resnet(), path, calib=networks.pictures(16))
    assert not any("check" in note and "weak" in note for note in report.notes)
    edgekit.load(path).close()
    bundle, model = open_bundle(path), networks.stored_graph(path)
    (node,) = (node for node in model.graph.node if node.name == layer)
    (restore,) = (other for other in model.graph.node if other.output[0] == node.input[1])
    (codes,) = (tensor for tensor in model.graph.initializer if tensor.name == restore.input[0])
    codes.raw_data = bytes(len(codes.raw_data))
    write_bundle(path, bundle.manifest, model.SerializeToString(), bundle.checks())
    with pytest.raises(BackendError, match="wrong results"):
        edgekit.load(path, backend="onnxruntime")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int4"}, "precision"),
        ({"target": "tpu"}, "target"),
        ({"max_drop": -1}, "--max-drop"),
        ({"max_error": float("nan")}, "--max-error"),
        ({"sparse24": True, "min_sparse": 70}, "share from 0 to 1"),
        ({"min_sparse": 0.5}, "add --sparse24"),
    ],
)
def test_wrong_options_are_named(path, options, message):
    with pytest.raises(EdgekitError, match=message):
        edgekit.export_model(networks.resnet(), path, **options)


@pytest.mark.parametrize(
    ("name", "message"), [("", "folder"), ("no/m.edgekit", "not exist"), ("m.onnx", "bundle")]
)
def test_a_wrong_output_path_is_refused_before_the_model_is_read(tmp_path, name, message):
    with pytest.raises(EdgekitError, match=message):
        edgekit.export_model("missing.onnx", tmp_path / name)


def test_a_model_that_gives_nan_is_named(path):
    weight = np.full((32, 16), 3e38, np.float32)
    with pytest.raises(DataError, match="NaN"):
        edgekit.export_model(
            networks.perceptron(weight), path, calib=networks.correlated(9, 16), sparse24=True
        )


def test_blas_gets_no_more_threads_than_the_user_left_it(path, monkeypatch):
    seen = set()

    def metric(outputs, samples):
        seen.update(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
        return 0

    monkeypatch.setattr("edgekit.export.pipeline.default_threads", lambda: 4)
    with threadpool_limits(1, "blas"):
        edgekit.export_model(networks.resnet(), path, calib=networks.pictures(8), metric=metric)
    assert seen == {1}

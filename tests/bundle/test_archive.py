import io
import json
import zipfile

import numpy as np
import onnx
import pytest

from edgekit import BundleError, ModelError
from edgekit.bundle import Axis, archive, open_bundle
from edgekit.bundle.plain import PREPROCESSING_KEY
from tests.support.bundles import STEPS, change_members, save_bundle
from tests.support.graphs import GraphBuilder, accumulator, channel_means


@pytest.fixture
def path(tmp_path):
    return save_bundle(tmp_path / "net.edgekit", accumulator())


def read_everything(path):
    bundle = open_bundle(path)
    checks = [
        {name: array.tolist() for name, array in (case.inputs | case.outputs).items()}
        for case in bundle.checks()
    ]
    return bundle.manifest, bundle.model_bytes(), checks


def change_manifest(path, **fields):
    with zipfile.ZipFile(path) as file:
        change_members(path, {"manifest.json": json.dumps(json.loads(file.read("manifest.json")) | fields)})


def test_standard_tools_read_a_bundle(path):
    with zipfile.ZipFile(path) as file:
        assert json.loads(file.read("manifest.json"))["format_version"] == 1
        assert onnx.load_from_string(file.read("model.onnx")) == accumulator()
    members = np.load(path)
    x, state, total = (members[f"checks/0/{name}"] for name in ("input_0", "input_1", "output_0"))
    np.testing.assert_array_equal(total, x + state)
    np.testing.assert_array_equal(open_bundle(path).checks()[0].outputs["total"], total)


def test_the_same_contents_give_the_same_bytes(path, tmp_path):
    assert save_bundle(tmp_path / "again.edgekit", accumulator()).read_bytes() == path.read_bytes()


def test_a_scalar_keeps_its_rank(tmp_path):
    graph = GraphBuilder()
    model = graph.model({graph.node("Neg", graph.input("rate", []), name="y"): []})
    case = open_bundle(save_bundle(tmp_path / "net.edgekit", model)).checks()[0]
    assert case.inputs["rate"].shape == case.outputs["y"].shape == ()


def test_a_bundle_cut_short_anywhere_is_refused(path):
    contents = path.read_bytes()
    for length in range(0, len(contents), 7):
        path.write_bytes(contents[:length])
        with pytest.raises(BundleError):
            read_everything(path)


def test_a_flipped_bit_is_refused_or_harmless(path):
    contents, expected = path.read_bytes(), read_everything(path)
    random, refusals = np.random.default_rng(0), 0
    for position in range(len(contents)):
        damaged = bytearray(contents)
        damaged[position] ^= 1 << random.integers(8)
        path.write_bytes(damaged)
        try:
            assert read_everything(path) == expected, f"byte {position}"
        except BundleError:
            refusals += 1
    assert refusals > len(contents) / 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"manifest.json": None}, "has no manifest.json"),
        ({"manifest.json": b"{"}, "not JSON"),
        ({"manifest.json": b"[" * 100_000}, "not JSON"),
        ({"manifest.json": b"[]"}, "no format version"),
        ({"manifest.json": b" " * (archive.MAX_MANIFEST_BYTES + 1)}, "limit of 16 MiB"),
        ({"model.onnx": None}, "model.onnx is missing"),
        ({"checks/1/input_0.npy": None}, "checks are missing"),
        ({"checks/0/input_0.npy": b"not an array"}, "input_0.npy is unreadable"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_named(path, changes, message):
    change_members(path, changes)
    with pytest.raises(BundleError, match=message):
        read_everything(path)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"format_version": 2}, "upgrade edgekit"),
        ({"outputs": []}, "outputs"),
        ({"tolerances": {"total": 0.1}}, "no tolerance"),
        ({"tolerances": {"total": float("nan"), "product": 0.1}}, "tolerances.total"),
        ({"preprocessing": STEPS.model_dump() | {"gamma": 2.2}}, "preprocessing.gamma"),
    ],
)
def test_a_wrong_manifest_is_named(path, fields, message):
    change_manifest(path, **fields)
    with pytest.raises(BundleError, match=message):
        read_everything(path)


def test_unknown_fields_are_ignored(path):
    expected = read_everything(path)
    change_manifest(path, added_later=1)
    assert read_everything(path) == expected


@pytest.mark.parametrize(("descr", "shape"), [("<f4", (10**12, 4)), ("|O", (1, 4))])
def test_a_check_header_allocates_and_unpickles_nothing(path, descr, shape):
    member = io.BytesIO()
    np.lib.format.write_array_header_1_0(member, {"descr": descr, "fortran_order": False, "shape": shape})
    change_members(path, {"checks/0/input_0.npy": member.getvalue() + bytes(16)})
    with pytest.raises(BundleError, match="unreadable"):
        read_everything(path)


def test_a_file_over_the_limit_is_refused_unread(path):
    with path.open("ab") as file:
        file.truncate(archive.MAX_FILE_BYTES + 1)
    with pytest.raises(BundleError, match="is larger than"):
        open_bundle(path)


def test_unusable_paths_are_named(tmp_path):
    with pytest.raises(BundleError, match=r"cannot read .*absent\.edgekit: No such file"):
        open_bundle(tmp_path / "absent.edgekit")
    with pytest.raises(BundleError, match="Is a directory"):
        open_bundle(tmp_path)
    with pytest.raises(BundleError, match=r"cannot write .*net\.edgekit: No such file"):
        save_bundle(tmp_path / "absent" / "net.edgekit", accumulator())


def test_plain_onnx_opens_with_its_axes_and_preprocessing(tmp_path):
    model = channel_means(batch="batch")
    onnx.helper.set_model_props(model, {PREPROCESSING_KEY: STEPS.model_dump_json()})
    onnx.save(model, tmp_path / "net.onnx")
    bundle = open_bundle(tmp_path / "net.onnx")
    assert bundle.manifest.inputs[0].shape == (Axis(name="batch"), 3, 16, 16)
    assert bundle.manifest.preprocessing == STEPS
    assert bundle.checks() == []


@pytest.mark.parametrize("contents", [b"", b"not a model", accumulator().SerializeToString()[:50]])
def test_a_file_that_is_not_onnx_is_refused(tmp_path, contents):
    (tmp_path / "net.onnx").write_bytes(contents)
    with pytest.raises(ModelError, match=r"net\.onnx"):
        open_bundle(tmp_path / "net.onnx")

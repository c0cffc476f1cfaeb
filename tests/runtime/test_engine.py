from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import edgekit
from edgekit import BackendError, DataError, InputError
from edgekit.bundle import Axis, TensorSpec, compare_output
from edgekit.runtime.backends import BACKENDS, import_backend
from tests.support.bundles import STEPS, save_bundle
from tests.support.graphs import accumulator, int8_classifier, run_unoptimised
from tests.support.pictures import noise

X, STATE = np.float32([[1, 2, 3, 4]]), np.float32([[10, 20, 30, 40]])
IMAGE = np.random.default_rng(0).random(STEPS.shape, np.float32)


@pytest.fixture(params=[*BACKENDS, pytest.param("real cuda", marks=pytest.mark.gpu)])
def load(request, tmp_path_factory):
    """Loads a model, as a bundle, on each backend. TensorRT and cuda have stand-ins."""
    backend = request.param.removeprefix("real ")
    if stand_in := {"tensorrt": "world", "cuda": "cusparselt"}.get(request.param):
        request.getfixturevalue(stand_in)
    try:
        import_backend(backend)
    except BackendError as error:
        pytest.skip(str(error))

    def load(model, **fields):
        path = save_bundle(tmp_path_factory.mktemp("bundle") / "net.edgekit", model, **fields)
        return edgekit.load(path, backend, threads=2)

    return load


@pytest.fixture
def classifier(load):
    with load(int8_classifier(), preprocessing=STEPS) as engine:
        yield engine


@pytest.fixture
def adder(load):
    with load(accumulator()) as engine:
        yield engine


def test_one_output_is_an_array(classifier):
    expected = run_unoptimised(int8_classifier(), {"image": IMAGE})["y"]
    assert compare_output(expected, classifier(IMAGE)).error < 0.02


def test_several_outputs_are_a_tuple_or_a_dict(adder):
    assert isinstance(adder(X, STATE), tuple)
    np.testing.assert_array_equal(adder(X, STATE), (X + STATE, X * STATE))
    np.testing.assert_equal(adder.run({"state": STATE, "x": X}), {"total": X + STATE, "product": X * STATE})


def test_a_result_belongs_to_the_caller(classifier):
    result = classifier(IMAGE)
    kept = result.copy()
    classifier(1 - IMAGE)
    np.testing.assert_array_equal(result, kept)
    result[...] = 0
    np.testing.assert_array_equal(classifier(IMAGE), kept)


def test_any_memory_layout_gives_the_same_result(classifier):
    unaligned = np.frombuffer(b"." + IMAGE.tobytes(), np.float32, offset=1).reshape(IMAGE.shape)
    read_only = np.frombuffer(IMAGE.tobytes(), np.float32).reshape(IMAGE.shape)
    for image in (np.asfortranarray(IMAGE), IMAGE.repeat(2, 3)[..., ::2], unaligned, read_only):
        np.testing.assert_array_equal(classifier(image), classifier(IMAGE))


def test_out_is_filled_and_returned(classifier):
    out = np.empty((1, 6), np.float32)
    assert classifier(IMAGE, out=out) is out
    np.testing.assert_array_equal(out, classifier(IMAGE))
    assert classifier.run({"image": IMAGE}, out={"y": out})["y"] is out


def test_a_state_can_be_updated_in_place(adder):
    state, product = STATE.copy(), np.empty_like(X)
    adder(X, state, out=(state, product))
    np.testing.assert_array_equal((state, product), (X + STATE, X * STATE))


def test_threads_can_share_an_engine(classifier):
    images = [IMAGE * share for share in np.linspace(0, 1, 200, dtype=np.float32)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(classifier, images)), list(map(classifier, images)))


def test_a_dynamic_axis_takes_any_size_in_its_range(load):
    shape = Axis(name="batch", greatest=8), 4
    inputs = [TensorSpec(name=name, dtype="float32", shape=shape) for name in ("x", "state")]
    with load(accumulator("batch"), inputs=inputs) as engine:
        for rows in (1, 8, 3):
            x = X.repeat(rows, 0)
            np.testing.assert_array_equal(engine(x, x), (x + x, x * x))
        with pytest.raises(InputError, match=r"\[9, 4\], expected \[batch:1..8, 4\]"):
            engine(X.repeat(9, 0), X.repeat(9, 0))
        with pytest.raises(InputError, match=r"axis 'batch' is 3 in input 'x' and 2 in input 'state'"):
            engine(X.repeat(3, 0), X.repeat(2, 0))
        with pytest.raises(InputError, match=r"shape \[2, 4\], expected \[1, 4\] for these inputs"):
            engine(X, X, out=(X.repeat(2, 0), X.copy()))


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (IMAGE.astype(np.float64), r"'image' is float64, expected float32; .*astype"),
        (IMAGE.astype(">f4"), "is >f4, expected float32"),
        (IMAGE[0], r"\[3, 16, 16\], expected \[1, 3, 16, 16\]; add the batch axis"),
        (IMAGE.transpose(0, 2, 3, 1), r"transpose\(0, 3, 1, 2\)"),
        (noise(48, 64), r"engine\.preprocess\(frame\)"),
        ({"image": IMAGE}, "is a dict, expected an array"),
        (None, "is a NoneType"),
        ([[1], [1, 2]], "cannot be read as an array"),
    ],
)
def test_a_wrong_input_is_named_with_its_cure(classifier, image, message):
    with pytest.raises(InputError, match=message):
        classifier(image)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.empty((1, 6)), "is float64, expected float32"),
        (np.empty((1, 5), np.float32), r"\[1, 5\], expected \[1, 6\]"),
        (np.empty((1, 12), np.float32)[:, ::2], "not C-contiguous"),
        (np.frombuffer(bytes(24), np.float32)[None], "read-only"),
        ([], "got 0 out= arrays, expected 1"),
    ],
)
def test_a_wrong_out_is_named(classifier, out, message):
    with pytest.raises(InputError, match=message):
        classifier(IMAGE, out=out)


def test_wrong_counts_and_names_list_the_inputs(adder):
    with pytest.raises(InputError, match=r"got 1 inputs, expected 2: 'x' float32 \[1, 4\], 'state'"):
        adder(X)
    for names in (["x"], ["x", "hidden"], ["x", "state", "extra"]):
        with pytest.raises(InputError, match=rf"'{names[-1]}'\], expected 'x'"):
            adder.run(dict.fromkeys(names, X))
    with pytest.raises(InputError, match="as a dict"):
        adder.run(X)


def test_preprocess_takes_a_camera_frame(classifier, adder):
    bgr = noise(16, 16)
    np.testing.assert_allclose(classifier.preprocess(bgr)[0], bgr.transpose(2, 0, 1)[::-1] / 255, rtol=1e-6)
    with pytest.raises(DataError, match="one input"):
        adder.preprocess(bgr)


def test_a_closed_engine_says_so(load):
    with load(accumulator()) as engine:
        engine.close()
    with pytest.raises(BackendError, match="closed"):
        engine(X, STATE)

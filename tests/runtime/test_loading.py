import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import edgekit
from edgekit import BackendError, BundleError
from edgekit.bundle import Axis, TensorSpec
from edgekit.runtime import onnxruntime_backend
from edgekit.runtime.backends import BACKENDS
from tests.support.bundles import change_members, save_bundle
from tests.support.graphs import GraphBuilder, accumulator, int8_classifier


@pytest.fixture
def path(tmp_path):
    return save_bundle(tmp_path / "net.edgekit", accumulator())


@pytest.fixture
def fake_cpu(monkeypatch):
    """Stands in for the cpu backend. It works until a test changes it."""
    backend = SimpleNamespace(**vars(onnxruntime_backend))
    monkeypatch.setitem(sys.modules, BACKENDS["cpu"], backend)
    return backend


class ZeroSession:
    is_closed = False

    def run(self, inputs, out=None):
        return [np.zeros_like(array) for array in inputs]

    def close(self):
        self.is_closed = True


def test_auto_takes_the_first_backend_that_works(path, fake_cpu):
    assert edgekit.load(path).backend == "cpu"


@pytest.mark.parametrize("question", ["unavailable_reason", "poor_fit"])
def test_auto_says_why_it_passed_one_over(path, fake_cpu, question):
    setattr(fake_cpu, question, lambda *_: "the test says so")
    engine = edgekit.load(path)
    assert (engine.backend, engine.backend_reason) == ("onnxruntime", "cpu was passed over: the test says so")


def test_a_named_backend_is_taken_even_if_it_fits_poorly(path, fake_cpu):
    fake_cpu.poor_fit = lambda *_: "slow"
    assert edgekit.load(path, "cpu").backend == "cpu"


def test_a_named_backend_never_falls_back_but_a_list_does(path, fake_cpu):
    fake_cpu.unavailable_reason = lambda: "no vector unit"
    with pytest.raises(BackendError, match="cpu: no vector unit"):
        edgekit.load(path, "cpu")
    assert edgekit.load(path, ["cpu", "onnxruntime"]).backend == "onnxruntime"


def test_a_wrong_engine_is_closed_and_refused_with_the_figures(path, fake_cpu, caplog):
    session = ZeroSession()
    fake_cpu.open_session = lambda *_, **__: session
    with pytest.raises(BackendError, match=r"'total' is off by 1\.?\d*.*where 0\.05 is allowed"):
        edgekit.load(path, "cpu")
    assert session.is_closed
    assert edgekit.load(path).backend == "onnxruntime"
    assert "cpu failed" in caplog.text


def test_a_graph_with_other_weights_fails_the_check(tmp_path):
    path = save_bundle(tmp_path / "net.edgekit", int8_classifier(1), checked_against=int8_classifier(0))
    with pytest.raises(BackendError, match="wrong results"):
        edgekit.load(path)


def test_a_detector_with_zeroed_scores_fails_the_check(tmp_path):
    def detector(score_gain):
        graph = GraphBuilder()
        gains = np.float32([640] * 4 + [score_gain] * 80)[:, None]
        graph.node("Mul", graph.node("Sigmoid", graph.input("x", [1, 84, 8400])), gains, name="y")
        return graph.model({"y": [1, 84, 8400]})

    path = save_bundle(tmp_path / "net.edgekit", detector(0), checked_against=detector(0.1))
    with pytest.raises(BackendError, match="in channels 4 to 83"):
        edgekit.load(path, "onnxruntime")


def test_checks_that_contradict_the_manifest_mean_damage(tmp_path):
    inputs = [
        TensorSpec(name=name, dtype="float32", shape=(Axis(least=2, usual=2), 4)) for name in ("x", "state")
    ]
    with pytest.raises(BundleError, match=r"damaged \(its check input"):
        edgekit.load(save_bundle(tmp_path / "net.edgekit", accumulator("batch"), inputs=inputs))


@pytest.mark.parametrize("model", [onnx.ModelProto(), accumulator(2), accumulator("n"), int8_classifier()])
def test_a_graph_that_is_not_the_manifests_is_refused(path, model):
    change_members(path, {"model.onnx": model.SerializeToString()})
    with pytest.raises(BundleError, match="inputs or outputs are not those of the manifest"):
        edgekit.load(path)


def test_a_graph_that_is_not_onnx_is_refused(path):
    change_members(path, {"model.onnx": b"not a graph"})
    with pytest.raises(BundleError, match="not readable"):
        edgekit.load(path)


def test_a_bundle_cannot_read_weights_from_other_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = save_bundle(tmp_path / "net.edgekit", int8_classifier())
    onnx.save(int8_classifier(), "net.onnx", save_as_external_data=True)
    edgekit.load("net.onnx").close()
    change_members(path, {"model.onnx": (tmp_path / "net.onnx").read_bytes()})
    with pytest.raises(BundleError, match="other files"):
        edgekit.load(path)


def test_plain_onnx_loads(tmp_path):
    onnx.save(accumulator(), tmp_path / "net.onnx")
    x = np.float32([[1, 2, 3, 4]])
    with edgekit.load(tmp_path / "net.onnx") as engine:
        np.testing.assert_array_equal(engine(x, x), (x + x, x * x))


@pytest.mark.parametrize("backend", ["gpu", [], ["auto"], None])
def test_a_wrong_backend_lists_the_right_ones(path, backend):
    with pytest.raises(BackendError, match=r"\['tensorrt', 'cpu', 'onnxruntime', 'cuda'\]"):
        edgekit.load(path, backend)


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", 10_000])
def test_wrong_threads_are_refused(path, threads):
    with pytest.raises(BackendError, match="from 1 to 256"):
        edgekit.load(path, threads=threads)

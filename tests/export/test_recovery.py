"""The time budgets here are far longer than the training, which ends after a fixed number of passes."""

import numpy as np
import pytest

import edgekit
from edgekit import BudgetError, DataError, ModelError
from tests.export import networks
from tests.support.graphs import run_unoptimised

pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def _few_passes_on_one_thread(monkeypatch):
    """torch's threads spin, and so crawl beside other tests."""
    monkeypatch.setattr("edgekit.export.recovery._MOST_PASSES", 20)
    monkeypatch.setattr("edgekit.export.recovery.default_threads", lambda: 1)


def outputs(model, samples):
    return np.stack([y for x in samples for y in run_unoptimised(model, {"x": x[None]}).values()])


def tokens(count, seed):
    return np.random.default_rng(seed).standard_normal((count, 6, 16), np.float32)


@pytest.mark.parametrize(
    ("model", "calib", "unseen", "options"),
    [
        (
            networks.resnet(),
            networks.pictures(96),
            networks.pictures(64, seed=1),
            {"target": "cpu", "max_drop": None},
        ),
        (networks.token_mixer(), tokens(160, 0), tokens(64, 1), {"precision": "fp32"}),
    ],
    ids=["convolutions", "tokens in a fixed batch"],
)
def test_it_lowers_the_error_on_unseen_samples_and_keeps_the_masks(model, calib, unseen, options, tmp_path):
    errors, forms = [], []
    for minutes in (0, 60):
        path = tmp_path / f"{minutes}.edgekit"
        report = edgekit.export_model(
            model, path, calib=calib, sparse24=True, max_error=9, recover=minutes, **options
        )
        errors.append(
            networks.relative_error(outputs(model, unseen), outputs(networks.stored_graph(path), unseen))
        )
        forms.append([(layer.precision, layer.sparsity) for layer in report.layers])
    assert forms[0] == forms[1]
    assert errors[1] < errors[0]


def test_it_can_bring_a_required_share_within_the_budget(tmp_path):
    def export(**options):
        return edgekit.export_model(
            networks.resnet(),
            tmp_path / "m.edgekit",
            calib=networks.pictures(96),
            sparse24=True,
            precision="fp32",
            max_drop=None,
            **options,
        )

    solved = export(max_error=9)
    budget = {
        "max_error": 0.95 * max(solved.accuracy.output_errors.values()),
        "min_sparse": solved.sparse_share,
    }
    with pytest.raises(BudgetError):
        export(**budget)
    assert export(**budget, recover=60).sparse_share == solved.sparse_share


def test_weights_that_got_worse_are_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("edgekit.export.recovery._STEP", 3.0)
    graphs = []
    for minutes in (0, 60):
        path = tmp_path / f"{minutes}.edgekit"
        calib = networks.correlated(24, 16)
        report = edgekit.export_model(
            networks.perceptron(), path, calib=calib, sparse24=True, max_error=9, recover=minutes
        )
        graphs.append(networks.stored_graph(path))
    assert graphs[0] == graphs[1]
    assert any("Recovery did not help" in note for note in report.notes)


def test_what_it_cannot_train_is_named(tmp_path):
    net = networks.Net()
    y = net.gemm(net.node("Softsign", net.gemm("x", "first", 16, 16)), "last", 16, 4)
    model, path = net.model({"x": [1, 16]}, {y: [1, 4]}), tmp_path / "m.edgekit"
    with pytest.raises(ModelError, match=r"Softsign.*without --recover"):
        edgekit.export_model(model, path, calib=networks.correlated(8, 16), sparse24=True, recover=1)
    with pytest.raises(DataError, match="--recover trains on calibration data"):
        edgekit.export_model(model, path, recover=1)

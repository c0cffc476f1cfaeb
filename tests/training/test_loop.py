import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from edgekit.errors import EdgekitError

torch = pytest.importorskip("torch")

from edgekit.training import Schedule, Task, loop, train  # noqa: E402
from edgekit.training.masks import two_of_four  # noqa: E402
from edgekit.training.soap import Soap  # noqa: E402

TRUE = torch.randn(4, 8, generator=torch.Generator().manual_seed(0))


class StoppedError(Exception):
    pass


def regression(stop_at=None, spread=1.0, dropout=0.0, **options):
    """A linear map, from inputs whose sizes differ by `spread` along directions that are not the axes."""
    torch.manual_seed(0)
    turn = torch.linalg.qr(torch.randn(8, 8)).Q
    mixing = torch.logspace(0, -np.log10(spread), 8)[:, None] * turn
    model, drawn = torch.nn.Sequential(torch.nn.Dropout(dropout), torch.nn.Linear(8, 4, bias=False)), []

    def batch(random):
        if len(drawn) == stop_at:
            raise StoppedError
        drawn.append(torch.from_numpy(random.standard_normal((32, 8), np.float32)) @ mixing)
        return drawn[-1], drawn[-1] @ TRUE.T

    return Task(model, batch, lambda x, y: (model(x) - y).square().mean(), **options)


def weight(task):
    return task.model[1].weight.detach()


@pytest.mark.parametrize("optimiser", ["adamw", "soap"])
def test_it_finds_the_map(optimiser):
    task = regression()
    train(task, Schedule(250, 0.05, optimiser))
    torch.testing.assert_close(weight(task), TRUE, atol=0.02, rtol=0)
    assert not task.model.training


def test_soap_is_adam_until_it_has_a_basis():
    tasks = regression(), regression()
    optimisers = (
        Soap([tasks[0].model[1].weight], 0.1, 0.2),
        torch.optim.AdamW(tasks[1].model.parameters(), 0.1, (0.95, 0.99), weight_decay=0.2),
    )
    for task, optimiser in zip(tasks, optimisers, strict=True):
        for step in range(4):
            optimiser.zero_grad()
            task.loss(*task.batch(np.random.default_rng(step))).backward()
            optimiser.step()
    torch.testing.assert_close(*map(weight, tasks))


def test_soap_gets_further_than_adam_when_inputs_are_correlated():
    errors = {}
    for optimiser in ("adamw", "soap"):
        train(task := regression(spread=100), Schedule(400, 0.1, optimiser))
        errors[optimiser] = (weight(task) - TRUE).norm()
    assert errors["soap"] < 0.6 * errors["adamw"]


@pytest.mark.parametrize(
    "shape", [(4, 3, 3, 3), (4, 24, 3, 3), (2, 1100)], ids=["joined", "taps", "too wide"]
)
def test_soap_descends_on_weights_of_any_shape(shape):
    wanted = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    found = torch.zeros(shape, requires_grad=True)
    optimiser = Soap([found], 0.05)
    for _ in range(60):
        found.grad = found.detach() - wanted
        optimiser.step()
    assert (found - wanted).norm() < 0.5 * wanted.norm()


def test_the_rate_rises_holds_and_falls():
    schedule = Schedule(10, 2.0, warm_up=0.2, cool_down=0.4)
    assert list(map(schedule.rate, range(10))) == [1, 2, 2, 2, 2, 2, 2, 1.5, 1, 0.5]


@pytest.mark.parametrize("optimiser", ["adamw", "soap"])
@pytest.mark.parametrize("stop_at", [7, 13])
def test_a_stopped_run_resumes_and_ends_as_an_unbroken_one(tmp_path, monkeypatch, optimiser, stop_at):
    monkeypatch.setattr(loop, "_SECONDS_PER_CHECKPOINT", -1)
    schedule, path = Schedule(20, 0.05, optimiser), tmp_path / "run.ckpt"
    options = {"dropout": 0.2, "sparse_weights": ["1.weight"]}
    train(unbroken := regression(**options), schedule)
    with pytest.raises(StoppedError):
        train(regression(stop_at, **options), schedule, path)
    assert train(resumed := regression(**options), schedule, path).resumed_from == stop_at
    assert torch.equal(weight(resumed), weight(unbroken))


def test_the_seed_chooses_the_batches():
    tasks = [regression() for _ in range(3)]
    for task, seed in zip(tasks, (1, 1, 2), strict=True):
        train(task, Schedule(3, 0.05, seed=seed))
    assert torch.equal(weight(tasks[0]), weight(tasks[1]))
    assert not torch.equal(weight(tasks[0]), weight(tasks[2]))


def test_the_best_weights_since_pruning_are_kept():
    scores, seen = iter([9, 1, 5, 3]), []
    task = regression(
        score=lambda: seen.append(weight(task).clone()) or next(scores), sparse_weights=["1.weight"]
    )
    outcome = train(task, Schedule(8, 0.05, sparse_from=0.3, scorings=4))
    assert (outcome.scores, outcome.kept_step) == ({2: 9, 4: 1, 6: 5, 8: 3}, 6)
    assert torch.equal(weight(task), seen[2])
    assert ((weight(task).view(4, 2, 4) != 0).sum(2) == 2).all()


def test_the_last_weights_can_be_kept_whatever_the_scores():
    scores, seen = iter([9, 1]), []
    task = regression(score=lambda: seen.append(weight(task).clone()) or next(scores), keeps_last=True)
    assert train(task, Schedule(4, 0.05, scorings=2)).kept_step == 4
    assert torch.equal(weight(task), seen[1])


def test_a_score_of_nan_is_beaten_by_any_other():
    scores = iter([math.nan, 1, math.nan])
    assert train(regression(score=lambda: next(scores)), Schedule(3, 0.05, scorings=3)).kept_step == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"steps": 0}, "at least one step"),
        ({"optimiser": "adam"}, "choose from adamw"),
        ({"learning_rate": math.nan}, "learning rate above 0"),
        ({"scorings": 0}, "at least one scoring"),
        ({"sparse_from": 1}, "sparse_from is 1"),
    ],
)
def test_a_wrong_schedule_is_refused(changes, message):
    with pytest.raises(EdgekitError, match=message):
        Schedule(**{"steps": 4, "learning_rate": 0.05} | changes)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("weight", "no parameter 'weight'"),
        ("0.weight", r"\[8, 6\].*groups of 4"),
        ("0.bias", "groups of 4"),
        ("1.weight", r"\[3, 8\].*in pairs"),
    ],
)
def test_a_weight_that_cannot_be_pruned_is_refused_before_the_first_step(name, message):
    model = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.Linear(8, 3))
    task = replace(regression(stop_at=0), model=model, sparse_weights=[name])
    with pytest.raises(EdgekitError, match=message):
        train(task, Schedule(4, 0.05, paired_masks=True))


def test_masks_keep_the_largest_of_four_input_channels():
    rows = torch.tensor([[1.0, -5, 2, 3], [6, 0, 0, 1]])[:, :, None, None].expand(2, 4, 3, 3)
    assert two_of_four(rows)[:, :, 1, 2].tolist() == [[0, 1, 0, 1], [1, 0, 0, 1]]
    assert two_of_four(rows, paired=True)[:, :, 1, 2].tolist() == [[1, 1, 0, 0]] * 2


def test_a_checkpoint_of_another_run_is_refused_and_left(tmp_path):
    path = tmp_path / "run.ckpt"
    train(regression(settings={"data": "a"}), Schedule(2, 0.05), path)
    before = path.read_bytes()
    with pytest.raises(EdgekitError, match="steps was 2 and is now 3; data was a and is now b"):
        train(regression(settings={"data": "b"}), Schedule(3, 0.05), path)
    with pytest.raises(EdgekitError, match="data was a and is now None"):
        train(regression(), Schedule(2, 0.05), path)
    wider = replace(regression(settings={"data": "a"}), model=torch.nn.Linear(8, 5))
    with pytest.raises(EdgekitError, match="its model has other weights"):
        train(wider, Schedule(2, 0.05), path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("content", [b"", b"text", b"PK\x03\x04 cut short"])
def test_a_damaged_checkpoint_is_refused(tmp_path, content):
    (path := tmp_path / "run.ckpt").write_bytes(content)
    with pytest.raises(EdgekitError, match="not a readable checkpoint"):
        train(regression(), Schedule(2, 0.05), path)


def test_divergence_and_an_absent_device_are_errors():
    with pytest.raises(EdgekitError, match="diverged at step 2"):
        train(regression(), Schedule(5, 1e30))
    with pytest.raises(EdgekitError, match="no device 'cuda:99'"):
        train(regression(), Schedule(5, 0.05), device="cuda:99")


def test_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = (Path(__file__).parents[2] / "docs/training.md").read_text(), {}
    exec(page.partition("```python\n")[2].partition("```")[0], names)
    torch.testing.assert_close(names["model"].weight, torch.eye(2, 8), atol=0.02, rtol=0)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_it_trains_on_cuda(tmp_path):
    task = regression()
    train(task, Schedule(250, 0.05, "soap"), tmp_path / "run.ckpt", device="cuda")
    torch.testing.assert_close(weight(task).cpu(), TRUE, atol=0.02, rtol=0)

import copy
from pathlib import Path

import numpy as np
import pytest

import edgekit
from edgekit.errors import EdgekitError

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.testing import assert_close  # noqa: E402

from edgekit.calibration.ranges import best_scale, magnitude_histogram  # noqa: E402
from edgekit.export.frontends.checkpoints import load_state, read_state  # noqa: E402
from edgekit.export.solver.rounding import row_scales  # noqa: E402
from edgekit.training import Schedule, Task, finish, freeze_masks, loop, sparsify, train  # noqa: E402

METHODS = ["fixed", "srste", "fst"]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def network():
    return nn.Sequential(
        nn.Conv2d(3, 16, 3),
        nn.ReLU(),
        nn.Conv2d(16, 16, 3, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, 3),
    )


def pictures(count=16):
    """The class is the brightest channel."""
    x = 0.3 * torch.randn(count, 3, 8, 8) + torch.randn(count, 3, 1, 1)
    return x, x.mean((2, 3)).argmax(1)


def own_loop(model, optimiser, steps):
    for _ in range(steps):
        x, labels = pictures()
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimiser.step()


@pytest.mark.parametrize("method", METHODS)
def test_a_model_learns_in_its_own_loop_and_comes_back_plain(method):
    model, names = network(), list(network().state_dict())
    optimiser = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    conversion = sparsify(model, optimiser, method)
    assert conversion.sparse == ("2", "7")
    assert conversion.dense == {"0": "3 input channels do not split into groups of 4"}
    first_mask = model[2].weight_mask.clone()
    own_loop(model, optimiser, 60)
    x, labels = pictures(200)
    scores = model.eval()(x)
    assert (scores.argmax(1) == labels).float().mean() > 0.8
    assert torch.equal(model[2].weight_mask, first_mask) == (method == "fixed")

    twin = copy.deepcopy(model)
    finish(model)
    assert (type(model[2]), list(model.state_dict())) == (nn.Conv2d, names)
    assert ((model[2].weight.unflatten(1, (4, 4)) != 0).sum(2) == 2).all()
    assert_close((model(x), twin(x)), (scores, scores))
    own_loop(model, optimiser, 1)


def test_export_finds_the_masks_in_the_module_and_in_its_state_dict(tmp_path):
    model = network()
    sparsify(model, optimiser := torch.optim.AdamW(model.parameters(), 0.01), "fst", quantise=True)
    own_loop(model, optimiser, 5)
    x = pictures()[0]
    report = edgekit.export_model(model, tmp_path / "net.edgekit", calib=pictures(64)[0].numpy())
    found = {layer.name: (layer.precision, layer.sparsity) for layer in report.layers}
    assert found["2"] == found["7"] == ("int8", "2:4")
    with torch.no_grad(), edgekit.load(report.path, "onnxruntime") as engine:
        expected = model.eval()(x)
        assert_close(torch.tensor(engine(x.numpy())), expected, atol=0.02, rtol=0)

    torch.save(model.state_dict(), path := tmp_path / "run.pt")
    load_state(plain := network(), read_state(path), path)
    assert_close(plain.eval()(x), expected)
    with pytest.raises(RuntimeError, match="Missing key"):
        network().load_state_dict(model.state_dict())


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("scale", [1.0, 1024.0])
def test_sr_ste_decays_pruned_weights_once_a_step_under_any_loss_scale(scale, fused):
    layer, x = nn.Linear(4, 1, bias=False), torch.tensor([[1.0, 2, 3, 4]])
    layer.weight.data = torch.tensor([[0.1, -4, 0.2, 3]])
    optimiser = torch.optim.SGD(layer.parameters(), 0.01, fused=fused)
    scaler = torch.amp.GradScaler("cpu", scale)
    sparsify(layer, optimiser, "srste", decay=5)
    for _ in range(2):
        scaler.scale(layer(x).sum() / 2).backward()
    scaler.step(optimiser)
    assert_close(layer.weight_orig, torch.tensor([[0.1 - 0.015, -4.02, 0.2 - 0.04, 2.96]]))


def test_a_frozen_mask_holds_and_pruned_weights_get_no_gradient():
    sparsify(layer := nn.Linear(4, 1, bias=False), None, "srste")
    mask = layer.weight_mask.clone()
    freeze_masks(layer)
    layer.weight_orig.data[~mask] = 9
    layer(torch.ones(4)).backward()
    assert torch.equal(layer.weight != 0, mask)
    assert torch.equal(layer.weight_orig.grad, mask.float())


def test_the_solver_gives_a_better_start_than_magnitude():
    dense = network()
    own_loop(dense, torch.optim.Adam(dense.parameters(), 0.02), 30)
    x, errors = pictures(100)[0], []
    for calib in (None, pictures(64)[0].numpy()):
        sparsify(model := copy.deepcopy(dense), None, "fixed", calib=calib, paired=True, keep_dense=["7"])
        assert model.training
        assert torch.equal(model[2].weight_mask[0::2], model[2].weight_mask[1::2])
        errors.append((model.eval()(x) - copy.deepcopy(dense).eval()(x)).norm())
    assert errors[1] < 0.2 * errors[0]


def test_quantised_training_rounds_as_export_does():
    layer, x = nn.Linear(6, 3, bias=False), torch.randn(500, 6, requires_grad=True)
    weight = layer.weight.detach().numpy().copy()
    sparsify(layer, None, "dense", quantise=True)
    scales, step = row_scales(weight)[:, None], best_scale(magnitude_histogram(x.detach().numpy()))
    rounded = np.rint(weight / scales) * scales
    inputs = np.rint(x.detach().numpy() / step).clip(-128, 127) * step
    y = layer(x)
    np.testing.assert_allclose(y.detach(), inputs @ rounded.T, atol=1e-5)
    y.sum().backward()
    np.testing.assert_allclose(layer.weight_orig.grad, np.tile(inputs.sum(0), (3, 1)), atol=1e-3)
    finish(layer)
    np.testing.assert_allclose(layer.weight.detach(), rounded, atol=1e-7)


def test_attention_reads_masked_weights_and_tied_ones_are_left():
    block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    model = nn.Sequential(nn.Embedding(12, 8), block, nn.Linear(8, 12))
    model[2].weight = model[0].weight
    conversion = sparsify(model, None, "fst", keep_dense=["*.linear2"])
    assert conversion.sparse == ("1.self_attn", "1.self_attn.out_proj", "1.linear1")
    assert conversion.dense == {"1.linear2": "asked for", "2": "its weight is tied to another module's"}
    scores = model(tokens := torch.randint(12, (2, 5)))
    scores.square().sum().backward()
    assert all(weight.grad is not None for weight in model.parameters())
    finish(model)
    assert (block.self_attn.in_proj_weight == 0).float().mean() == 0.5
    assert_close(model(tokens), scores)


def test_a_layer_may_be_used_twice_and_recomputed():
    sparsify(layer := nn.Conv2d(4, 4, 3, padding=1), None, "fst")
    x = torch.randn(2, 4, 4, 4, requires_grad=True)
    results = (
        layer(layer(x)),
        torch.utils.checkpoint.checkpoint(nn.Sequential(layer, layer), x, use_reentrant=False),
    )
    assert_close(*(torch.autograd.grad(y.square().sum(), [x, layer.weight_orig]) for y in results))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("stop_at", [4, 10])
def test_a_stopped_sparse_run_ends_as_an_unbroken_one(tmp_path, monkeypatch, method, stop_at):
    monkeypatch.setattr(loop, "_SECONDS_PER_CHECKPOINT", -1)

    def run(path, batches, seed):
        torch.manual_seed(seed)
        sparsify(model := network(), None, method, decay=0.1)
        left = iter(range(batches))
        task = Task(
            model,
            lambda _: pictures(4 + 0 * next(left)),
            lambda x, y: nn.functional.cross_entropy(model(x), y),
        )
        train(task, Schedule(12, 0.3, "sgd", autocast=True, frozen_from=0.7), path)
        finish(model)
        return model.state_dict()

    with pytest.raises(StopIteration):
        run(path := tmp_path / "run.ckpt", stop_at, 0)
    unbroken = run(None, 12, 0)
    for batches in (12 - stop_at, 0):
        assert_close(run(path, batches, 1), unbroken, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["fst"], {}, r"call sparsify\(model, optimiser, method\)"),
        ([None, "asp"], {}, "expected one of fixed, srste"),
        ([None], {"keep_dense": ["head"]}, "no layer is called 'head'; the model has 0, 2, 7"),
        ([None], {"keep_dense": "*"}, "no layer of this model can be 2:4"),
        ([None], {"shift": 2}, "from 0 to 1"),
        ([None, "srste"], {"sparse_cores": True}, "use the method 'fst'"),
    ],
)
def test_a_mistake_leaves_the_model_as_it_was(arguments, options, message):
    with pytest.raises(EdgekitError, match=message):
        sparsify(model := network(), *arguments, **options)
    assert list(model.state_dict()) == list(network().state_dict())


def test_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs/sparse-training.md").read_text()
    example = page.partition("```python\n")[2].partition("```")[0]
    np.save("inputs.npy", pictures(32)[0].numpy())
    exec(example, {"model": network(), "loader": [pictures()] * 2})
    assert edgekit.bundle.open_bundle("net.edgekit").manifest.sparse_share > 0.5

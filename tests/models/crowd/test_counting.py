import copy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.crowds import crowd, edge_network, save_crowds

torch, timm, _ = map(pytest.importorskip, ("torch", "timm", "sklearn"))

from edgekit.data import preprocess  # noqa: E402
from edgekit.errors import DataError  # noqa: E402
from edgekit.models.crowd.attention import LATENT, Code, MixturePrior, VariationalAttention  # noqa: E402
from edgekit.models.crowd.domains import discover  # noqa: E402
from edgekit.models.crowd.edge import EdgeNetwork  # noqa: E402
from edgekit.models.crowd.presets import preset_named  # noqa: E402
from edgekit.models.crowd.recipe import fit  # noqa: E402
from edgekit.models.crowd.samples import SIGMA, Example, density_map, draw_crop, hold_out, read_example  # noqa: E402
from edgekit.progress import ProgressDisplay  # noqa: E402
from edgekit.tasks.crowd.labels import Scene, labelled_scenes  # noqa: E402

STEPS = preset_named("edge", size=(64, 96)).preprocessing


def test_a_head_is_a_gaussian_of_unit_mass_even_in_a_corner():
    edges, size = np.arange(65), np.array([64, 64])
    density = density_map(np.array([[20.0, 40.0]]), size, edges, edges)
    y, x = np.mgrid[:64, :64] + 0.5
    gaussian = np.exp(-((x - 20) ** 2 + (y - 40) ** 2) / (2 * SIGMA**2)) / (2 * np.pi * SIGMA**2)
    np.testing.assert_allclose(density, gaussian, atol=1e-4)
    assert density_map(np.array([[0.0, 64.0]]), size, edges[::8], edges[::8]).sum() == pytest.approx(1)


@pytest.mark.parametrize("size", [(64, 96), (24, 96), (64, 40)])
def test_a_crops_map_lies_on_its_heads(size):
    frame, heads = crowd(*size, 3)
    example, seen = Example(None, Image.fromarray(frame[..., ::-1]), heads), 0
    for seed in range(20):
        image, (density,) = draw_crop(example, 48, 1, STEPS, np.random.default_rng(seed))
        is_red = image[0] - image[1] > 2
        seen += is_red.sum()
        assert (density[is_red] > 0.7 / (2 * np.pi * SIGMA**2)).all()
    assert seen


def test_each_domain_has_an_evenly_spread_part_held_out():
    scenes = [Scene(number, "hall" if number < 20 else "yard", None) for number in range(22)]
    rest, held = ([scene.path for scene in part] for part in hold_out(scenes))
    assert (held, sorted(rest + held)) == ([3, 10, 16, 21], list(range(22)))
    with pytest.raises(DataError, match="'yard' has one picture"):
        hold_out(scenes[:21])


def test_labels_for_another_size_are_refused(tmp_path):
    (scene,) = labelled_scenes(save_crowds(tmp_path, [20]), "train")
    with pytest.raises(DataError, match="lie outside"):
        read_example(Scene(scene.path, "", 2 * scene.heads), STEPS)


def test_the_divergence_is_torchs_own_for_the_likest_subdomain():
    torch.manual_seed(0)
    prior, mean, log_variance = MixturePrior(torch.randn(2, 3, LATENT)).eval(), *torch.randn(2, 1, LATENT)
    torch.nn.init.normal_(prior.log_variances)
    found = prior(Code(mean, log_variance, 9 * prior.centres[1, 2:]), torch.tensor([1]))
    normal = torch.distributions.Normal
    component = normal(prior.centres[1, 2], (prior.log_variances[1, 2] / 2).exp())
    expected = torch.distributions.kl_divergence(normal(mean, (log_variance / 2).exp()), component).sum()
    torch.testing.assert_close(found.divergence, expected)
    log_determinants = torch.diag_embed(prior.log_variances.exp()).logdet()
    torch.testing.assert_close(found.volume, log_determinants.square().mean())


@pytest.mark.parametrize(("groups", "own", "expected"), [(2, 0, 1 + 3 - 0.5), (2, 1, 0), (1, 0, 0)])
def test_separation_by_hand(groups, own, expected):
    prior, value = MixturePrior(torch.eye(2)[:groups, None]), torch.tensor([[0.5, 3]])
    separation = prior(Code(value, value, value), torch.tensor([own])).separation
    separation.backward()
    assert separation.item() == expected
    assert prior.centres.grad.isfinite().all()


def test_no_subdomain_starves():
    torch.manual_seed(0)
    prior, value = MixturePrior(torch.tensor([[[3.0], [1.0], [-1.0]]])), torch.full((500, 1), 2.0)
    prior(Code(value, value, value), torch.zeros(500, dtype=int)).divergence.backward()
    assert prior.centres.grad.all()


def test_the_code_is_sampled_only_in_training_and_ignores_the_letterboxs_bars():
    torch.manual_seed(0)
    attention, features = VariationalAttention(4, STEPS), torch.rand(1, 4, 8, 12)
    image = torch.from_numpy(preprocess(crowd(32, 96, 4)[0], STEPS))
    sampled = attention.encode(features.expand(400, -1, -1, -1), image)
    noise = (sampled.value - sampled.mean) / (sampled.log_variance / 2).exp()
    assert noise.std().item() == pytest.approx(1, abs=0.03)
    features[:, :, :2] += 5
    expected = attention.mean(features[:, :, 2:6].mean((2, 3)))
    torch.testing.assert_close(attention.eval().encode(features, image).value, expected, atol=5e-3, rtol=0)
    assert attention.encode(features, attention.bar_colour.expand_as(image)).value.isfinite().all()


def test_inva_finds_groups_and_their_subdomains():
    random, kinds = np.random.default_rng(0), np.arange(80) % 4
    attention, codes = random.normal(kinds // 2, 0.05, (3, 80)).T, random.normal(kinds, 0.05, (2, 80)).T
    groups, centres = discover(attention, codes, 2, 2, seed=0)
    assert ((groups == groups[0]) == (kinds < 2)).all()
    np.testing.assert_allclose(np.sort(centres[groups[[0, 2]], :, 0]), [[0, 1], [2, 3]], atol=0.1)
    groups, centres = discover(np.ones((2, 3)), codes[:2], 3, 3, seed=0)
    assert (groups.tolist(), centres.shape) == ([0, 0], (1, 3, 2))


def test_the_edge_network_starts_with_the_backbones_features():
    torch.manual_seed(0)
    resnet = timm.create_model("resnet18", channels=(64, 128, 8, 8), zero_init_last=False)
    image = torch.randn(2, 3, 32, 32)
    resnet(image)  # Moves the norms' statistics.
    network = EdgeNetwork(copy.deepcopy(resnet))
    (expected,) = resnet.eval().forward_intermediates(image, [2], intermediates_only=True)
    torch.testing.assert_close(network.body(network.stem(image)), expected, atol=1e-4, rtol=1e-4)


def test_the_edge_loss_is_poissons():
    torch.manual_seed(0)
    density, truth = torch.rand(2, 9) + 0.1
    expected = torch.nn.functional.poisson_nll_loss(density, truth, log_input=False, reduction="none")
    torch.testing.assert_close(edge_network().misfit(density, truth), expected)


def test_the_reference_has_the_published_shape_and_trains(tmp_path, monkeypatch):
    monkeypatch.setattr("edgekit.training.loop.save_checkpoint", lambda *_: None)
    preset = preset_named("reference", 2, size=(64, 64), side=32, batch_size=2)
    scenes = labelled_scenes(save_crowds(tmp_path, [9, 20], (64, 64)), "train")
    examples = [read_example(scene, preset.preprocessing) for scene in scenes]
    with torch.device("meta"):
        hrnet = timm.create_model(preset.backbone)
    for part in (part for name, part in hrnet.named_children() if name[-1] in "123"):
        for module in part.to_empty(device="cpu").modules():  # The last stage would take seconds.
            getattr(module, "reset_parameters", tuple)()
    before, quiet = hrnet.conv1.weight.clone(), ProgressDisplay(shown=False)
    network = fit(preset, hrnet, examples, examples[:1], Path(tmp_path, "a.ckpt"), progress=quiet).network
    assert not torch.equal(before, hrnet.conv1.weight)
    assert network.neck[0][0].weight.shape == (128, 536, 3, 3)
    assert network(torch.zeros(1, 3, 32, 48)).shape == (1, 1, 16, 24)

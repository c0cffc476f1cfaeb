import numpy as np
import pytest

torch = pytest.importorskip("torch")

from scipy import ndimage  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

from edgekit.models.fusion import edge  # noqa: E402
from edgekit.models.fusion.network import pack, unpack  # noqa: E402
from edgekit.models.fusion.prior import dice_loss, edge_map, inconsistency_prior  # noqa: E402
from edgekit.models.fusion.reference import ReferenceNetwork  # noqa: E402
from edgekit.streaming.tiles import REACH, STRIDE  # noqa: E402


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def frames(height, width):
    return pack(torch.rand(1, 3, height, width)), pack(torch.rand(1, 1, height, width))


def gmacs_at_vga(make):
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        make()(*frames(480, 640))
    return counter.get_total_flops() / 2e9


def test_the_reference_has_the_published_size_and_cost():
    never_run = 2 * 32 * 80  # The authors' code holds a spare layer in each structure extractor.
    assert sum(weight.numel() for weight in ReferenceNetwork().parameters()) == 6_966_403 - never_run
    assert round(gmacs_at_vga(ReferenceNetwork)) == 971
    teachers = torch.nn.ModuleList(ReferenceNetwork().autoencoders())
    never_run = 2 * 9 * (80**2 + 128**2)  # And it keeps the skips' layers in its autoencoders.
    assert round((sum(weight.numel() for weight in teachers.parameters()) + never_run) / 1e6, 2) == 4.76


def test_the_edge_preset_is_within_its_budget():
    assert gmacs_at_vga(edge.EdgeNetwork) < 5


def test_the_prior_is_one_for_both_edges_zero_for_one_and_a_half_for_none():
    colour, nir = torch.tensor([[1, 1, 0, 0, 0.5], [1, 0, 1, 0, 0.5]])
    assert inconsistency_prior(colour, nir).tolist() == [1, 0, 0, 0.5, 0.375]


def test_the_dice_loss_is_the_reciprocal_of_dice():
    edges = torch.tensor([1.0, 1, 0, 0])
    assert dice_loss(edges, edges) == 1
    assert dice_loss(torch.tensor([0.5, 0, 1, 0]), edges) == (1.25 + 2 + 1) / (1 + 1)


def test_edge_maps_are_sobel_above_each_channels_mean():
    features = torch.randn(2, 3, 9, 11) * torch.tensor([1, 10, 100])[:, None, None]
    for plane, edges in zip(features.flatten(0, 1).numpy(), edge_map(features).flatten(0, 1), strict=True):
        gradient = sum(np.abs(ndimage.sobel(plane, axis, mode="mirror")) for axis in (0, 1))
        np.testing.assert_array_equal(edges, gradient > gradient.mean())


def test_packing_puts_the_channels_of_a_pixel_together():
    picture = torch.arange(2 * 2 * 4).view(1, 2, 2, 4)
    assert pack(picture)[0, :, 0, 1].tolist() == [2, 10, 3, 11, 6, 14, 7, 15]
    assert torch.equal(unpack(pack(picture)), picture)


def test_nir_reaches_the_decoder_only_through_the_prior(monkeypatch):
    network, (colour, nir) = edge.EdgeNetwork(), frames(32, 32)
    torch.nn.init.zeros_(network.weigh.weight)  # The evidence, from which the coefficients are estimated.
    assert not torch.equal(network(colour, nir), network(colour, nir.flip(2)))
    monkeypatch.setattr(edge, "inconsistency_prior", lambda colour, nir: 0 * colour)
    assert torch.equal(network(colour, nir), network(colour, nir.flip(2)))


@pytest.mark.parametrize(("guidance", "matters"), [("none", False), ("concatenation", True)])
def test_the_baselines(guidance, matters):
    network, (colour, nir) = edge.EdgeNetwork(guidance), frames(32, 32)
    assert torch.equal(network(colour, nir), network(colour, 1 - nir)) != matters


def test_the_edge_network_sees_no_further_than_tiles_overlap():
    network, start = edge.EdgeNetwork().double(), 12 * STRIDE
    inputs = [frame.double().requires_grad_() for frame in frames(16, 25 * STRIDE)]
    unpack(network(*inputs))[..., start : start + STRIDE].sum().backward()
    seen = sum(unpack(frame.grad).abs().sum((0, 1, 2)) for frame in inputs).nonzero()
    assert network.stride == STRIDE
    assert start - REACH <= seen.min() < seen.max() < start + STRIDE + REACH

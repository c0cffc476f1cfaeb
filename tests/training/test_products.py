"""The three products against their formulas, written out with unfolded matrices."""

import copy

import numpy as np
import pytest

from edgekit.graph.sparsity import is_two_of_four

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

from edgekit.training import sparsify  # noqa: E402
from edgekit.training.masks import two_of_four  # noqa: E402
from edgekit.training.sparse.products import backward_weight  # noqa: E402

GEOMETRIES = [
    {"kernel_size": 3, "padding": 1},
    {"kernel_size": 3, "padding": 1, "stride": 2},
    {"kernel_size": 1},
    {"kernel_size": (2, 3), "stride": (1, 2), "dilation": (2, 1), "padding": (0, 2)},
]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def pruned(weight, axis):
    groups = weight.detach().movedim(axis, -1).unflatten(-1, (-1, 4))
    smallest = groups.abs().argsort(dim=-1, descending=True, stable=True)[..., 2:]
    return groups.scatter(-1, smallest, 0).flatten(-2).movedim(-1, axis)


def passes(layer, x, gradient=None):
    """The result, the gradient that it was given, and those of the input, the weight and the bias."""
    y = layer(x := x.clone().requires_grad_())
    gradient = torch.randn_like(y) if gradient is None else gradient
    return y, gradient, *torch.autograd.grad(y, [x, *layer.parameters()], gradient)


@pytest.mark.parametrize("shift", [1, 0.03, 0])
@pytest.mark.parametrize("width", [8, 7, 1])
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_each_product_of_a_convolution_follows_its_formula(geometry, width, shift):
    layer, x = nn.Conv2d(8, 12, **geometry).double(), torch.randn(2, 8, 5, width).double()
    forward = pruned(layer.weight, 1)
    sparsify(layer, None, "fst", shift=shift)
    y, gradient, of_input, of_weight, of_bias = passes(layer, x)

    columns, g = functional.unfold(x, **geometry), gradient.flatten(2)
    assert_close(y.flatten(2), forward.flatten(1) @ columns + layer.bias[:, None])
    assert_close(of_input, functional.fold(pruned(forward, 0).flatten(1).T @ g, x.shape[2:], **geometry))
    is_kept = (torch.arange(g.shape[2]) % y.shape[3] % 2 == 0).double()
    restoring = torch.diag(is_kept) + shift * torch.diag(1 - is_kept[1:], 1)
    assert_close(of_weight.flatten(1), (g @ ((columns * is_kept) @ restoring).mT).sum(0))
    assert_close(of_bias, g.sum((0, 2)))


@pytest.mark.parametrize(
    ("layer", "x"),
    [
        (lambda: nn.Conv2d(8, 4, 3, padding=(1, 0)), lambda: torch.randn(2, 8, 5, 1).expand(2, 8, 5, 9)),
        (lambda: nn.Conv2d(8, 4, 1), lambda: torch.randn(2, 8, 5, 3).repeat_interleave(2, 3)),
        (
            lambda: nn.Conv1d(8, 4, 4, padding="same", padding_mode="reflect"),
            lambda: torch.randn(8, 1).expand(8, 6),
        ),
        (lambda: nn.Conv3d(4, 4, 2), lambda: torch.randn(1, 4, 3, 3, 1).expand(1, 4, 3, 3, 7)),
    ],
)
def test_the_restored_weight_gradient_is_exact_when_neighbouring_columns_are_equal(layer, x):
    dense, x = layer().double(), x().double()
    restored, unrestored = copy.deepcopy(dense), copy.deepcopy(dense)
    sparsify(restored, None, "fst")
    sparsify(unrestored, None, "fst", shift=0)
    _, gradient, _, exact, _ = passes(dense, x)
    assert_close(passes(restored, x, gradient)[3], exact)
    assert (passes(unrestored, x, gradient)[3] - exact).norm() > 0.3 * exact.norm()


def test_the_weight_gradient_takes_half_the_multiplications():
    counts = {}
    for method in ("srste", "fst"):
        sparsify(layer := nn.Conv2d(8, 8, 3, padding=1), None, method)
        y = layer(torch.randn(2, 8, 6, 6))
        with FlopCounterMode(display=False) as counter:
            y.sum().backward()
        counts[method] = counter.get_total_flops()
    assert counts["srste"] == 2 * counts["fst"] == 2 * (2 * 36) * (8 * 72)


@pytest.mark.parametrize("outputs", [12, 6])
def test_each_product_of_a_linear_layer_follows_its_formula(outputs):
    layer, x = nn.Linear(8, outputs).double(), torch.randn(2, 5, 8).double()
    forward = pruned(layer.weight, 1)
    sparsify(layer, None, "fst")
    y, g, of_input, of_weight, of_bias = passes(layer, x)
    assert_close(y, x @ forward.T + layer.bias)
    assert_close(of_input, g @ (forward if outputs % 4 else pruned(forward, 0)))
    assert_close(of_weight, torch.einsum("bto,bti->oi", g, x))
    assert_close(of_bias, g.sum((0, 1)))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_both_masks_obey_the_rule_on_their_own_axis(layout):
    sparsify(layer := nn.Conv2d(16, 8, 3).to(memory_format=layout), None, "fst")
    forward = layer.weight.detach()
    by_inputs = forward.movedim(1, -1).flatten(1)
    by_outputs = backward_weight(forward).movedim(0, -1).flatten(1)
    assert (np.count_nonzero(by_inputs.reshape(-1, 4), axis=1) == 2).all()
    assert is_two_of_four(by_outputs.numpy())
    assert not is_two_of_four(forward.movedim(0, -1).flatten(1).numpy())


def test_a_mask_has_exactly_two_in_four_whatever_the_ties():
    groups = torch.cartesian_prod(*[torch.tensor([0.0, -1, 1, 2, 3])] * 4)
    mask = two_of_four(groups)
    assert (mask.sum(1) == 2).all()
    assert torch.equal(groups * mask, pruned(groups, 1))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [((4, 16), 64, 128), ((3, 5), 20, 12), ((1,), 16, 6)])
def test_sparse_cores_give_the_same_products(torch_gpu, dtype, rows, inputs, outputs):
    plain = nn.Sequential(nn.Linear(inputs, outputs), nn.LeakyReLU(0.99, inplace=True)).to(torch_gpu)
    on_cores, x = copy.deepcopy(plain), torch.randn(*rows, inputs, device=torch_gpu)
    sparsify(plain, None, "fst")
    sparsify(on_cores, None, "fst", sparse_cores=True)
    with torch.autocast(torch_gpu, dtype):
        expected = passes(plain, x)
        assert_close(passes(on_cores, x, expected[1]), expected, atol=0.1, rtol=0.02)


def test_both_products_with_the_weight_use_the_sparse_cores(cusparselt):
    sparsify(layer := nn.Linear(16, 16).bfloat16(), None, "fst", sparse_cores=True)
    passes(layer, torch.randn(2, 16).bfloat16())
    assert cusparselt.products == 2


@pytest.mark.parametrize("width", [9, 32])
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_a_convolution_under_autocast_is_near_its_float_self(torch_gpu, geometry, width):
    sparsify(layer := nn.Conv2d(16, 8, **geometry).to(torch_gpu), None, "fst")
    with torch.no_grad():  # So that rounding changes no mask.
        layer.weight_orig.copy_(layer.weight_orig.bfloat16())
    expected = passes(layer, x := torch.randn(2, 16, 9, width, device=torch_gpu))
    with torch.autocast(torch_gpu, torch.bfloat16):
        found = passes(layer, x, expected[1].bfloat16())
    assert [tensor.dtype for tensor in found] == [torch.bfloat16] * 2 + [torch.float32] * 3
    assert all((a - b).norm() < 0.02 * b.norm() for a, b in zip(found, expected, strict=True))

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgekit.kernels import product_plan
from edgekit.kernels.layout import Encoding
from edgekit.kernels.packing import Pattern
from edgekit.kernels.window import Window
from tests.kernels import tensors
from tests.kernels.machines import on_every_machine

PATTERNS = [Pattern.DENSE, Pattern.SPARSE, Pattern.PAIRED]


def random_weights(rng, shape, pattern, size):
    weights = {
        "usual": lambda: rng.normal(0, 35, shape).round().clip(-127, 127),
        "uniform": lambda: rng.integers(-127, 128, shape),
        "extreme": lambda: np.broadcast_to(rng.choice([-127, 127], (shape[0], 1, 1, 1)), shape),
    }[size]()
    if pattern is not Pattern.DENSE:
        rows = shape[0] // pattern.rows_per_mask
        order = rng.random((rows, shape[1] // 4, 4, *shape[2:])).argsort(axis=2)
        weights = weights * np.repeat((order < 2).reshape(rows, *shape[1:]), pattern.rows_per_mask, axis=0)
    return weights.astype(np.int8)


def best(candidates):
    return candidates[0]


def convolve(machine, codes, source, window, weights, groups=1, border=(0, 0, 0, 0), choose=best):
    windows = tensors.patches(codes, window)
    windows = windows.reshape(*windows.shape[:3], groups, -1)
    matrices = weights.reshape(groups, len(weights) // groups, -1).astype(np.int64)
    expected = np.einsum("nhwgk,gok->nhwgo", windows, matrices).reshape(*windows.shape[:3], -1)
    assert np.abs(expected).max() < 2**24
    epilogue = tensors.plain_sums(expected.shape, border)
    planner = product_plan.ProductPlanner(machine.isa, source, window, epilogue, weights, groups)
    kernel = choose(planner.candidates())
    operands = [tensors.store(codes, source), *planner.constants(kernel)]
    np.testing.assert_array_equal(tensors.results(machine, kernel, operands), expected)
    return kernel


@on_every_machine
@pytest.mark.parametrize("pattern", PATTERNS, ids=lambda pattern: pattern.name)
@tensors.examples(20)
@given(tensors.windows(), tensors.borders, tensors.borders, tensors.seeds, st.data())
def test_matches_integer_convolution(machine, pattern, geometry, spare, border, seed, data):
    rng, (window, image) = np.random.default_rng(seed), geometry
    groups = int(rng.choice([1, 1, 1, 2, 3]))
    inputs = int(rng.integers(1, 65) if pattern is Pattern.DENSE else rng.choice([12, 16, 32, 44, 48, 64]))
    outputs = (
        int(rng.integers(1, 50)) * pattern.rows_per_mask if groups == 1 else int(rng.choice([6, 16, 32]))
    )
    encoding = data.draw(st.sampled_from([Encoding.POSITIVE, tensors.signed_encoding(machine.isa)]))
    shape = int(rng.integers(1, 4)), *image, inputs * groups
    source = tensors.layout_of(shape, encoding, np.add(window.pads, spare).tolist(), tight=shape[3] < 16)
    size = rng.choice(["usual", "usual", "uniform", "extreme"])
    weights = random_weights(rng, (outputs * groups, inputs, *window.size), pattern, size)
    codes = tensors.random_codes(rng, source, extreme=rng.random() < 0.5)

    def any_of_the_pattern(candidates):
        return rng.choice(
            [kernel for kernel in candidates if kernel.packing.pattern is pattern] or candidates
        )

    convolve(machine, codes, source, window, weights, groups, border, any_of_the_pattern)


@on_every_machine
@pytest.mark.parametrize("pattern", PATTERNS, ids=lambda pattern: pattern.name)
@pytest.mark.parametrize("signed", [False, True])
def test_uses_the_sparsest_kernel_and_many_panels(machine, pattern, signed, monkeypatch):
    monkeypatch.setattr(product_plan, "PANEL_BYTES", 8192)
    rng, window = np.random.default_rng(0), Window((3, 3), pads=(1, 1, 1, 1))
    encoding = tensors.signed_encoding(machine.isa) if signed else Encoding.POSITIVE
    source = tensors.layout_of((1, 7, 7, 64), encoding, window.pads)
    weights = random_weights(rng, (256, 64, 3, 3), pattern, "usual")
    kernel = convolve(machine, tensors.random_codes(rng, source, extreme=True), source, window, weights)
    assert kernel.tiling.panels > 1
    shares_no_picks = kernel.packing.folds_signs and pattern is Pattern.PAIRED
    assert kernel.packing.pattern is (Pattern.SPARSE if shares_no_picks else pattern)


@on_every_machine
@pytest.mark.parametrize("pattern", PATTERNS, ids=lambda pattern: pattern.name)
def test_every_tile_edge(machine, pattern):
    rng = np.random.default_rng(1)
    weights = random_weights(rng, (64, 16, 1, 1), pattern, "usual")
    for pixels in (1, 2, 3, 5, 7, 11, 13, 17, 23, 29):
        source = tensors.layout_of((pixels, 1, 1, 16), Encoding.POSITIVE)
        convolve(machine, tensors.random_codes(rng, source), source, Window(), weights)

"""Depthwise and float convolutions, pooling and resampling."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edgekit.kernels.depthwise import Depthwise
from edgekit.kernels.layout import Encoding
from edgekit.kernels.pooling import ImageSum, MaxPool
from edgekit.kernels.product_plan import ProductPlanner
from edgekit.kernels.resample import Resample
from tests.kernels import tensors
from tests.kernels.machines import on_every_machine

pytestmark = on_every_machine


def random_source(rng, machine, image, border, encoding=None):
    """Floats hold whole numbers, so that their sums are exact too."""
    encoding = encoding or rng.choice(
        [Encoding.POSITIVE, tensors.signed_encoding(machine.isa), Encoding.FLOAT]
    )
    shape = int(rng.integers(1, 3)), *image, int(rng.integers(1, 130))
    layout = tensors.layout_of(shape, encoding, border, tight=shape[3] < 16)
    return layout, tensors.random_codes(rng, layout, extreme=rng.random() < 0.3)


@tensors.examples(25)
@given(tensors.windows(most_size=7, most_dilation=2), tensors.borders, tensors.seeds)
def test_depthwise(machine, geometry, border, seed):
    rng, (window, (height, width)) = np.random.default_rng(seed), geometry
    source, codes = random_source(rng, machine, (height, width + int(rng.choice([0, 0, 190]))), window.pads)
    kind = np.float32 if source.encoding is Encoding.FLOAT else np.int8
    weights = rng.integers(-127, 128, (source.channels, *window.size))
    expected = np.einsum("nhwcyx,cyx->nhwc", tensors.patches(codes, window), weights)
    kernel = Depthwise(source, window, tensors.plain_sums(expected.shape, border))
    operands = [tensors.store(codes, source), *kernel.constants(machine.isa, weights.astype(kind))]
    np.testing.assert_array_equal(tensors.results(machine, kernel, operands), expected)


@tensors.examples(12)
@given(tensors.windows(most_size=3), tensors.borders, st.integers(1, 70), tensors.seeds)
def test_float_product(machine, geometry, border, outputs, seed):
    rng, (window, image) = np.random.default_rng(seed), geometry
    source, codes = random_source(rng, machine, image, window.pads, Encoding.FLOAT)
    weights = rng.integers(-20, 21, (outputs, source.channels, *window.size))
    expected = np.einsum("nhwcyx,ocyx->nhwo", tensors.patches(codes, window), weights)
    epilogue = tensors.plain_sums(expected.shape, border)
    planner = ProductPlanner(machine.isa, source, window, epilogue, weights.astype(np.float32))
    kernel = rng.choice(planner.candidates())
    operands = [tensors.store(codes, source), *planner.constants(kernel)]
    np.testing.assert_array_equal(tensors.results(machine, kernel, operands), expected)


@tensors.examples(12)
@given(tensors.windows(most_dilation=1), tensors.borders, tensors.borders, tensors.seeds)
def test_max_pool(machine, geometry, source_border, border, seed):
    rng, (window, image) = np.random.default_rng(seed), geometry
    source, codes = random_source(rng, machine, image, source_border)
    expected = tensors.patches(codes, window, padding=-999).max(axis=(4, 5))
    output = tensors.layout_of(expected.shape, source.encoding, border)
    result = machine.run(
        MaxPool(source, window, output), [tensors.store(codes, source), tensors.blank(output)], 1
    )
    np.testing.assert_array_equal(tensors.fetch(result, output), expected)


@tensors.examples(8)
@given(st.tuples(st.integers(1, 9), st.integers(1, 9)), tensors.borders, tensors.seeds)
def test_image_sum(machine, image, border, seed):
    source, codes = random_source(np.random.default_rng(seed), machine, image, border)
    expected = codes.sum(axis=(1, 2), keepdims=True)
    kernel = ImageSum(source, tensors.plain_sums(expected.shape))
    np.testing.assert_array_equal(tensors.results(machine, kernel, [tensors.store(codes, source)]), expected)


@tensors.examples(10)
@given(st.tuples(st.integers(1, 6), st.integers(1, 6)), tensors.borders, st.booleans(), tensors.seeds)
def test_resample(machine, image, border, blends, seed):
    rng = np.random.default_rng(seed)
    source, codes = random_source(rng, machine, image, border)
    parts = 4 if blends else 1
    places = [rng.integers(0, (length - 1) * parts + 1, rng.integers(1, 9)) / parts for length in image]
    rows, columns = (
        np.maximum(1 - np.abs(axis[:, None] - np.arange(length)), 0)
        for axis, length in zip(places, image, strict=True)
    )
    expected = np.einsum("nyxc,hy,wx->nhwc", codes, rows, columns)
    kernel = Resample(source, tensors.plain_sums(expected.shape, border), blends, places[0])
    operands = [tensors.store(codes, source), kernel.table(0, places[0]), kernel.table(1, places[1])]
    np.testing.assert_array_equal(tensors.results(machine, kernel, operands), expected)

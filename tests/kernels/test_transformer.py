"""Layer norm, softmax and attention, against float64."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from edgekit.kernels.attention import Attention
from edgekit.kernels.epilogue import Epilogue
from edgekit.kernels.layout import Encoding
from edgekit.kernels.normalise import LayerNorm, Softmax
from tests.kernels import tensors
from tests.kernels.machines import on_every_machine

pytestmark = on_every_machine


@tensors.examples(8)
@given(st.integers(1, 9), st.integers(1, 200), st.booleans(), tensors.seeds)
def test_layer_norm_and_softmax(machine, tokens, channels, is_float, seed):
    shape = 2, 1, tokens, channels
    source = tensors.layout_of(shape, Encoding.FLOAT if is_float else tensors.signed_encoding(machine.isa))
    x = tensors.random_codes(np.random.default_rng(seed), source)
    operands, epilogue = [tensors.store(x, source)], tensors.plain_sums(shape)
    normal = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.5)
    np.testing.assert_allclose(
        tensors.results(machine, LayerNorm(source, epilogue, 0.5), operands), normal, atol=1e-5
    )
    shares = tensors.results(machine, Softmax(source, epilogue, 0.8), operands)
    np.testing.assert_allclose(shares, special.softmax(0.8 * x, -1), atol=2e-6)


def attend(machine, arrays, heads, epilogue_for):
    """The kernel's result, and the exact one."""
    layouts = [tensors.layout_of(array.shape, Encoding.FLOAT) for array in arrays]
    queries, keys, values = (array.reshape(2, array.shape[2], heads, -1).astype(float) for array in arrays)
    weights = special.softmax(0.4 * np.einsum("nqhc,nkhc->nhqk", queries, keys), -1)
    expected = np.einsum("nhqk,nkhc->nqhc", weights, values).reshape(2, 1, queries.shape[1], -1)
    kernel = Attention(*layouts, epilogue_for(expected.shape), heads, 0.4, machine.isa.lanes)
    return tensors.results(machine, kernel, list(map(tensors.store, arrays, layouts))), expected


def random_tokens(rng, asking, known, heads):
    size, value_size = (16 * rng.integers(1, 5, 2)).tolist()
    shapes = [(2, 1, asking, heads * size), (2, 1, known, heads * size), (2, 1, known, heads * value_size)]
    return [rng.normal(size=shape).astype(np.float32) for shape in shapes]


def to_codes(shape):
    return Epilogue(tensors.SUM, tensors.layout_of(shape, Encoding.SIGNED))


@tensors.examples(6)
@given(st.integers(1, 150), st.integers(1, 40), st.integers(1, 3), tensors.seeds)
def test_attention(machine, asking, known, heads, seed):
    arrays = random_tokens(np.random.default_rng(seed), asking, known, heads)
    np.testing.assert_allclose(*attend(machine, arrays, heads, tensors.plain_sums), atol=2e-5)


@tensors.examples(6)
@given(st.integers(1, 150), st.integers(1, 300), st.integers(-6, 6), tensors.seeds)
def test_attention_to_codes_is_within_a_quarter_code_before_rounding(machine, asking, known, power, seed):
    queries, keys, values = random_tokens(np.random.default_rng(seed), asking, known, heads=2)
    keys[:, :, 0] *= 4
    arrays = [queries * 10.0**power, keys / 10.0**power, (40 * values).clip(-127, 127)]
    np.testing.assert_allclose(*attend(machine, arrays, 2, to_codes), atol=0.75)


def test_attention_to_codes_neither_overflows_nor_divides_by_zero(machine):
    ones = np.ones((2, 1, 5, 64), np.float32)
    keys = ones * np.array([3, -3, 3, 0, 3], np.float32)[:, None]
    values = ones * np.array([127, -127, 127, 0, 127], np.float32)[:, None]
    for arrays in ([3 * ones, keys, values], [0 * ones, 0 * ones, 100 * ones], [ones, ones, 0 * ones]):
        np.testing.assert_allclose(*attend(machine, arrays, 1, to_codes), atol=1e-6)

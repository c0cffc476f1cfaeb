"""Layer norm, softmax and attention, against float64."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from edgekit.kernels.attention import Attention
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


@tensors.examples(8)
@given(st.integers(1, 70), st.integers(1, 40), st.integers(1, 3), tensors.seeds)
def test_attention(machine, asking, known, heads, seed):
    rng = np.random.default_rng(seed)
    size, value_size = (16 * rng.integers(1, 5, 2)).tolist()
    shapes = [(2, 1, asking, heads * size), (2, 1, known, heads * size), (2, 1, known, heads * value_size)]
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    layouts = [tensors.layout_of(shape, Encoding.FLOAT) for shape in shapes]
    queries, keys, values = (array.reshape(2, array.shape[2], heads, -1).astype(float) for array in arrays)
    weights = special.softmax(0.4 * np.einsum("nqhc,nkhc->nhqk", queries, keys), -1)
    expected = np.einsum("nhqk,nkhc->nqhc", weights, values).reshape(2, 1, asking, -1)
    kernel = Attention(*layouts, tensors.plain_sums(expected.shape), heads, 0.4, machine.isa.lanes)
    result = tensors.results(machine, kernel, list(map(tensors.store, arrays, layouts)))
    np.testing.assert_allclose(result, expected, atol=2e-5)

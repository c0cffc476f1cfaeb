"""Formulas, rounding, and the moves in and out of the arena."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from edgekit.kernels.epilogue import Epilogue
from edgekit.kernels.formula import Formula, Term
from edgekit.kernels.layout import Encoding
from edgekit.kernels.pooling import Pointwise
from edgekit.kernels.transfer import Export, Import
from tests.kernels import tensors
from tests.kernels.machines import on_every_machine

pytestmark = on_every_machine
shapes = st.tuples(st.integers(1, 3), st.integers(1, 5), st.integers(1, 21), st.integers(1, 70))


def encodings(machine):
    return [Encoding.POSITIVE, tensors.signed_encoding(machine.isa), Encoding.FLOAT]


@tensors.examples(15)
@given(shapes, tensors.borders, tensors.borders, tensors.seeds)
def test_rounds_ties_to_even_and_saturates(machine, shape, source_border, border, seed):
    """Gains are eighths, so float32 is exact and ties are common."""
    rng = np.random.default_rng(seed)
    stretched = [size if rng.random() < 0.6 else 1 for size in shape[:3]]
    layouts = tuple(
        tensors.layout_of(own, rng.choice(encodings(machine)), source_border)
        for own in (shape, (*stretched, shape[3]))
    )
    output = tensors.layout_of(shape, rng.choice(encodings(machine)[:2]), border)
    limits = (0, int(rng.integers(50, 128))) if output.encoding is Encoding.POSITIVE else (-128, 127)
    terms = Term("tensor", (0,)), Term("channel", (0,)), Term("tensor", (1,)), Term("fma", (0, 1, 2))
    epilogue = Epilogue(Formula(terms, limits), output, layouts)
    codes = [tensors.random_codes(rng, layout) for layout in layouts]
    gains = (rng.integers(-12, 13, epilogue.channels) / 8).astype(np.float32)
    gains[0] = 2**20
    operands = [tensors.blank(output), gains, *map(tensors.store, codes, layouts)]
    result = tensors.fetch(machine.run(Pointwise(epilogue), operands, 0), output)
    np.testing.assert_array_equal(result, np.rint(codes[0] * gains[: shape[3]] + codes[1]).clip(*limits))


@pytest.mark.parametrize(
    ("operation", "reference", "high"),
    [
        ("sigmoid", special.expit, 200),
        ("erf", special.erf, 200),
        ("exp", np.exp, 0),
        ("rough sigmoid", special.expit, 200),
        ("rough erf", special.erf, 200),
    ],
)
def test_functions(machine, operation, reference, high):
    values = np.concatenate([np.linspace(-6, 6, 1000), np.linspace(-200, 200, 21), [-np.inf, -1e30, np.nan]])
    values = np.minimum(values, high).astype(np.float32).reshape(1, 1, -1, 16)
    layout = tensors.layout_of(values.shape, Encoding.FLOAT)
    epilogue = Epilogue(Formula((Term("tensor", (0,)), Term(operation, (0,)))), layout, (layout,))
    operands = [tensors.blank(layout), tensors.NO_CONSTANTS, tensors.store(values, layout)]
    result = tensors.fetch(machine.run(Pointwise(epilogue), operands, 0), layout)
    np.testing.assert_allclose(
        result, reference(values.astype(np.float64)), rtol=0, atol=1e-5 if "rough" in operation else 2e-6
    )


@tensors.examples(15)
@given(shapes, tensors.borders, st.booleans(), tensors.seeds)
def test_import_and_export(machine, shape, border, planar, seed):
    rng, scale = np.random.default_rng(seed), np.array([0.037], np.float32)
    shape = *shape[:3], int(rng.choice([1, 3, shape[3]]))
    layout = tensors.layout_of(shape, rng.choice(encodings(machine)), border, tight=shape[3] < 16)
    floats = (rng.integers(-300, 300, shape) / 2 * scale).astype(np.float32)

    def outside(values):
        return np.ascontiguousarray(values.transpose(0, 3, 1, 2) if planar else values, np.float32)

    kernel = Import(layout, planar)
    stored = machine.run(
        kernel, [outside(floats), tensors.blank(layout), kernel.constants(1, 0, scale[0])], 1
    )
    low = 0 if layout.encoding is Encoding.POSITIVE else -128
    expected = floats if layout.encoding is Encoding.FLOAT else np.rint(floats / scale).clip(low, 127)
    np.testing.assert_array_equal(tensors.fetch(stored, layout), expected)
    returned = machine.run(Export(layout, planar), [outside(floats), stored, scale], 0)
    np.testing.assert_array_equal(returned, outside(expected * scale))

"""Builds small graphs, and sets the `cpu` backend beside unoptimised ONNX Runtime."""

import numpy as np
import onnx
import pytest

from edgekit.bundle.plain import bundle_of
from edgekit.kernels.isa import INSTRUCTION_SETS, host_instruction_sets
from edgekit.runtime.cache import Cache
from edgekit.runtime.cpu.session import CpuSession
from tests.kernels.portable import as_portable
from tests.support.graphs import GraphBuilder, run_unoptimised

STEP = 1 / 32
"""The scale of most tensors here."""

_HOST = host_instruction_sets()
needs_kernels = pytest.mark.skipif(not _HOST, reason="this CPU has no kernels")
on_every_instruction_set = pytest.mark.parametrize(
    "isa",
    [
        pytest.param(isa if isa in _HOST else as_portable(isa), id=isa.name)
        for isa in INSTRUCTION_SETS
        if _HOST and isa.architecture == _HOST[0].architecture
    ],
)


class Network(GraphBuilder):
    def __init__(self, seed=0):
        super().__init__(seed)
        self.feed = {}

    def floats(self, *shape):
        name = f"x{len(self.feed)}"
        self.feed[name] = self.normal(*shape)
        return self.input(name, list(shape))

    def q(self, value, scale=STEP):
        return self.quantized(value, scale)

    def codes(self, *shape):
        return self.q(self.floats(*shape))

    def conv(self, value, inputs, outputs, size=3, *, sparse=False, group=1, **attributes):
        weights = self.int8_weight((outputs, inputs // group, size, size), sparse=sparse)
        attributes = attributes if "auto_pad" in attributes else {"pads": [size // 2] * 4, **attributes}
        return self.node("Conv", value, weights, self.normal(outputs, spread=0.2), group=group, **attributes)

    def block(self, value, inputs, outputs, size=3, **attributes):
        return self.q(self.node("Relu", self.conv(value, inputs, outputs, size, **attributes)))

    def exact_conv(self, *shape):
        """Codes on the kernels' side that are the same as ONNX Runtime's to the last bit."""
        eye = np.eye(shape[1], dtype=np.int8)[:, :, None, None]
        weights = self.node("DequantizeLinear", eye, np.float32(1), np.int8(0))
        return self.q(self.node("Conv", self.codes(*shape), weights))

    def linear(self, value, inputs, outputs):
        weights = self.normal(inputs, outputs, spread=inputs**-0.5)
        return self.node("Add", self.node("MatMul", value, weights), self.normal(outputs, spread=0.2))

    def finish(self, *outputs):
        return onnx.shape_inference.infer_shapes(self.model(dict.fromkeys(outputs)), strict_mode=True)


def session_for(model, isa=None, threads=1, cache=None):
    return CpuSession(bundle_of(model), isa or _HOST[0], threads, Cache(cache))


def compare(network, outputs, isa, *, atol, all_native=True, threads=1):
    """Returns the kernels that ran. Runs twice, so that what the first run leaves in the arena matters."""
    model, inputs = network.finish(*outputs), list(network.feed.values())
    session = session_for(model, isa, threads)
    steps = [placement for placement, _ in session.time_layers([-array for array in inputs])]
    results = session.run(inputs)
    session.close()
    for result, expected in zip(results, run_unoptimised(model, network.feed).values(), strict=True):
        assert result.shape == expected.shape
        assert expected.std() > 0
        np.testing.assert_allclose(result, expected, rtol=0, atol=atol)
        assert np.mean(np.abs(result - expected) > 1e-4) < 0.01, "only ties may round the other way"
    assert all(step.native for step in steps) == all_native, steps
    return [step.kernel for step in steps if step.kernel not in ("input", "output")]


def within_one_code(network, output, isa, **options):
    return compare(network, [network.q(output)], isa, atol=1.001 * STEP, **options)


def as_floats(network, output, isa, **options):
    return compare(network, [output], isa, atol=3e-5, **options)

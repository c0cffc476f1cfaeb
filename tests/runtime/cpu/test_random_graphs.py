"""Random graphs against ONNX Runtime. Every step is exact in float32, so nothing may differ."""

import numpy as np
import pytest

from tests.runtime.cpu.networks import Network, needs_kernels, session_for
from tests.support.graphs import run_unoptimised

pytestmark = needs_kernels


class RandomGraph:
    """Values are whole numbers within a few hundred, with the shapes of images."""

    def __init__(self, seed):
        self.net = Network(seed)
        self.random = self.net.random
        shape = (self.pick([1, 2]), self.pick([3, 16, 32]), self.pick([1, 4, 6]), self.pick([2, 4, 9]))
        name = self.net.floats(*shape)
        self.net.feed[name] = np.round(20 * self.net.feed[name])
        self.values = [(self.net.q(name, 1), shape)]

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def grow(self):
        value, shape = self.pick(self.values[-4:])
        steps = [self.conv, self.conv, self.add, self.add, self.unary, self.concat, self.part, self.pool]
        steps += [self.gate, self.relayout, self.tokens, self.enlarge]
        value, shape = self.pick(steps)(value, shape)
        self.values.append(
            (self.net.q(value, self.pick([1, 1, 2])) if self.random.random() < 0.6 else value, shape)
        )

    def weights(self, *shape):
        return self.random.choice([-1, 0, 0, 1], shape).astype(np.int8)

    def conv(self, value, shape):
        net, size, is_depthwise = self.net, self.pick([1, 3]), self.random.random() < 0.3
        outputs = shape[1] if is_depthwise else self.pick([5, 16, 32])
        weights = self.weights(outputs, 1 if is_depthwise else shape[1], size, size)
        is_int8 = self.random.random() < 0.7
        weights = net.node("DequantizeLinear", weights, np.float32(1)) if is_int8 else np.float32(weights)
        group = shape[1] if is_depthwise else 1
        result = net.node("Conv", net.q(value, 1), weights, pads=[size // 2] * 4, group=group)
        return result, (shape[0], outputs, *shape[2:])

    def add(self, value, shape):
        other = self.pick([name for name, own in self.values if own == shape])
        return self.net.node(self.pick(["Add", "Sub"]), value, other), shape

    def unary(self, value, shape):
        return self.net.node(self.pick(["Relu", "Relu", "Neg", "Abs", "Identity"]), value), shape

    def concat(self, value, shape):
        alike = [(name, own[1]) for name, own in self.values if own[:1] + own[2:] == shape[:1] + shape[2:]]
        names, channels = zip(
            (value, shape[1]), *(self.pick(alike) for _ in range(self.pick([1, 2]))), strict=True
        )
        return self.net.node("Concat", *names, axis=1), (shape[0], sum(channels), *shape[2:])

    def part(self, value, shape):
        start = self.pick([0, shape[1] // 2])
        end = self.pick([shape[1], min(start + 16, shape[1])])
        return self.net.node("Slice", value, [start], [end], [1]), (shape[0], end - start, *shape[2:])

    def pool(self, value, shape):
        return self.net.node("MaxPool", value, kernel_shape=[3, 3], pads=[1] * 4), shape

    def gate(self, value, shape):
        """A broadcast over rows, columns or both."""
        window = self.pick([[shape[2], 1], [1, shape[3]], shape[2:]])
        return self.net.node("Sub", value, self.net.node("MaxPool", value, kernel_shape=window)), shape

    def relayout(self, value, shape):
        shape = (*shape[:2], shape[3], shape[2])
        if self.random.random() < 0.3:
            return self.net.node("Transpose", value, perm=[0, 1, 3, 2]), shape
        return self.net.node("Reshape", value, np.array(shape)), shape

    def tokens(self, value, shape):
        net = self.net
        tokens = net.node("Transpose", net.node("Reshape", value, np.array([*shape[:2], -1])), perm=[0, 2, 1])
        mixed = net.node("MatMul", net.q(tokens, 1), np.float32(self.weights(shape[1], shape[1])))
        return net.node("Reshape", net.node("Transpose", mixed, perm=[0, 2, 1]), np.array(shape)), shape

    def enlarge(self, value, shape):
        doubled = self.net.node("Resize", value, "", np.float32([1, 1, 2, 1]))
        return doubled, (*shape[:2], 2 * shape[2], shape[3])


@pytest.mark.parametrize("seed", range(40))
def test_matches_onnxruntime_exactly(seed):
    graph = RandomGraph(seed)
    for _ in range(12):
        graph.grow()
    model = graph.net.finish(*(name for name, _ in graph.values[-1::-4]))
    session, inputs = session_for(model), list(graph.net.feed.values())
    session.run([-array for array in inputs])
    expected = run_unoptimised(model, graph.net.feed).values()
    for result, reference in zip(session.run(inputs), expected, strict=True):
        np.testing.assert_array_equal(result, reference)

"""Small seeded ONNX models, and data for them."""

import zipfile

import numpy as np
import onnx

from tests.support.graphs import GraphBuilder


class Net(GraphBuilder):
    def weight(self, *shape, fan_in):
        return (self.random.standard_normal(shape) * np.sqrt(2 / fan_in)).astype(np.float32)

    def conv(self, x, name, channels_in, channels_out, size=3, group=1, gain=1, **attributes):
        fan_in = channels_in // group * size * size
        weight = self.weight(channels_out, channels_in // group, size, size, fan_in=fan_in) * np.float32(gain)
        bias = self.weight(channels_out, fan_in=200)
        return self.node("Conv", x, weight, bias, name=name, group=group, pads=[size // 2] * 4, **attributes)

    def gemm(self, x, name, features_in, features_out):
        weight = self.weight(features_out, features_in, fan_in=features_in)
        return self.node("Gemm", x, weight, self.weight(features_out, fan_in=200), name=name, transB=1)

    def model(self, inputs, outputs, opset=20):
        """Both are mappings from names to shapes."""
        for name, shape in inputs.items():
            self.input(name, shape)
        model = super().model(outputs)
        model.opset_import[0].version = opset
        return model


def resnet(logit_scale=1.0):
    """A stem, a plain block, a block with a shortcut convolution, and 10 classes."""
    net = Net()
    x = net.node("Relu", net.conv("x", "stem", 3, 16))
    x = net.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    y = net.conv(net.node("Relu", net.conv(x, "a1", 16, 16)), "a2", 16, 16)
    x = net.node("Relu", net.node("Add", y, x))
    y = net.conv(net.node("Relu", net.conv(x, "b1", 16, 32, strides=[2, 2])), "b2", 32, 32)
    x = net.node("Relu", net.node("Add", y, net.conv(x, "shortcut", 16, 32, size=1, strides=[2, 2])))
    x = net.node("Flatten", net.node("GlobalAveragePool", x))
    y = net.node("Mul", net.gemm(x, "head", 32, 10), np.float32(logit_scale))
    return net.model({"x": ["batch", 3, 16, 16]}, {y: ["batch", 10]})


def token_mixer():
    """MatMuls on [batch, tokens, features], one with a bias and one without, round a residual."""
    net = Net()
    x = net.node("LayerNormalization", "x", np.ones(16, np.float32))
    x = net.node(
        "Add", net.node("MatMul", x, net.weight(16, 32, fan_in=16), name="up"), net.weight(32, fan_in=99)
    )
    x = net.node("MatMul", net.node("Gelu", x), net.weight(32, 16, fan_in=32), name="down")
    return net.model({"x": [1, 6, 16]}, {net.node("Add", x, "x"): [1, 6, 16]})


def perceptron(first_weight=None):
    net = Net()
    weight = net.weight(32, 16, fan_in=16) if first_weight is None else first_weight
    x = net.node("Tanh", net.node("Gemm", "x", weight, name="hidden", transB=1))
    return net.model({"x": ["batch", 16]}, {net.gemm(x, "action", 32, 4): ["batch", 4]})


def pictures(count, seed=0):
    """Blocks of colour, so that neighbouring values are correlated as in photographs."""
    random = np.random.default_rng(seed)
    blocks = random.standard_normal((count, 3, 4, 4)) + 2 * random.standard_normal((count, 3, 1, 1))
    return blocks.repeat(4, axis=2).repeat(4, axis=3).astype(np.float32)


def correlated(*shape, seed=0):
    """The last axis mixes four causes, and a little noise."""
    mixing = np.random.default_rng(99).standard_normal((4, shape[-1])) / 2
    random = np.random.default_rng(seed)
    values = random.standard_normal((*shape[:-1], 4)) @ mixing + 0.02 * random.standard_normal(shape)
    return values.astype(np.float32)


def stored_graph(path):
    with zipfile.ZipFile(path) as archive:
        return onnx.load_model_from_string(archive.read("model.onnx"))


def relative_error(expected, actual):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected - expected.mean())

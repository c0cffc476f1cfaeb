"""ReLU networks of every shape that should spike."""

import numpy as np

from tests.export.networks import Net, resnet

IMAGE = {"x": ["batch", 3, 16, 16]}


def relu6(net, x):
    return net.node("Clip", x, np.float32(0), np.float32(6))


def classified(net, x, channels):
    features = net.node("Flatten", net.node("GlobalAveragePool", x))
    return net.model(IMAGE, {net.gemm(features, "head", channels, 8): ["batch", 8]})


def mobile():
    """ReLU6 that saturates, a depthwise layer, and linear bottlenecks with a residual."""
    net = Net()
    x = net.conv(relu6(net, net.conv("x", "stem", 3, 16, gain=2)), "narrow", 16, 8, size=1)
    y = relu6(net, net.conv(x, "expand", 8, 24, size=1))
    y = relu6(net, net.conv(y, "depthwise", 24, 24, group=24))
    x = net.node("Add", net.conv(y, "project", 24, 8, size=1), x)
    return classified(net, relu6(net, net.conv(x, "last", 8, 16)), 16)


def dense():
    """Concatenation, batch norm on its own, both poolings on spikes, and a flattened map."""
    net = Net()
    x = net.node("Relu", net.conv("x", "stem", 3, 8))
    pooled = net.node("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4)
    x = net.node("Concat", net.node("Relu", net.conv(x, "left", 8, 8)), pooled, x, axis=1)
    x = net.node("Concat", net.conv(x, "grow", 24, 8), x, axis=1)
    gains, shifts = 1 + net.normal(32, spread=0.2), net.normal(32, spread=0.2)
    x = net.node("Relu", net.node("BatchNormalization", x, gains, shifts, shifts, gains))
    x = net.node("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
    x = net.node("Relu", net.conv(x, "last", 32, 4, strides=[2, 2]))
    x = net.node("Flatten", net.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]))
    return net.model(IMAGE, {net.gemm(x, "head", 16, 8): ["batch", 8]})


def unet():
    """Both kinds of upsampling, free sizes, automatic padding, and an output that layers also read."""
    net = Net()
    fine = net.node("Relu", net.conv("x", "stem", 3, 8), name="features")
    x = net.node("MaxPool", fine, kernel_shape=[2, 2], strides=[2, 2])
    x = net.node("Relu", net.node("Conv", x, net.weight(8, 8, 2, 2, fan_in=32), auto_pad="SAME_UPPER"))
    resized = net.node(
        "Resize",
        x,
        "",
        np.float32([1, 1, 2, 2]),
        nearest_mode="floor",
        coordinate_transformation_mode="asymmetric",
    )
    spread = net.node("ConvTranspose", x, net.weight(8, 4, 2, 2, fan_in=8), net.normal(4), strides=[2, 2])
    y = net.conv(net.node("Concat", resized, spread, fine, axis=1), "y", 20, 2)
    return net.model({"x": ["n", 3, "h", "w"]}, {y: ["n", 2, "rows", "columns"], fine: ["n", 8, "h", "w"]})


def tokens():
    """MatMuls, whose channels come last, with a residual."""
    net = Net()
    x = net.node("Reshape", "x", np.array([0, 48, 16]))
    x = net.node(
        "Relu", net.node("Add", net.node("MatMul", x, net.weight(16, 24, fan_in=16)), net.normal(24))
    )
    y = net.node("Relu", net.node("MatMul", x, net.weight(24, 12, fan_in=24)))
    x = net.node("Relu", net.node("Add", net.node("MatMul", y, net.weight(12, 24, fan_in=12)), x))
    return net.model(IMAGE, {net.node("MatMul", x, net.weight(24, 4, fan_in=24)): ["batch", 48, 4]})


def gated():
    """Only a hybrid can have it."""
    net = Net()
    x = net.conv(net.node("Relu", net.conv("x", "stem", 3, 8)), "middle", 8, 8)
    x = net.node("Mul", x, net.node("Sigmoid", x, name="gate"))
    return classified(net, net.node("Relu", net.conv(x, "last", 8, 16)), 16)


NETWORKS = {make.__name__: make for make in (resnet, mobile, dense, unet, tokens, gated)}

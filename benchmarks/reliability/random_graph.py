"""Random graphs of the operators that have kernels, with random shapes and attributes.

Inputs and weights are small whole numbers, so most steps are exact in float32 and nothing may differ. A value
that is not exact becomes an output and goes no further: rounding it to a code could fall either way.
"""

import numpy as np
import onnx

from tests.support.graphs import GraphBuilder, run_unoptimised

_MOST_VALUES = 30_000
_FINEST, _GREATEST = 1 / 16, 4096
_ROUGH = (
    "Sigmoid",
    "Tanh",
    "Erf",
    "Gelu",
    "Elu",
    "HardSigmoid",
    "HardSwish",
    "LeakyRelu",
    "Softplus",
    "Mish",
)


class RandomGraph(GraphBuilder):
    def __init__(self, seed, steps):
        super().__init__(seed)
        self.feed, self.values, self.rough = {}, {}, {}
        """Arrays by name: the inputs, the exact values, and the others."""
        self._start()
        for _ in range(4 * steps):
            if len(self.values) + len(self.rough) <= steps:
                self._grow()
        self.expected = {name: self.values[name] for name in list(self.values)[:0:-3]} | self.rough

    def finished(self):
        return self.model({name: array.shape for name, array in self.expected.items()})

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def some(self, count, *options):
        return [self.pick(*options) for _ in range(count)]

    def chance(self, share):
        return self.random.random() < share

    def whole(self, *shape, reach=3):
        return np.float32(self.random.integers(-reach, reach + 1, shape))

    def floats(self, shape):
        name = self.input(f"x{len(self.feed)}", list(shape))
        self.feed[name] = self.whole(*shape, reach=40)
        return name

    def _start(self):
        sides = self.some(self.pick(0, 1, 2, 2, 2, 2), 1, 2, 4, 6, 9, 17, 26)
        shape = self.pick(1, 1, 2, 3), self.pick(1, 3, 8, 16, 16, 20, 32, 48), *sides
        if len(sides) == 2 and self.chance(0.2):
            name, frame = self.input("frame", [shape[0], *sides, 3], "uint8"), (shape[0], *sides, 3)
            self.feed[name] = self.random.integers(256, size=frame, dtype=np.uint8)
            name = self.node("Gather", name, [2, 1, 0], axis=3) if self.chance(0.3) else name
            name = self.node("Transpose", self.node("Cast", name, to=1), perm=[0, 3, 1, 2])
            if self.chance(0.5):
                block = self.pick(1, 2, 3, 4)
                name = self.node("Pad", name, [0] * 6 + [-side % block for side in sides], mode="edge")
                name = self.node("SpaceToDepth", name, blocksize=block)
            name = self.node("Sub", name, np.float32(128))
        else:
            name = self.quantized(self.floats(shape), 1)
        self.values[name] = run_unoptimised(self.model({name: None}), self.feed)[name]

    def _grow(self):
        """Adds a step, unless ONNX Runtime refuses it."""
        first, *later = self.values
        value = self.pick(*later[-3:]) if later and self.chance(0.95) else first
        lists = self._nodes, self._weights, self._inputs
        lengths, feed = list(map(len, lists)), dict(self.feed)
        step = self.pick(*_STEPS) if len(self.values) > 1 else self.pick(conv, conv, matmul)
        result = step(self, value, self.values[value].shape)
        array = self._tried(result) if result else None
        if array is None:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
            self.feed = feed
        elif step in (rough, norm, group_norm) or (array % _FINEST).any() or np.abs(array).max() > _GREATEST:
            self.rough[result] = array
        elif step not in (average, resize) and self.chance(0.5):
            scale = self.pick(1, 1, 2)
            self.values[self.quantized(result, scale)] = np.rint(array / scale).clip(-128, 127) * scale
        else:
            (self.rough if self._is_blend(step) else self.values)[result] = array

    def _is_blend(self, step):
        """Exact in ONNX Runtime, perhaps by chance."""
        texts = [attribute.s for attribute in self._nodes[-1].attribute]
        return step is average or b"linear" in texts

    def _tried(self, name):
        try:
            model = onnx.shape_inference.infer_shapes(self.model({name: None}), strict_mode=True)
            array = run_unoptimised(model, self.feed)[name]
        except Exception:  # Its errors have no narrower base class.
            return None
        is_usable = 0 < array.size <= _MOST_VALUES and array.ndim >= 2 and np.isfinite(array).all()
        return array if is_usable else None

    def operands(self, value, shape):
        """For a layer: its input and a weight of that shape, in float or INT8, dense or 2:4."""
        weights = self.random.choice([-1, 0, 0, 1], shape)
        if self.chance(0.4):
            weights[:, self.pick(0, 1) :: 2] = 0
        if self.chance(0.3):
            return self.quantized(value, 1) if self.chance(0.5) else value, np.float32(weights)
        return self.quantized(value, 1), self.node("DequantizeLinear", np.int8(weights), np.float32(1))

    def window(self, rank, can_dilate=True):
        window = {"kernel_shape": self.some(rank, 1, 2, 3, 3, 5), "strides": self.some(rank, 1, 1, 1, 2, 3)}
        if self.chance(0.2):
            return window | {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
        if can_dilate and self.chance(0.2):
            window["dilations"] = self.some(rank, 1, 2, 3)
        return window | {"pads": self.some(2 * rank, 0, 0, 1, 1, 2)}

    def axis(self, shape):
        return self.pick(1, 1, -1, int(self.random.integers(-len(shape), len(shape))))


def conv(graph, value, shape):
    if len(shape) not in (3, 4):
        return None
    window = graph.window(len(shape) - 2)
    groups = graph.pick(1, 1, 1, shape[1], *(count for count in (2, 4) if shape[1] % count == 0))
    outputs = groups * (graph.pick(1, 1, 2) if groups == shape[1] > 1 else graph.pick(1, 5, 16, 32))
    operands = graph.operands(value, (outputs, shape[1] // groups, *window["kernel_shape"]))
    return graph.node("Conv", *operands, *[graph.whole(outputs)] * graph.chance(0.5), group=groups, **window)


def conv_transpose(graph, value, shape):
    if len(shape) not in (3, 4):
        return None
    window, outputs = graph.window(len(shape) - 2), graph.pick(1, 5, 16)
    extra = [int(graph.random.integers(stride)) for stride in window["strides"]]
    operands = graph.operands(value, (shape[1], outputs, *window["kernel_shape"]))
    return graph.node("ConvTranspose", *operands, graph.whole(outputs), output_padding=extra, **window)


def matmul(graph, value, shape):
    outputs = graph.pick(1, 5, 16, 32)
    if len(shape) > 2:
        return graph.node("MatMul", *graph.operands(value, (shape[-1], outputs)))
    is_transposed, bias = graph.chance(0.5), graph.pick((), (outputs,), (1, outputs), (shape[0], 1))
    operands = graph.operands(value, (shape[-1], outputs)[:: -1 if is_transposed else 1])
    factors = {"alpha": graph.pick(1.0, 1.0, -2.0), "beta": graph.pick(1.0, 1.0, 0.5)}
    return graph.node("Gemm", *operands, graph.whole(*bias), transB=int(is_transposed), **factors)


def binary(graph, value, shape):
    own = [graph.pick(1, size) for size in shape][graph.pick(0, 0, 1) :]
    by_channel = graph.pick([], [shape[1]] + [1] * (len(shape) - 2), shape[-1:])
    alike = [name for name, array in graph.values.items() if array.shape == shape]
    kind = graph.pick("constant", "channels", "channels", "input", "alike", "alike", "any")
    other = {
        "constant": lambda: graph.whole(*own),
        "channels": lambda: graph.whole(*by_channel),
        "input": lambda: graph.floats(graph.pick(own, shape)),
        "alike": lambda: graph.pick(*alike),
        "any": lambda: graph.pick(*graph.values),
    }[kind]()
    operator = graph.pick("Add", "Add", "Sub", "Mul", "Min", "Max", "PRelu")
    if operator == "PRelu" and kind == "any":  # ONNX Runtime lets a slope be larger than its input; ONNX not.
        return None
    is_swapped = operator != "PRelu" and graph.chance(0.5)
    return graph.node(operator, *((other, value) if is_swapped else (value, other)))


def gate(graph, value, shape):
    """A broadcast over rows, columns or both."""
    if len(shape) != 4:
        return None
    window = graph.pick([shape[2], 1], [1, shape[3]], shape[2:])
    return graph.node("Sub", value, graph.node("MaxPool", value, kernel_shape=window))


def unary(graph, value, shape):
    operator = graph.pick(
        "Relu", "Relu", "Neg", "Abs", "Identity", "Round", "Clip", "Div", "BatchNormalization"
    )
    if operator == "Clip":
        return graph.node("Clip", value, *graph.some(2, "", *np.float32([-5, 0, 6, 200])))
    if operator == "BatchNormalization":
        statistics = *(graph.whole(shape[1]) for _ in range(3)), np.full(shape[1], 3, np.float32)
        return graph.node(operator, value, *statistics, epsilon=1.0)
    return graph.node(operator, value, *[np.float32(graph.pick(-2, 4))] * (operator == "Div"))


def rough(graph, value, shape):
    return graph.node(graph.pick(*_ROUGH), graph.node("Mul", value, np.float32(1 / 32)))


def norm(graph, value, shape):
    if graph.chance(0.5):
        return graph.node("Softmax", graph.node("Mul", value, np.float32(1 / 32)), axis=graph.axis(shape))
    rows = [graph.whole(shape[-1]) for _ in range(graph.pick(1, 2))]
    return graph.node("LayerNormalization", value, *rows, epsilon=1.0)


def group_norm(graph, value, shape):
    groups = graph.pick(1, 2, 4, shape[1])
    rows = graph.whole(groups), graph.whole(groups)
    if groups == shape[1] and graph.chance(0.5):
        return graph.node("InstanceNormalization", value, *rows, epsilon=1.0)
    value = graph.node(
        "InstanceNormalization", graph.node("Reshape", value, [0, groups, -1]), *rows, epsilon=1.0
    )
    return graph.node("Reshape", value, list(shape))


def max_pool(graph, value, shape):
    if len(shape) not in (3, 4):
        return None
    return graph.node("MaxPool", value, ceil_mode=graph.pick(0, 0, 1), **graph.window(len(shape) - 2))


def average(graph, value, shape):
    if len(shape) not in (3, 4) or graph.chance(0.4):
        axes = graph.pick([1], list(range(2, len(shape))), list(range(1, len(shape) - 1)), [-1], [-1, -2])
        return graph.node("ReduceMean", value, np.int64(axes), keepdims=graph.pick(0, 1))
    if graph.chance(0.3):
        return graph.node("GlobalAveragePool", value)
    modes = {"ceil_mode": graph.pick(0, 0, 1), "count_include_pad": graph.pick(0, 1)}
    window = graph.window(len(shape) - 2)
    padded = np.add(shape[2:], np.reshape(window.get("pads", [0, 0]), (2, -1)).sum(axis=0))
    reach = np.subtract(window["kernel_shape"], 1) * window.get("dilations", 1) + 1
    # ONNX does not say how to average a window that overhangs the padding, and ONNX Runtime has two ways.
    return None if (reach > padded).any() else graph.node("AveragePool", value, **modes, **window)


def concat(graph, value, shape):
    axis = graph.axis(shape)
    alike = [
        name
        for name, array in graph.values.items()
        if array.ndim == len(shape) and (np.delete(array.shape, axis) == np.delete(shape, axis)).all()
    ]
    parts = [value, *graph.some(graph.pick(0, 1, 1, 2), *alike, graph.whole(*shape, reach=graph.pick(0, 3)))]
    return graph.node("Concat", *parts[:: graph.pick(1, -1)], axis=axis)


def part(graph, value, shape):
    axis = graph.axis(shape)
    size = shape[axis]
    if graph.chance(0.3):
        indices = graph.random.integers(-size, size, graph.pick((), (1,), (3,), (2, 2)))
        return graph.node("Gather", value, indices, axis=axis)
    if graph.chance(0.3):
        return graph.pick(*graph.split(value, graph.pick(2, 3), axis))
    start, end = graph.pick(0, 1, size // 2, -2, -99), graph.pick(size, 16, -1, 2**63 - 1)
    return graph.node("Slice", value, [start], [end], [axis], *[[graph.pick(1, 2)]] * graph.chance(0.3))


def relayout(graph, value, shape):
    kind = graph.pick("Transpose", "Transpose", "Reshape", "Reshape", "Flatten", "Unsqueeze", "Squeeze")
    if kind == "Transpose":
        orders = [0, *range(2, len(shape)), 1], [0, len(shape) - 1, *range(1, len(shape) - 1)]
        return graph.node(
            kind, value, perm=graph.pick(*orders, graph.random.permutation(len(shape)).tolist())
        )
    if kind == "Reshape":
        ends = [*shape[:2], -1], [shape[0], -1, shape[-1]], [-1, shape[-1]], [shape[0], -1, 2 * shape[-1]]
        return graph.node(kind, value, graph.pick(*ends, [*shape[:2], *shape[:1:-1]], [*shape[:2], 2, -1]))
    if kind == "Flatten":
        return graph.node(kind, value, axis=graph.axis(shape))
    return graph.node(kind, value, [graph.axis(shape)])


def shuffle(graph, value, shape):
    """Splits an axis in two, perhaps with those before it merged, and swaps the halves."""
    axis = graph.axis(shape) % len(shape)
    before = graph.pick(shape[:axis], [int(np.prod(shape[:axis]))])
    value = graph.node("Reshape", value, [*before, graph.pick(2, 3, 4), -1, int(np.prod(shape[axis + 1 :]))])
    order = [*range(len(before)), *(len(before) + step for step in (1, 0, 2))]
    return graph.node("Reshape", graph.node("Transpose", value, perm=order), list(shape))


def resize(graph, value, shape):
    if len(shape) != 4:
        return None
    rules = "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"
    modes = {
        "mode": graph.pick("nearest", "linear"),
        "coordinate_transformation_mode": graph.pick(*rules),
        "nearest_mode": graph.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    }
    if graph.chance(0.5):
        return graph.node("Resize", value, "", "", [*shape[:2], *graph.some(2, 1, 3, 8, 13)], **modes)
    return graph.node("Resize", value, "", np.float32([1, 1, *graph.some(2, 0.5, 1, 1.5, 2, 2, 3)]), **modes)


def pad(graph, value, shape):
    before, after = ([0, 0, *graph.some(len(shape) - 2, 0, 1, 1, 3)] for _ in range(2))
    if graph.chance(0.3):
        before, after = ([0] * len(shape) for _ in range(2))
        axis = graph.axis(shape)
        before[axis], after[axis] = graph.some(2, 0, 3, 16)
    filler = [np.float32(graph.pick(0, -128, 5))] * graph.chance(0.4)
    return graph.node("Pad", value, before + after, *filler, mode=graph.pick("constant", "constant", "edge"))


def spread(graph, value, shape):
    if graph.chance(0.5):
        return graph.node("DepthToSpace", value, blocksize=graph.pick(2, 4), mode=graph.pick("DCR", "CRD"))
    value = graph.node("DepthToSpace", value, blocksize=graph.pick(1, 2, 4))
    value = graph.node("Slice", value, [0, 0], graph.some(2, -1, 99), [2, 3])
    value = graph.node("Clip", graph.node("Transpose", value, perm=[0, 2, 3, 1]), *np.float32([0, 255]))
    return graph.node("Cast", graph.node("Cast", graph.node("Round", value), to=2), to=1)


def attention(graph, value, shape):
    if len(shape) != 3:
        return None
    heads, size, (batch, length, _) = graph.pick(1, 2), graph.pick(16, 16, 5, 20), shape

    def headed(order):
        projected = graph.node("MatMul", value, graph.whole(shape[-1], size * heads, reach=1) / 64)
        return graph.node(
            "Transpose", graph.node("Reshape", projected, [batch, length, heads, size]), perm=order
        )

    scores = graph.node("MatMul", headed([0, 2, 1, 3]), headed([0, 2, 3, 1]))
    scores = graph.node("Div", scores, np.float32(64))
    if graph.chance(0.6):
        own = [*(graph.pick(1, size) for size in (batch, heads, length)), length]
        scores = graph.node("Add", scores, graph.whole(*own) if graph.chance(0.5) else graph.floats(own))
    mixed = graph.node("MatMul", graph.node("Softmax", scores, axis=-1), headed([0, 2, 1, 3]))
    return graph.node("Reshape", graph.node("Transpose", mixed, perm=[0, 2, 1, 3]), [batch, length, -1])


_STEPS = (
    *(conv, conv, conv_transpose, matmul, binary, binary, binary, gate, unary, unary, rough, norm, max_pool),
    *(average, concat, concat, part, part, relayout, relayout, resize, pad, spread, attention),
    *(group_norm, shuffle),
)

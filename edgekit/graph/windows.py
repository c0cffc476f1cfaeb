"""The window that a convolution or a pooling slides over its input."""

import math
from dataclasses import dataclass

import onnx_ir as ir

from edgekit.arrays import Shape
from edgekit.graph.nodes import attribute


@dataclass(frozen=True)
class Window:
    strides: Shape
    dilations: Shape
    reach: Shape
    pads: tuple[tuple[int, int], ...]
    """Before and after, on each axis."""

    @classmethod
    def of(cls, node: ir.Node, kernel: Shape, size: Shape) -> "Window":
        """`size` is the input's, without its batch and channels."""
        rank, rule = len(kernel), attribute(node, "auto_pad", "NOTSET")
        strides, dilations = (tuple(attribute(node, name, [1] * rank)) for name in ("strides", "dilations"))
        reach = tuple((taps - 1) * dilation + 1 for taps, dilation in zip(kernel, dilations, strict=True))
        if not rule.startswith("SAME"):
            pads = attribute(node, "pads", [0] * 2 * rank)
            return cls(strides, dilations, reach, tuple(zip(pads[:rank], pads[rank:], strict=True)))
        totals = [
            max((math.ceil(length / stride) - 1) * stride + span - length, 0)
            for length, span, stride in zip(size, reach, strides, strict=True)
        ]
        befores = [(total + (rule == "SAME_LOWER")) // 2 for total in totals]
        afters = [total - before for before, total in zip(befores, totals, strict=True)]
        return cls(strides, dilations, reach, tuple(zip(befores, afters, strict=True)))

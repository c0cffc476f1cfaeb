"""Products, windows and norms."""

import math

import onnx_ir as ir
import torch
from torch import Tensor
from torch.nn import functional

from edgekit.graph.nodes import attribute
from edgekit.graph.windows import Window
from edgekit.torchgraph.operator import Operator, pad_list, plain


def _padded(x: Tensor, window: Window, fill: float) -> tuple[Tensor, list[int]]:
    """torch's own padding is free, but the same on both sides."""
    if all(before == after for before, after in window.pads):
        return x, [before for before, _ in window.pads]
    return functional.pad(x, pad_list(window.pads), value=fill), [0] * len(window.pads)


def _convolve(node: ir.Node, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    window = Window.of(node, weight.shape[2:], x.shape[2:])
    x, pads = _padded(x, window, 0)
    groups, no_growth = attribute(node, "group", 1), [0] * len(pads)
    return torch.convolution(
        x, weight, bias, window.strides, pads, window.dilations, False, no_growth, groups
    )


def _convolve_transposed(node: ir.Node, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if attribute(node, "output_shape") or attribute(node, "auto_pad", "NOTSET").startswith("SAME"):
        raise NotImplementedError("automatic padding")
    window, zeros = Window.of(node, weight.shape[2:], x.shape[2:]), [0] * (x.ndim - 2)
    growth, groups = attribute(node, "output_padding", zeros), attribute(node, "group", 1)
    whole = torch.convolution(x, weight, bias, window.strides, zeros, window.dilations, True, growth, groups)
    return functional.pad(whole, [-size for size in pad_list(window.pads)])


def _gemm(node: ir.Node, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    a, b = (m.T if attribute(node, flag, 0) else m for m, flag in ((a, "transA"), (b, "transB")))
    alpha, beta = attribute(node, "alpha", 1.0), attribute(node, "beta", 1.0)
    return torch.mul(a @ b, alpha) if c is None else torch.addmm(c, a, b, alpha=alpha, beta=beta)


def _max_pool(node: ir.Node, x: Tensor) -> Tensor:
    kernel, rounds_up = attribute(node, "kernel_shape"), bool(attribute(node, "ceil_mode", 0))
    window = Window.of(node, kernel, x.shape[2:])
    x, pads = _padded(x, window, -math.inf)
    pool = getattr(functional, f"max_pool{len(kernel)}d")
    pooled: Tensor = pool(x, kernel, window.strides, pads, window.dilations, rounds_up)
    return pooled


def _average_pool(node: ir.Node, x: Tensor) -> Tensor:
    kernel, rounds_up = attribute(node, "kernel_shape"), bool(attribute(node, "ceil_mode", 0))
    window, pool = Window.of(node, kernel, x.shape[2:]), getattr(functional, f"avg_pool{len(kernel)}d")
    if max(window.dilations) > 1:
        raise NotImplementedError("dilations")

    def means(values: Tensor) -> Tensor:
        values, pads = _padded(values, window, 0)
        pooled: Tensor = pool(values, kernel, window.strides, pads, rounds_up)
        return pooled

    return (
        means(x) if attribute(node, "count_include_pad", 0) else means(x) / means(torch.ones_like(x[:1, :1]))
    )


def _resize(
    node: ir.Node, x: Tensor, _region: Tensor | None, scales: Tensor | None, sizes: Tensor | None = None
) -> Tensor:
    mode, grid = (
        attribute(node, "mode", "nearest"),
        attribute(node, "coordinate_transformation_mode", "half_pixel"),
    )
    rounding = attribute(node, "nearest_mode", "round_prefer_floor")
    if attribute(node, "axes") or attribute(node, "antialias", 0) or x.ndim != 4:
        raise NotImplementedError("other axes than a picture's, or antialiasing")
    factors = None if scales is None or not scales.numel() else scales.tolist()[2:]
    size = None if sizes is None else sizes.tolist()[2:]
    if (mode, grid, rounding) == ("nearest", "asymmetric", "floor"):
        return functional.interpolate(x, size, factors)
    if mode in ("linear", "cubic") and grid in ("half_pixel", "pytorch_half_pixel", "align_corners"):
        return functional.interpolate(x, size, factors, f"bi{mode}", grid == "align_corners")
    raise NotImplementedError(f"mode {mode} on the grid {grid}")


def _layer_norm(node: ir.Node, x: Tensor, gain: Tensor, bias: Tensor | None = None) -> Tensor:
    shape = x.shape[attribute(node, "axis", -1) :]
    bias = None if bias is None else bias.expand(shape)
    return functional.layer_norm(x, shape, gain.expand(shape), bias, attribute(node, "epsilon", 1e-5))


def _batch_norm(node: ir.Node, x: Tensor, gain: Tensor, bias: Tensor, mean: Tensor, spread: Tensor) -> Tensor:
    return functional.batch_norm(x, mean, spread, gain, bias, eps=attribute(node, "epsilon", 1e-5))


def _instance_norm(node: ir.Node, x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return functional.instance_norm(x, weight=gain, bias=bias, eps=attribute(node, "epsilon", 1e-5))


OPERATORS: dict[str, Operator] = {
    "Conv": _convolve,
    "ConvTranspose": _convolve_transposed,
    "Gemm": _gemm,
    "MatMul": plain(torch.matmul),
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "GlobalAveragePool": plain(lambda x: x.mean(list(range(2, x.ndim)), keepdim=True)),
    "GlobalMaxPool": plain(lambda x: x.amax(list(range(2, x.ndim)), keepdim=True)),
    "Resize": _resize,
    "LayerNormalization": _layer_norm,
    "BatchNormalization": _batch_norm,
    "InstanceNormalization": _instance_norm,
}

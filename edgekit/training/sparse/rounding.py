"""Rounding to INT8 as export does, with gradients that pass straight through."""

import torch
from torch import Tensor

from edgekit.calibration.ranges import INT8_MAX, magnitude_histogram, scales_from

_MEASURED_VALUES = 1 << 17
_MOST_MEASURED_SAMPLES = 8


def rounded_weight(weight: Tensor) -> Tensor:
    """A scale for each output channel, so that folding a batch norm into it changes no code."""
    values = weight.detach()
    scales = values.abs().amax(list(range(1, weight.ndim)), keepdim=True) / INT8_MAX
    scales = scales.clamp_min(torch.finfo(scales.dtype).tiny)
    return (values / scales).round() * scales + (weight - values)


def rounded_input(x: Tensor, holds_tokens: bool) -> Tensor:
    """One scale, which export's own rule finds from the first samples of this batch."""
    if not x.numel():
        return x
    samples = x.detach()[: max(_MEASURED_VALUES * len(x) // x.numel(), 1)].float().cpu()
    parts = samples[:_MOST_MEASURED_SAMPLES] if holds_tokens else [samples]
    histograms = ({"x": magnitude_histogram(part.numpy())} for part in parts)
    scale = scales_from(histograms, ["x"] if holds_tokens else [])["x"]
    return torch.fake_quantize_per_tensor_affine(x, scale, 0, -INT8_MAX - 1, INT8_MAX)

"""What recovery trains for one layer."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from edgekit.arrays import Array
from edgekit.export.solver import Weights
from edgekit.export.solver.rounding import row_scales
from edgekit.graph.layers import Layer

_BIAS_STEP = 0.03


class Correction(nn.Module):
    """A change to a layer, measured against its inputs' mean and spread so that one step size suits all."""

    start: Tensor
    start_bias: Tensor
    reach: Tensor
    means: Tensor
    spread: Tensor

    def __init__(self, layer: Layer, weights: Weights, read: Array, spread: Array) -> None:
        super().__init__()
        self._layer, self._solved = layer, weights
        means, variances = (_by_weight(layer, row) for row in read)
        is_free = (weights.real != 0) | (weights.form.sparsity == "dense")
        noise = (variances + 0.1 * variances.mean() + 1e-20) * np.maximum(
            is_free.sum(axis=1, keepdims=True), 1
        )
        per_weight = {
            "start": weights.real,
            "reach": is_free * spread[:, None] / np.sqrt(noise),
            "means": means,
        }
        arrays = {name: layer.weight_from(matrix) for name, matrix in per_weight.items()}
        for name, array in (arrays | {"start_bias": weights.bias, "spread": spread}).items():
            self.register_buffer(name, torch.tensor(array, dtype=torch.float32))
        self.change = nn.Parameter(torch.zeros_like(self.start))
        self.shift = nn.Parameter(torch.zeros_like(self.start_bias))
        self._inner_axes = [axis for axis in range(self.start.ndim) if axis != layer.output_axis]

    def forward(self) -> tuple[Tensor, Tensor]:
        change = self.change * self.reach
        shift = _BIAS_STEP * self.shift * self.spread - (change * self.means).sum(self._inner_axes)
        return self.start + change, self.start_bias + shift

    def applied(self) -> Weights:
        """In the form that the layer had."""
        weight, bias, means = (tensor.detach().cpu().numpy() for tensor in (*self(), self.means))
        matrix, means = (replace(self._layer, weight=array).matrix for array in (weight, means))
        if self._solved.scales is None:
            return replace(self._solved, matrix=matrix, bias=bias)
        scales = row_scales(matrix)
        codes = np.rint(matrix / scales[:, None])
        bias = bias + ((matrix - codes * scales[:, None]) * means).sum(axis=1)
        return replace(self._solved, matrix=codes.astype(np.int8), bias=bias, scales=scales)


def _by_weight(layer: Layer, per_channel: Array) -> Array:
    """For each entry of the layer's matrix, the value of the input channel that it reads."""
    rows = per_channel.reshape(layer.groups, -1).repeat(layer.out_channels // layer.groups, axis=0)
    return np.tile(rows, layer.weight.size // rows.size)

"""The product with a 2:4 matrix on sparse tensor cores, for training and for the cuda backend.

It calls the two operators behind `torch.sparse.to_sparse_semi_structured`, which in some versions of torch
cannot choose an algorithm or write its result by rows.
"""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from edgekit.torchgraph.operator import pad_list

SPARSE_TYPES = (torch.float16, torch.bfloat16)

_TILE = 16
"""cuSPARSELt takes 16-bit matrices whose sides are multiples of this, at addresses that are too."""


def has_sparse_cores(device: torch.device) -> bool:
    is_ampere = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return is_ampere and torch.backends.cusparselt.is_available()


class SparseMatrix:
    """A compressed [outputs, inputs] matrix of one of `SPARSE_TYPES`, which is 2:4 along its inputs."""

    def __init__(self, matrix: Tensor, bias: Tensor | None = None) -> None:
        self._outputs = len(matrix)
        self._packed = torch._cslt_compress(_tiled(matrix))
        self._bias = None if bias is None else _tiled(bias)

    def linear(self, x: Tensor, algorithm: int = 0) -> Tensor:
        """As `functional.linear`."""
        rows = x.reshape(-1, x.shape[-1])
        # The sparse operand comes first, so this is the transposed product, stored transposed.
        product = torch._cslt_sparse_mm(
            self._packed, _tiled(rows).T, self._bias, transpose_result=True, alg_id=algorithm
        )
        return product[: len(rows), : self._outputs].reshape(*x.shape[:-1], self._outputs)

    def fastest_algorithm(self, x: Tensor) -> int:
        """cuSPARSELt times each of its kernels."""
        rows = _tiled(x.reshape(-1, x.shape[-1]))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*deprecated")  # Its successor differs between versions.
            return torch._cslt_sparse_mm_search(self._packed, rows.T, self._bias, transpose_result=True)


def patches(
    x: Tensor,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[tuple[int, int]],
    dilations: Sequence[int],
) -> Tensor:
    """What a convolution reads, as [batch, *positions, columns]. Four neighbouring columns are four channels.

    For a 1x1 convolution of a tensor with its channels last, nothing is copied.
    """
    x = x.movedim(1, -1)
    if any(map(any, pads)):
        x = functional.pad(x, pad_list([*pads, (0, 0)]))
    for axis, (taps, stride, dilation) in enumerate(zip(kernel, strides, dilations, strict=True), 1):
        x = x.unfold(axis, (taps - 1) * dilation + 1, stride)[..., ::dilation]
    return x.movedim(len(kernel) + 1, -1).flatten(len(kernel) + 1)


def _tiled(tensor: Tensor) -> Tensor:
    gaps = [(0, -size % _TILE) for size in tensor.shape]
    if any(map(any, gaps)):
        return functional.pad(tensor, pad_list(gaps)).contiguous()
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.storage_offset() * tensor.itemsize % _TILE else tensor

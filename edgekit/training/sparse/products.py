"""The three products of Fully Sparse Training (Xu et al., AAAI 2022).

With X the layer's unfolded input, W its 2:4 weight, and G the gradient of Y = W X:

    dL/dX = S(W') G         S keeps two of each four output channels
    dL/dW = (G E') X_s'     X_s is every other column of X, and E copies each into the next
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from edgekit.graph.sparsity import GROUP
from edgekit.torchgraph.sparse import SPARSE_TYPES, SparseMatrix, has_sparse_cores, patches
from edgekit.training.masks import two_of_four

_SHORT_ROW = 7
"""On rows this short, a CPU's bfloat16 convolution is slower than unfolding and one matrix product."""


@dataclass(frozen=True)
class Geometry:
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, shift: float) -> Tensor:
    result: Tensor = _Convolution.apply(*_autocast(x, weight, bias), geometry, shift)
    return result


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, sparse_cores: bool) -> Tensor:
    """Its columns are unrelated samples, so none can stand in for another, and dL/dW is exact."""
    result: Tensor = _Linear.apply(*_autocast(x, weight, bias), sparse_cores)
    return result


def backward_weight(weight: Tensor) -> Tensor:
    """Pruning the pruned weight again stays closer to it than a mask on the dense one would."""
    return weight if len(weight) % GROUP else weight * two_of_four(weight, axis=0)


def weight_gradient(x: Tensor, weight: Tensor, gradient: Tensor, geometry: Geometry, shift: float) -> Tensor:
    """A dense product of half the size: the convolution takes steps twice as long along each row."""
    kept, dropped = gradient[..., 0::2], gradient[..., 1::2]
    pairs = dropped.shape[-1]
    if pairs == kept.shape[-1]:
        folded = torch.add(kept, dropped, alpha=shift)
    else:  # The last column of an odd width has no partner.
        folded = kept.clone()
        folded[..., :pairs].add_(dropped, alpha=shift)
    strides = (*geometry.stride[:-1], 2 * geometry.stride[-1])
    if x.is_cpu and x.dtype == torch.bfloat16 and folded.shape[-1] <= _SHORT_ROW:
        pads = [(size, size) for size in geometry.padding]
        columns = patches(x, weight.shape[2:], strides, pads, geometry.dilation).flatten(0, -2)
        product = folded.movedim(1, -1).flatten(0, -2).T @ columns
        return torch.unflatten(product, 1, (*weight.shape[2:], -1)).movedim(-1, 1)
    return _backward(folded, x, weight, Geometry(strides, geometry.padding, geometry.dilation), 1)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, shift: float
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.geometry, ctx.shift = geometry, shift
        return torch.convolution(x, weight, bias, *_arguments(geometry))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), wants = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _backward(gradient, x, backward_weight(weight), ctx.geometry, 0) if wants[0] else None,
            weight_gradient(x, weight, gradient, ctx.geometry, ctx.shift) if wants[1] else None,
            gradient.sum([0, *range(2, gradient.ndim)]) if wants[2] else None,
            None,
            None,
        )


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, sparse_cores: bool) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.sparse_cores = sparse_cores and weight.dtype in SPARSE_TYPES and has_sparse_cores(weight.device)
        product = (
            SparseMatrix(weight, bias).linear(x) if ctx.sparse_cores else functional.linear(x, weight, bias)
        )
        return product.detach()  # Autograd lets no in-place activation change a view that was made in here.

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), wants = ctx.saved_tensors, ctx.needs_input_grad
        rows, of_input = gradient.reshape(-1, len(weight)), None
        if wants[0]:
            back, is_sparse = backward_weight(weight), ctx.sparse_cores and not len(weight) % GROUP
            of_input = SparseMatrix(back.T).linear(gradient) if is_sparse else gradient @ back
        of_weight = rows.T @ x.reshape(-1, x.shape[-1]) if wants[1] else None
        return of_input, of_weight, rows.sum(0) if wants[2] else None, None


def _arguments(geometry: Geometry) -> tuple[Any, ...]:
    """Not transposed, and of one group."""
    return geometry.stride, geometry.padding, geometry.dilation, False, [0] * len(geometry.stride), 1


def _backward(gradient: Tensor, x: Tensor, weight: Tensor, geometry: Geometry, operand: int) -> Tensor:
    wanted = [position == operand for position in range(3)]
    gradients = torch.ops.aten.convolution_backward(gradient, x, weight, None, *_arguments(geometry), wanted)
    result: Tensor = gradients[operand]
    return result


def _autocast(x: Tensor, *others: Tensor | None) -> list[Tensor | None]:
    """Before the product, so that its backward pass meets one type."""
    if not torch.is_autocast_enabled(x.device.type) or x.dtype == torch.float64:
        return [x, *others]
    dtype = torch.get_autocast_dtype(x.device.type)
    return [None if tensor is None else tensor.to(dtype) for tensor in (x, *others)]

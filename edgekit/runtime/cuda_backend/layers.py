"""Weight layers, each run by a dense kernel or by the sparse product, whichever is the faster."""

import logging
from collections.abc import Callable, Hashable
from functools import partial
from typing import Literal, TypeAlias

import onnx_ir as ir
import torch
from torch import Tensor
from torch.nn import functional

from edgekit.graph.layers import Layer
from edgekit.graph.nodes import attribute
from edgekit.graph.windows import Window
from edgekit.runtime.cuda_backend.replay import Replay
from edgekit.torchgraph.module import OPERATORS
from edgekit.torchgraph.sparse import SPARSE_TYPES, SparseMatrix, has_sparse_cores, patches

SparseUse: TypeAlias = Literal["timed", "always", "never"]
Timings: TypeAlias = dict[Hashable, int | None]
"""For each kind of layer and input, cuSPARSELt's best algorithm, or None if the dense kernel is faster."""

_CALLS_PER_TRIAL = 4
_TRIALS = 7
_MOST_DISAGREEMENT = 0.02

_log = logging.getLogger(__name__)


class WeightLayer:
    """`weight` and `bias` are on the GPU, in the type to work in. The result has the input's type."""

    def __init__(
        self, layer: Layer, weight: Tensor, bias: Tensor | None, use: SparseUse, timings: Timings
    ) -> None:
        self._node, self._use, self._timings = layer.node, use, timings
        self._is_convolution = layer.op_type == "Conv"
        weight = weight.T if layer.output_axis else weight
        channels_last = weight.movedim(1, -1).contiguous()
        self._weight, self._bias = channels_last.movedim(-1, 1), bias
        self._sparse: SparseMatrix | None = None
        is_wanted = use != "never" and layer.sparsity != "dense" and weight.dtype in SPARSE_TYPES
        self._matrix = channels_last.flatten(1) if is_wanted and has_sparse_cores(weight.device) else None

    def __call__(self, x: Tensor) -> Tensor:
        narrow = x.to(self._weight.dtype)
        algorithm = self._algorithm(narrow)
        return (self._dense(narrow) if algorithm is None else self._sparse_product(narrow, algorithm)).to(
            x.dtype
        )

    def kernel(self, x: Tensor) -> str:
        precision = "fp16" if self._weight.dtype == torch.float16 else "fp32"
        is_dense = self._algorithm(x.to(self._weight.dtype)) is None
        return f"torch {self._node.op_type} {precision}" if is_dense else f"cuSPARSELt 2:4 {precision}"

    def _dense(self, x: Tensor) -> Tensor:
        if not self._is_convolution:
            return functional.linear(x, self._weight, self._bias)
        result = OPERATORS["Conv"](self._node, x, self._weight, self._bias)
        assert isinstance(result, Tensor)
        return result

    def _rows(self, x: Tensor) -> Tensor:
        if not self._is_convolution:
            return x
        window = Window.of(self._node, self._weight.shape[2:], x.shape[2:])
        return patches(x, self._weight.shape[2:], window.strides, window.pads, window.dilations)

    def _compressed(self) -> SparseMatrix:
        assert self._matrix is not None
        self._sparse = self._sparse or SparseMatrix(self._matrix, self._bias)
        return self._sparse

    def _sparse_product(self, x: Tensor, algorithm: int) -> Tensor:
        product = self._compressed().linear(self._rows(x), algorithm)
        return product.movedim(-1, 1) if self._is_convolution else product

    def _algorithm(self, x: Tensor) -> int | None:
        if self._matrix is None or not x.numel():
            return None
        window = Window.of(self._node, self._weight.shape[2:], x.shape[2:]) if self._is_convolution else None
        kind = self._weight.shape, self._bias is None, window, x.shape
        if kind not in self._timings:
            self._timings[kind] = self._choose(x)
        return self._timings[kind]

    def _choose(self, x: Tensor) -> int | None:
        """On noise, since a GPU is faster on zeros. It leaves the caller's random numbers alone."""
        noise = torch.empty_like(x).normal_(generator=torch.Generator(x.device).manual_seed(0))
        if self._use == "always":
            return self._compressed().fastest_algorithm(self._rows(noise))
        dense = partial(self._dense, noise)
        try:
            algorithm = self._compressed().fastest_algorithm(self._rows(noise))
            sparse = partial(self._sparse_product, noise, algorithm)
            wanted = dense().float()
            if not (sparse() - wanted).norm() <= _MOST_DISAGREEMENT * wanted.norm():
                raise RuntimeError("its result is not the dense kernel's")
        except RuntimeError as error:
            _log.warning("layer '%s' stays dense, since cuSPARSELt failed on it: %s", self._node.name, error)
            return None
        return algorithm if _is_faster(sparse, dense) else None


def is_plain_product(node: ir.Node) -> bool:
    settings = {"transA": 0, "alpha": 1, "beta": 1}
    return all(attribute(node, name, usual) == usual for name, usual in settings.items())


def _is_faster(first: Callable[[], Tensor], second: Callable[[], Tensor]) -> bool:
    """As they will run: in a graph, without the host's share. They take turns."""

    def repeat(function: Callable[[], Tensor]) -> None:
        for _ in range(_CALLS_PER_TRIAL):
            function()

    replays = [Replay(partial(repeat, function)) for function in (first, second)]
    firsts, seconds = zip(*([replay.seconds() for replay in replays] for _ in range(_TRIALS)), strict=True)
    return bool(min(firsts) < min(seconds))

"""A layer while it trains: its class is swapped for one whose weight is masked whenever it is read.

The parameter and its mask take the names that `torch.nn.utils.prune` gives them, so export reads a state dict
as it is, and a plain model refuses to load the dense weights by mistake.
"""

import functools
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.training.masks import two_of_four
from edgekit.training.sparse import products
from edgekit.training.sparse.rounding import rounded_input, rounded_weight

Method: TypeAlias = Literal["fixed", "srste", "fst", "dense"]

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


@dataclass(frozen=True)
class Plan:
    method: Method
    decay: float
    shift: float
    paired: bool
    quantise: bool
    sparse_cores: bool
    is_frozen: bool = False

    @property
    def mask_moves(self) -> bool:
        return self.method in ("srste", "fst") and not self.is_frozen


class MaskedLayer(nn.Module):
    """Comes before the layer's own class."""

    plan: Plan
    weight_name: str

    @property
    def stored_weight(self) -> nn.Parameter:
        weight: nn.Parameter = getattr(self, f"{self.weight_name}_orig")
        return weight

    @property
    def mask(self) -> Tensor:
        """That of the latest pass."""
        mask: Tensor = getattr(self, f"{self.weight_name}_mask")
        return mask

    def masked_weight(self) -> Tensor:
        weight, plan = self.stored_weight, self.plan
        if _is_being_exported():
            return weight * self.mask.to(weight.dtype)  # The exporter of torch 2.11 cannot promote it.
        if plan.mask_moves:
            self.mask.copy_(two_of_four(weight, plan.paired))
            masked = weight - weight.detach() * ~self.mask  # The pruned weights get their gradients too.
        else:
            masked = weight.masked_fill(~self.mask, 0)
        return rounded_weight(masked) if plan.quantise and self.training else masked

    def layer_input(self, x: Tensor, holds_tokens: bool = False) -> Tensor:
        return rounded_input(x, holds_tokens) if self.plan.quantise and self.training else x

    @property
    def is_fully_sparse(self) -> bool:
        return self.plan.method == "fst" and torch.is_grad_enabled() and not _is_being_exported()


class _Convolution(MaskedLayer):
    def _conv_forward(self: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        x, padding = self.layer_input(input), self.padding
        if not self.is_fully_sparse:
            dense: Tensor = super()._conv_forward(x, weight, bias)  # type: ignore[misc]
            return dense
        is_batched = x.ndim == weight.ndim
        x = x if is_batched else x[None]
        if isinstance(padding, str) or self.padding_mode != "zeros":
            mode = "constant" if self.padding_mode == "zeros" else self.padding_mode
            x = functional.pad(x, self._reversed_padding_repeated_twice, mode)
            padding = [0] * len(self.stride)
        geometry = products.Geometry(self.stride, padding, self.dilation)
        result = products.convolve(x, weight, bias, geometry, self.plan.shift)
        return result if is_batched else result[0]


class _Linear(MaskedLayer):
    bias: Tensor | None

    def forward(self, input: Tensor) -> Tensor:
        x, weight = self.layer_input(input, holds_tokens=input.ndim > 2), self.masked_weight()
        if self.is_fully_sparse:
            return products.linear(x, weight, self.bias, self.plan.sparse_cores)
        return functional.linear(x, weight, self.bias)


def weight_name(module: nn.Module) -> str | None:
    """None unless it is a layer that export compresses."""
    if isinstance(module, nn.MultiheadAttention):
        return "in_proj_weight"
    return "weight" if isinstance(module, (nn.Linear, *CONVOLUTIONS)) else None


def convert(module: nn.Module, plan: Plan) -> None:
    """The parameter stays the same object, so an optimiser that has it still does."""
    name = weight_name(module)
    assert name is not None
    weight = module.get_parameter(name)
    mask = torch.ones_like(weight, dtype=torch.bool)
    if plan.method != "dense":
        mask.copy_(two_of_four(weight, plan.paired))
    _rename(module, name, f"{name}_orig")
    module.register_buffer(f"{name}_mask", mask)
    module.__class__ = _masked_class(type(module), name)  # type: ignore[arg-type]
    module.plan = plan  # type: ignore[assignment]


@torch.no_grad()
def restore(layer: MaskedLayer) -> None:
    """Leaves the layer's own class, with zeros in its weight."""
    name, weight = layer.weight_name, layer.masked_weight()
    layer.stored_weight.copy_(rounded_weight(weight) if layer.plan.quantise else weight)
    delattr(layer, f"{name}_mask")
    del layer.plan
    layer.__class__ = type(layer).__bases__[-1]
    _rename(layer, f"{name}_orig", name)


@functools.cache
def _masked_class(own: type[nn.Module], name: str) -> type[MaskedLayer]:
    """A layer that works out its product in some other way still reads the masked weight."""
    first: type[MaskedLayer] = MaskedLayer
    if issubclass(own, CONVOLUTIONS):
        first = _Convolution
    elif own.forward is nn.Linear.forward:
        first = _Linear
    members = {name: property(MaskedLayer.masked_weight), "weight_name": name}
    return type(f"Masked{own.__name__}", (first, own), members)


def _rename(module: nn.Module, old: str, new: str) -> None:
    """In place, since an optimiser's state dict goes by the order of the parameters."""
    module._parameters = {new if name == old else name: value for name, value in module._parameters.items()}


def _is_being_exported() -> bool:
    is_exporting = getattr(torch.compiler, "is_exporting", bool)  # From torch 2.7.
    return bool(is_exporting() or torch.onnx.is_in_onnx_export() or torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]

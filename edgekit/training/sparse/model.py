"""Making a whole model train 2:4, and making it plain again."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, get_args

import torch
from torch import nn
from torch.optim import Optimizer

from edgekit.bundle import Preprocessing
from edgekit.errors import EdgekitError, ModelError
from edgekit.graph.sparsity import GROUP
from edgekit.training.sparse.layer import MaskedLayer, Method, Plan, convert, restore, weight_name

if TYPE_CHECKING:
    from edgekit.data import Data
    from edgekit.progress import ProgressDisplay

DECAY = 2e-4
"""SR-STE's own (Zhou et al., 2021), which is for SGD."""


@dataclass(frozen=True)
class Conversion:
    sparse: tuple[str, ...]
    """The layers that train 2:4."""
    dense: Mapping[str, str]
    """The others, each with the reason."""


def sparsify(
    model: nn.Module,
    optimiser: Optimizer | None,
    method: Method = "srste",
    *,
    keep_dense: Collection[str] = (),
    decay: float = DECAY,
    shift: float = 1.0,
    paired: bool = False,
    quantise: bool = False,
    sparse_cores: bool = False,
    calib: "Data | None" = None,
    preprocessing: Preprocessing | Mapping[str, Any] | None = None,
    progress: "ProgressDisplay | None" = None,
) -> Conversion:
    """Makes the model's convolutions and linear layers train 2:4, in place. Train it as before.

    Call it before wrapping the model in DistributedDataParallel, and before loading a sparse checkpoint.
    `optimiser` is None only if `edgekit.training.train` will make it, or the model will not be trained.
    With `calib`, the layers start from the one-shot solver's weights, and not from their largest ones.
    """
    plan = Plan(method, decay, shift, paired, quantise, sparse_cores)
    _check(model, optimiser, plan)
    layers = {name: module for name, module in model.named_modules() if weight_name(module)}
    patterns = [keep_dense] if isinstance(keep_dense, str) else keep_dense
    for pattern in patterns:
        if not any(_matches(name, pattern) for name in layers):
            raise ModelError(f"no layer is called {pattern!r}; the model has {', '.join(layers)}")
    owners = Counter(weight for module in model.modules() for weight in module.parameters(recurse=False))
    untouched = {name: why for name, layer in layers.items() if (why := _why_untouched(layer, owners))}
    dense = {
        name: why
        for name, layer in layers.items()
        if (why := untouched.get(name) or _why_dense(name, layer, plan, patterns))
    }
    sparse = [name for name in layers if name not in dense]
    if not sparse and method != "dense":
        reasons = "; ".join(dict.fromkeys(dense.values())) or "it has no convolution or linear layer"
        raise ModelError(f"no layer of this model can be 2:4: {reasons}")
    if calib is not None and sparse:
        from edgekit.training.sparse.start import start_from_solver

        start_from_solver(model, sparse, calib, preprocessing, paired, progress)
    for name, layer in layers.items():
        if name not in dense:
            convert(layer, plan)
        elif quantise and name not in untouched:
            convert(layer, replace(plan, method="dense"))
    if optimiser is not None:
        decay_pruned_weights(model, optimiser)
    return Conversion(tuple(sparse), dense)


def decay_pruned_weights(model: nn.Module, optimiser: Optimizer) -> None:
    """Has each step add SR-STE's term, decay * (1 - M) * W, to the gradient.

    In the backward pass it would count once for each accumulated batch, and vanish under a loss scale.
    """
    layers = masked_layers(model)

    @torch.no_grad()
    def add_decay(*_: object) -> None:
        stepped = {weight for group in optimiser.param_groups for weight in group["params"]}
        # A fused optimiser is given gradients that are still scaled, and the scale.
        scale = getattr(optimiser, "grad_scale", None)
        for layer in layers:
            if isinstance(layer, MaskedLayer) and layer.plan.mask_moves:
                weight = layer.stored_weight
                if weight.grad is not None and weight in stepped:
                    pruned = weight * ~layer.mask
                    weight.grad.add_(pruned if scale is None else pruned * scale, alpha=layer.plan.decay)

    if layers:
        optimiser.register_step_pre_hook(add_decay)


def freeze_masks(model: nn.Module) -> None:
    """Stops the masks from moving, so that the last steps and the batch norms settle on one network."""
    for layer in masked_layers(model):
        layer.plan = replace(layer.plan, is_frozen=True)


def finish(model: nn.Module) -> None:
    """Undoes `sparsify`, and leaves the zeros in the weights."""
    for layer in masked_layers(model):
        restore(layer)


def masked_layers(model: nn.Module) -> list[MaskedLayer]:
    return [module for module in model.modules() if isinstance(module, MaskedLayer)]


def _check(model: nn.Module, optimiser: Optimizer | None, plan: Plan) -> None:
    if not isinstance(optimiser, Optimizer | None):
        raise EdgekitError(
            f"the optimiser is {optimiser!r}; call sparsify(model, optimiser, method), "
            "with None for the optimiser if edgekit.training.train will make it"
        )
    if plan.method not in get_args(Method):
        raise EdgekitError(f"the method is {plan.method!r}, expected one of {', '.join(get_args(Method))}")
    if not (0 <= plan.decay < math.inf and 0 <= plan.shift <= 1):
        raise EdgekitError("the decay must not be negative, and the shift must be from 0 to 1")
    if plan.sparse_cores and plan.method != "fst":
        raise EdgekitError("sparse_cores needs a backward pass that is 2:4 too; use the method 'fst'")
    if isinstance(model, torch.jit.ScriptModule | nn.parallel.DistributedDataParallel):
        raise ModelError("the model is already scripted or distributed; call sparsify before that")
    if masked_layers(model):
        raise ModelError("the model already trains sparse; call finish(model) before changing the method")


def _matches(name: str, pattern: str) -> bool:
    """A module's name stands for all that is inside it."""
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")


def _why_untouched(layer: nn.Module, owners: Mapping[nn.Parameter, int]) -> str | None:
    weight = dict(layer.named_parameters(recurse=False)).get(weight_name(layer) or "")
    if type(weight) is not nn.Parameter:
        return "its weight is not one plain parameter"
    return "its weight is tied to another module's" if owners[weight] > 1 else None


def _why_dense(name: str, layer: nn.Module, plan: Plan, patterns: Collection[str]) -> str | None:
    outputs, inputs = layer.get_parameter(weight_name(layer) or "").shape[:2]
    if plan.method == "dense" or any(_matches(name, pattern) for pattern in patterns):
        return "asked for"
    if getattr(layer, "groups", 1) > 1:
        return "sparse kernels do not take grouped convolutions"
    if inputs % GROUP:
        return f"{inputs} input channels do not split into groups of {GROUP}"
    return f"{outputs} output channels do not split into pairs" if plan.paired and outputs % 2 else None

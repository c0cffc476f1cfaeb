"""Giving a module the weights that export's one-shot solver finds for it."""

import logging
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from edgekit.bundle import Preprocessing
from edgekit.calibration.running import Values
from edgekit.data import Data, open_dataset
from edgekit.export.compressor import Compressor
from edgekit.export.samples import divide
from edgekit.export.solver import Form
from edgekit.export.sources import Request, load_source
from edgekit.export.units import Unit, find_units
from edgekit.graph.layers import sized_layers
from edgekit.progress import ProgressDisplay
from edgekit.runtime.threads import default_threads

_log = logging.getLogger(__name__)


def start_from_solver(
    model: nn.Module,
    names: Collection[str],
    calib: Data,
    preprocessing: Preprocessing | Mapping[str, Any] | None,
    paired: bool,
    progress: ProgressDisplay | None,
) -> None:
    """The solver works on the exported graph, whose layers have the names of their modules."""
    source = load_source(Request(model, preprocessing=preprocessing, calib=calib))
    data = open_dataset(calib, source.inputs, source.preprocessing)
    call, units = data[0].inputs, find_units(source.model.graph)
    sized = sized_layers(source.model, {name: array.shape for name, array in call.items()})
    macs = {layer.name: layer.macs for layer in sized}
    found = [name for name in names if name in units and _is_scaled(units[name], model.get_submodule(name))]
    if missed := [name for name in names if name not in found]:
        _log.warning(
            "pruned by magnitude, since the graph does not hold their weights: %s", ", ".join(missed)
        )
    forms = dict.fromkeys(found, Form("fp32", "paired" if paired else "2:4"))
    with threadpool_limits(default_threads(), "blas"):
        fitted = divide(data, None, sum(macs.values())).fitted
        display = progress or ProgressDisplay(shown=False)
        compressor = Compressor(source.model, fitted, macs, lambda *_: 0.0, display)
        compressor.solve(forms, {})
        solved = find_units(compressor.assemble(forms).graph)
    norms = _following_norms(model, call)
    for name in found:
        layer = model.get_submodule(name)
        _install(layer, norms.get(layer), units[name], solved[name])


def _matrix(layer: Any) -> Tensor:
    weight: Tensor = layer.weight.detach().cpu().double()
    return weight.movedim(1, -1).flatten(1)


def _gains(unit: Unit, layer: nn.Module) -> Tensor:
    """What each row was multiplied by when a batch norm was folded into it."""
    own = _matrix(layer)
    return ((torch.tensor(unit.layer.matrix) * own).sum(1) / own.square().sum(1)).nan_to_num(0)


def _is_scaled(unit: Unit, layer: nn.Module) -> bool:
    if not hasattr(layer, "weight") or _matrix(layer).shape != unit.layer.matrix.shape:
        return False
    folded = _matrix(layer) * _gains(unit, layer)[:, None]
    return bool((folded - torch.tensor(unit.layer.matrix)).norm() <= 1e-3 * folded.norm())


@torch.no_grad()
def _install(layer: Any, norm: Any, before: Unit, after: Unit) -> None:
    gains, weight = _gains(before, layer), layer.weight
    is_live = gains != 0
    matrix = torch.where(is_live[:, None], torch.tensor(after.layer.matrix) / gains[:, None], _matrix(layer))
    weight.copy_(matrix.view(weight.movedim(1, -1).shape).movedim(-1, 1))
    shift = torch.where(is_live, torch.tensor(after.bias - before.bias) / gains, 0).to(weight)
    if layer.bias is not None:
        layer.bias += shift
    elif norm is not None:
        norm.running_mean -= shift


def _following_norms(model: nn.Module, call: Values) -> dict[nn.Module, nn.Module]:
    """For each module whose result goes straight into a batch norm, that norm."""
    writers: dict[Tensor, nn.Module] = {}
    norms: dict[nn.Module, nn.Module] = {}

    def note(module: nn.Module, inputs: tuple[Any, ...], result: object) -> None:
        if getattr(module, "running_mean", None) is not None and inputs and inputs[0] in writers:
            norms[writers[inputs[0]]] = module
        if isinstance(result, Tensor):
            writers.setdefault(result, module)

    with ExitStack() as hooks:
        for module in model.modules():
            hooks.enter_context(module.register_forward_hook(note))
            hooks.callback(partial(setattr, module, "training", module.training))
        device = next(model.parameters()).device
        with torch.no_grad():
            model.eval()(*(torch.tensor(array, device=device) for array in call.values()))
    return norms

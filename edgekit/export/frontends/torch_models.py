"""Every form of model that goes through torch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from edgekit.bundle import Preprocessing
from edgekit.errors import ModelError
from edgekit.export.examples import Example
from edgekit.export.frontends import checkpoints, timm_models, tracing
from edgekit.export.frontends.foreign import first_line
from edgekit.export.frontends.hub_models import HubModel
from edgekit.export.frontends.reading import HUB, TIMM, Reading
from edgekit.export.frontends.user_code import importable, load_object, names_code

ExampleFinder = Callable[[list[str], Preprocessing | None], Example]
"""From the names of a module's arguments, and the preprocessing that it states."""


def read_torch(model: Any, weights: Path | None, trust_pickle: bool, find_example: ExampleFinder) -> Reading:
    module = open_module(model, weights, trust_pickle) if isinstance(model, str) else model
    if isinstance(module, torch.export.ExportedProgram):
        return Reading(tracing.program_to_onnx(module))
    if not isinstance(module, torch.nn.Module):
        raise ModelError(
            f"the model is a {type(module).__name__}; give a torch.nn.Module, an ONNX file or 'timm:NAME'"
        )
    stated = (
        module.preprocessing if isinstance(module, HubModel) else timm_models.stated_preprocessing(module)
    )
    graph = tracing.module_to_onnx(module, find_example(tracing.argument_names(module), stated))
    if isinstance(module, HubModel):
        return Reading(graph, stated, module.class_names, module.box_format(graph))
    return Reading(graph, stated, timm_models.stated_class_names(module))


def open_module(reference: str, weights: Path | None, trust_pickle: bool) -> Any:
    if reference.startswith(TIMM):
        return timm_models.timm_module(reference.removeprefix(TIMM), weights)
    if reference.startswith(HUB):
        return HubModel(reference.removeprefix(HUB))
    if names_code(reference):
        module = _build(reference)
        if weights is not None:
            checkpoints.load_state(module, checkpoints.read_state(weights), weights)
        return module
    path = Path(reference)
    if path.suffix.lower() == ".pt2":
        return checkpoints.read_program(path)
    return checkpoints.read_module(path, trust_pickle)


def _build(reference: str) -> torch.nn.Module:
    factory = load_object(reference)
    try:
        with importable(Path(reference.rpartition(":")[0]).parent):
            module = factory if isinstance(factory, torch.nn.Module) else factory()
    except Exception as error:  # The user's own code.
        raise ModelError(
            f"{reference} fails ({type(error).__name__}: {first_line(error)}); "
            "name a function or class that builds the model without arguments"
        ) from error
    if not isinstance(module, torch.nn.Module):
        raise ModelError(f"{reference} returns a {type(module).__name__}; make it return a torch.nn.Module")
    return module

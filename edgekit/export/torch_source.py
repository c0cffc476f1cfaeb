"""Torch modules and timm models as ONNX graphs."""

import contextlib
import inspect
import io
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch.utils import _pytree as pytree

from edgekit.arrays import Array
from edgekit.bundle import Preprocessing, compare_output
from edgekit.calibration.running import Slice
from edgekit.errors import ModelError
from edgekit.graph.io import read_model, serialize
from edgekit.graph.nodes import name_of, names_of
from edgekit.graph.simplify import OPSET

_MAX_CONVERSION_ERROR = 0.01


def is_module(model: object) -> bool:
    return isinstance(model, torch.nn.Module)


def timm_module(name: str) -> torch.nn.Module:
    import timm

    try:
        with _quietly():
            module: torch.nn.Module = timm.create_model(name, pretrained=True, exportable=True)
    except Exception as error:  # An unknown name, or anything that a download can meet.
        raise ModelError(
            f"cannot load timm:{name} ({_first_line(error)}); "
            "check the name against timm.list_pretrained(), and the network"
        ) from error
    return module


def stated_preprocessing(module: torch.nn.Module) -> Preprocessing | None:
    """timm's models carry theirs."""
    config = getattr(module, "pretrained_cfg", None)
    if not isinstance(config, Mapping) or not {"input_size", "mean", "std"} <= config.keys():
        return None
    channels, height, width = config["input_size"]
    fit = {"center": "crop", "squash": "stretch"}.get(config.get("crop_mode", "center"))
    if channels not in (1, 3) or fit is None:
        return None
    return Preprocessing.model_validate(
        {
            "height": height,
            "width": width,
            "fit": fit,
            "color": "rgb" if channels == 3 else "gray",
            "scale": 1 / 255,
            "mean": config["mean"],
            "std": config["std"],
            "crop_fraction": min(config.get("crop_pct") or 1.0, 1.0),
            "interpolation": config.get("interpolation", "bilinear"),
        }
    )


def stated_class_names(module: torch.nn.Module) -> tuple[str, ...]:
    """Those of a timm model that still has the classifier it was published with."""
    config = getattr(module, "pretrained_cfg", None)
    if not isinstance(config, Mapping) or config.get("num_classes") != getattr(module, "num_classes", None):
        return ()
    if config.get("label_names"):
        return tuple(map(str, config["label_names"]))
    from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset

    subset = infer_imagenet_subset(module)
    descriptions = ImageNetInfo(subset).label_descriptions() if subset else []
    return tuple(description.split(",")[0] for description in descriptions)


def argument_names(module: torch.nn.Module) -> list[str]:
    return list(inspect.signature(module.forward).parameters)


def module_to_onnx(module: torch.nn.Module, example: Sequence[Array] | Mapping[str, Array]) -> ir.Model:
    """The module in evaluation mode, with a free batch axis if it allows one. It is left unchanged."""
    with _evaluating(module), _quietly():
        expected = _run(module, example)
        try:
            doubled = pytree.tree_map(lambda array: np.concatenate([array, array]), example)
            model = _convert(module, doubled, free_batch=True)
            _confirm(model, example, expected)
        except (ModelError, ValueError):
            model = _convert(module, example, free_batch=False)
            _confirm(model, example, expected)
    return model


def _arguments(module: torch.nn.Module, example: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    device = next(module.parameters(), torch.empty(0)).device
    tensors = pytree.tree_map(lambda array: torch.tensor(array, device=device), example)
    return ((), dict(tensors)) if isinstance(tensors, Mapping) else (tuple(tensors), {})


def _run(module: torch.nn.Module, example: Any) -> list[Array]:
    positional, named = _arguments(module, example)
    try:
        with torch.no_grad():
            outputs = pytree.tree_leaves(module(*positional, **named))
    except Exception as error:  # The user's own code.
        shapes = [f"{array.dtype} {list(array.shape)}" for array in pytree.tree_leaves(example)]
        raise ModelError(
            f"the module does not run on {', '.join(shapes)} ({_first_line(error)}); "
            "give example_inputs that it takes"
        ) from error
    return [output.cpu().numpy() for output in outputs if isinstance(output, torch.Tensor)]


def _convert(module: torch.nn.Module, example: Any, free_batch: bool) -> ir.Model:
    positional, named = _arguments(module, example)
    shapes, batch = torch.export.ShapesCollection(), torch.export.Dim("batch")  # type: ignore[no-untyped-call]
    for tensor in pytree.tree_leaves((positional, named)):
        shapes[tensor] = {0: batch}
    try:
        program = torch.onnx.export(
            module,
            positional,
            kwargs=named,
            dynamo=True,
            opset_version=OPSET,
            dynamic_shapes=shapes.dynamic_shapes(module, positional, named) if free_batch else None,  # type: ignore[no-untyped-call]
            optimize=False,
            verbose=False,
        )
    except Exception as error:
        raise ModelError(
            f"torch cannot export the module ({_first_line(error.__cause__ or error)}); "
            "make it pass torch.export.export, or give an ONNX file"
        ) from error
    assert program is not None
    outputs = program.model.graph.outputs
    for position, value in enumerate(outputs):
        if not value.is_graph_input():
            value.name = "output" if len(outputs) == 1 else f"output_{position}"
    _name_layers_after_modules(program.model.graph)
    ir.passes.common.NameFixPass()(program.model)
    return read_model(serialize(program.model))


def _name_layers_after_modules(graph: ir.Graph) -> None:
    """So that reports say "layer1.0.conv1", and not "node_conv2d_7"."""
    for node in graph:
        weight = node.inputs[1] if node.op_type in ("Conv", "Gemm", "MatMul") else None
        if weight is not None and (transpose := weight.producer()) and transpose.op_type == "Transpose":
            weight = transpose.inputs[0]
        if weight is not None and weight.is_initializer():
            node.name = name_of(weight).removesuffix(".weight")


def _confirm(model: ir.Model, example: Any, expected: list[Array]) -> None:
    inputs, outputs = names_of(model.graph.inputs), names_of(model.graph.outputs)
    by_name = isinstance(example, Mapping) and set(example) == set(inputs)
    feed = example if by_name else dict(zip(inputs, pytree.tree_leaves(example), strict=False))
    actual = Slice(model, inputs, outputs)(feed)
    for name, wanted in zip(outputs, expected, strict=False):
        difference = compare_output(np.atleast_1d(wanted), np.atleast_1d(actual[name]))
        if difference.error > _MAX_CONVERSION_ERROR:
            raise ModelError(
                f"the graph that torch exported differs from the module by {difference} in '{name}'; "
                "remove randomness and hidden state from its forward method"
            )


@contextlib.contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for part, training in modes.items():
            part.training = training


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns, logs and prints about its own internals, even when it succeeds."""
    level, sink = logging.root.manager.disable, io.StringIO()
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(sink), contextlib.redirect_stderr(sink):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def _first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)

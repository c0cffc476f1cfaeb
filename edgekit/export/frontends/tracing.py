"""Torch modules, TorchScript and exported programs as ONNX graphs."""

import contextlib
import inspect
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch.utils import _pytree as pytree

from edgekit.arrays import Array
from edgekit.bundle import compare_output
from edgekit.calibration.running import Slice
from edgekit.errors import ModelError
from edgekit.export.frontends.foreign import first_line, quietly
from edgekit.graph.io import read_model, serialize
from edgekit.graph.nodes import name_of, names_of
from edgekit.graph.simplify import OPSET

_MAX_CONVERSION_ERROR = 0.01
_EXPORTER: dict[str, Any] = {"dynamo": True, "opset_version": OPSET, "optimize": False, "verbose": False}


def argument_names(module: torch.nn.Module) -> list[str]:
    if isinstance(module, torch.jit.ScriptModule):
        method: Any = module.forward
        return [argument.name for argument in method.schema.arguments[1:]]
    return list(inspect.signature(module.forward).parameters)


def program_to_onnx(program: torch.export.ExportedProgram) -> ir.Model:
    """Its free axes stay free."""
    with quietly():
        return _finished(_exported(lambda: torch.onnx.export(program, **_EXPORTER).model))  # type: ignore[union-attr]


def module_to_onnx(module: torch.nn.Module, example: Sequence[Array] | Mapping[str, Array]) -> ir.Model:
    """The module in evaluation mode, with a free batch axis if it allows one. It is left unchanged."""
    with _evaluating(module), quietly():
        keys, expected = _run(module, example)
        try:
            doubled = pytree.tree_map(lambda array: np.concatenate([array, array]), example)
            model = _convert(module, doubled, free_batch=True)
            confirm_graph(model, example, expected)
        except (ModelError, ValueError):
            model = _convert(module, example, free_batch=False)
            confirm_graph(model, example, expected)
    _name_outputs(model, keys)
    return model


def _name_outputs(model: ir.Model, keys: Sequence[str]) -> None:
    """After a dict's keys or a named tuple's fields, unless that would be ambiguous."""
    inputs, outputs = names_of(model.graph.inputs), model.graph.outputs
    if (
        all(keys)
        and len(set(keys) - set(inputs)) == len(outputs)
        and not set(inputs) & set(names_of(outputs))
    ):
        for value, key in zip(outputs, keys, strict=False):
            value.name = key
        ir.passes.common.NameFixPass()(model)


def _arguments(module: torch.nn.Module, example: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    device = next(module.parameters(), torch.empty(0)).device
    tensors = pytree.tree_map(lambda array: torch.tensor(array, device=device), example)
    return ((), dict(tensors)) if isinstance(tensors, Mapping) else (tuple(tensors), {})


def _run(module: torch.nn.Module, example: Any) -> tuple[list[str], list[Array]]:
    """Each output's key, which is empty if it has none, and its value."""
    positional, named = _arguments(module, example)
    try:
        with torch.no_grad():
            leaves = pytree.tree_leaves_with_path(module(*positional, **named))
    except Exception as error:  # The user's own code.
        shapes = [f"{array.dtype} {list(array.shape)}" for array in pytree.tree_leaves(example)]
        raise ModelError(
            f"the module does not run on {', '.join(shapes)} ({first_line(error)}); "
            "give example_inputs or a --shape that it takes"
        ) from error
    outputs = [(path, leaf) for path, leaf in leaves if isinstance(leaf, torch.Tensor)]
    keys = [
        str(getattr(path[-1], "key", getattr(path[-1], "name", ""))) if path else "" for path, _ in outputs
    ]
    return keys, [output.detach().cpu().numpy() for _, output in outputs]


def _convert(module: torch.nn.Module, example: Any, free_batch: bool) -> ir.Model:
    convert = _convert_script if isinstance(module, torch.jit.ScriptModule) else _convert_eager
    return _finished(_exported(lambda: convert(module, *_arguments(module, example), free_batch)))


def _convert_eager(module: torch.nn.Module, positional: Any, named: Any, free_batch: bool) -> ir.Model:
    shapes, batch = torch.export.ShapesCollection(), torch.export.Dim("batch")  # type: ignore[no-untyped-call]
    for tensor in pytree.tree_leaves((positional, named)):
        shapes[tensor] = {0: batch}
    free = shapes.dynamic_shapes(module, positional, named) if free_batch else None  # type: ignore[no-untyped-call]
    program = torch.onnx.export(module, positional, kwargs=named, dynamic_shapes=free, **_EXPORTER)
    assert program is not None
    return program.model


def _convert_script(module: torch.nn.Module, positional: Any, named: Any, free_batch: bool) -> ir.Model:
    """Only torch's older exporter reads TorchScript."""
    known = argument_names(module)
    names = [name for name in known if name in named] or known[: len(positional)]
    written: Any = io.BytesIO()
    torch.onnx.export(
        module,
        positional or tuple(named[name] for name in names),
        written,
        dynamo=False,
        opset_version=OPSET,
        input_names=names,
        dynamic_axes={name: {0: "batch"} for name in names} if free_batch else None,
    )
    return read_model(written.getvalue())


def _exported(export: Callable[[], ir.Model]) -> ir.Model:
    try:
        return export()
    except Exception as error:
        raise ModelError(
            f"torch cannot export the module ({first_line(error.__cause__ or error)}); "
            "make it pass torch.export.export, or give an ONNX file"
        ) from error


def _finished(model: ir.Model) -> ir.Model:
    outputs = model.graph.outputs
    for position, value in enumerate(outputs):
        if not value.is_graph_input():
            value.name = "output" if len(outputs) == 1 else f"output_{position}"
    _name_layers_after_modules(model.graph)
    ir.passes.common.NameFixPass()(model)
    return read_model(serialize(model))


def _name_layers_after_modules(graph: ir.Graph) -> None:
    """So that reports say "layer1.0.conv1", and not "node_conv2d_7"."""
    for node in graph:
        weight = node.inputs[1] if node.op_type in ("Conv", "Gemm", "MatMul") else None
        # A pruned weight is a product with its mask.
        while weight is not None and (maker := weight.producer()) and maker.op_type in ("Transpose", "Mul"):
            weight = next((v for v in maker.inputs if v and name_of(v).endswith("_orig")), maker.inputs[0])
        if weight is not None and weight.is_initializer():
            node.name = name_of(weight).removesuffix("_orig").removesuffix(".weight")


def confirm_graph(model: ir.Model, example: Any, expected: list[Array]) -> None:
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

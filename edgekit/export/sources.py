"""Whatever was given as the model, as one simplified ONNX graph."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from edgekit.bundle import Preprocessing, TensorSpec
from edgekit.bundle.plain import PREPROCESSING_KEY, stated_preprocessing, tensor_specs
from edgekit.data import Data, resolve_preprocessing
from edgekit.errors import ModelError
from edgekit.export.examples import Example, example_for_module
from edgekit.graph.io import check_model, read_model
from edgekit.graph.simplify import simplify

_TIMM = "timm:"


@dataclass(frozen=True)
class Source:
    model: ir.Model
    name: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    preprocessing: Preprocessing | None
    class_names: tuple[str, ...]


def load_source(
    model: Any,
    preprocessing: Preprocessing | Mapping[str, Any] | None,
    example: Example | None,
    calib: "Data | None",
) -> Source:
    stated: Preprocessing | None = None
    class_names: tuple[str, ...] = ()
    if isinstance(model, onnx.ModelProto):
        graph, name = read_model(model.SerializeToString()), model.graph.name
    elif isinstance(model, str | PathLike) and not fspath(model).startswith(_TIMM):
        graph, name = _read_file(Path(model)), Path(model).name
    else:
        graph, stated, class_names = _from_torch(model, preprocessing, example, calib)
        name = model if isinstance(model, str) else type(model).__name__
    check_model(graph)
    graph = simplify(graph)

    proto = ir.serde.serialize_model(graph)
    inputs, outputs = tensor_specs(proto)
    steps = resolve_preprocessing(preprocessing, stated or stated_preprocessing(proto), inputs)
    if steps is not None:
        graph.metadata_props[PREPROCESSING_KEY] = steps.model_dump_json()
    return Source(graph, name, inputs, outputs, steps, class_names)


def _read_file(path: Path) -> ir.Model:
    if path.suffix.lower() in (".pt", ".pth", ".ckpt", ".safetensors", ".bin"):
        raise ModelError(
            f"{path} is a torch checkpoint, which export does not open; "
            "load it into its module and pass that to edgekit.export_model, or export it to ONNX"
        )
    if path.suffix.lower() == ".edgekit":
        raise ModelError(f"{path} is already a bundle; export the model that it was made from")
    return read_model(path)


def _from_torch(
    model: Any, given: Preprocessing | Mapping[str, Any] | None, example: Example | None, calib: "Data | None"
) -> tuple[ir.Model, Preprocessing | None, tuple[str, ...]]:
    try:
        from edgekit.export import torch_source

        module = torch_source.timm_module(model.removeprefix(_TIMM)) if isinstance(model, str) else model
    except ImportError as error:
        raise ModelError(
            f"this model needs {error.name}, which is not installed; install edgekit with its [torch] extra"
        ) from error
    if not torch_source.is_module(module):
        raise ModelError(
            f"the model is a {type(module).__name__}; give a torch.nn.Module, an ONNX file or 'timm:NAME'"
        )
    stated = torch_source.stated_preprocessing(module)
    if example is None:
        example = example_for_module(torch_source.argument_names(module), given, stated, calib)
    return torch_source.module_to_onnx(module, example), stated, torch_source.stated_class_names(module)

"""Whatever was given as the model, as one simplified ONNX graph."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from edgekit.bundle import Manifest, Preprocessing, TensorSpec
from edgekit.bundle.manifest import BoxFormat, StatedTask
from edgekit.bundle.plain import (
    PREPROCESSING_KEY,
    stated_class_names,
    stated_preprocessing,
    stated_task,
    tensor_specs,
)
from edgekit.calibration.running import Slice
from edgekit.data import Data, resolve_preprocessing
from edgekit.errors import ModelError, install_line
from edgekit.export.examples import Example, Shapes, example_for_module, example_of_shapes, shapes_by_name
from edgekit.export.frontends.onnx_files import read_onnx
from edgekit.export.frontends.reading import HUB, TIMM, Reading
from edgekit.export.frontends.user_code import names_code
from edgekit.export.state_names import state_by_name
from edgekit.graph.io import check_model
from edgekit.graph.nodes import names_of
from edgekit.graph.shapes import with_input_shapes
from edgekit.graph.simplify import simplify

_TORCH_SUFFIXES = (
    ".pt2",
    ".pt",
    ".pth",
    ".ckpt",
    ".safetensors",
    ".bin",
    ".torchscript",
    ".ts",
    ".jit",
    ".tar",
)


@dataclass(frozen=True)
class Request:
    """The model, and all that the user said about it."""

    model: Any
    weights: Path | None = None
    trust_pickle: bool = False
    preprocessing: Preprocessing | Mapping[str, Any] | None = None
    example: Example | None = None
    shapes: Shapes | None = None
    calib: "Data | None" = None
    box_format: BoxFormat | None = None
    state: Mapping[str, str] | None = None

    def example_for(self, arguments: list[str], stated: Preprocessing | None) -> Example:
        if self.example is not None:
            return self.example
        if self.shapes:
            return example_of_shapes(self.shapes)
        return example_for_module(arguments, self.preprocessing, stated, self.calib)


@dataclass(frozen=True)
class Source:
    model: ir.Model
    as_given: ir.Model
    name: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    preprocessing: Preprocessing | None
    class_names: tuple[str, ...]
    box_format: BoxFormat | None
    state: dict[str, str]
    task: StatedTask | None

    @property
    def manifest(self) -> Manifest:
        """What the model says of itself, with nothing yet of its export."""
        return Manifest(
            source=self.name,
            inputs=self.inputs,
            outputs=self.outputs,
            preprocessing=self.preprocessing,
            class_names=self.class_names,
            box_format=self.box_format,
            task=self.task,
            state=self.state,
        )

    def runner(self) -> Slice:
        return Slice(self.model, names_of(self.model.graph.inputs), names_of(self.model.graph.outputs))


def load_source(request: Request) -> Source:
    given = fspath(request.model) if isinstance(request.model, PathLike) else request.model
    reading = _read(given, request)
    check_model(reading.model)
    model = simplify(_with_fixed_shapes(reading.model, request.shapes) if request.shapes else reading.model)

    proto = ir.serde.serialize_model(model)
    inputs, outputs = tensor_specs(proto)
    stated = stated_preprocessing(proto) or reading.preprocessing
    steps = resolve_preprocessing(request.preprocessing, stated, inputs)
    if steps is not None:
        model.metadata_props[PREPROCESSING_KEY] = steps.model_dump_json()
    state = state_by_name(inputs, outputs, request.state)
    box_format = request.box_format or reading.box_format
    class_names = reading.class_names or stated_class_names(proto)
    name, task = _name(given), stated_task(proto)
    return Source(model, reading.model, name, inputs, outputs, steps, class_names, box_format, state, task)


def _name(model: Any) -> str:
    if not isinstance(model, str):
        return model.graph.name if isinstance(model, onnx.ModelProto) else type(model).__name__
    # A folder's path would tell of the author's machine.
    is_published = model.startswith(TIMM) or (model.startswith(HUB) and not Path(model[len(HUB) :]).exists())
    return model if is_published else Path(model).name


def _read(model: Any, request: Request) -> Reading:
    is_named = isinstance(model, str)
    takes_weights = is_named and (model.startswith(TIMM) or names_code(model))
    if request.weights is not None:
        if not takes_weights:
            raise ModelError("--weights goes with file.py:factory or timm:NAME; other models bring their own")
        _require_file(request.weights)
    if isinstance(model, onnx.ModelProto):
        return read_onnx(model.SerializeToString())
    if is_named and not takes_weights and not model.startswith(HUB):
        path = Path(model)
        if path.suffix.lower() == ".edgekit":
            raise ModelError(f"{path} is already a bundle; export the model that it was made from")
        if path.suffix.lower() not in _TORCH_SUFFIXES:
            return read_onnx(path)
        _require_file(path)
    try:
        from edgekit.export.frontends.torch_models import read_torch

        return read_torch(model, request.weights, request.trust_pickle, request.example_for)
    except ImportError as error:
        extra = "hf" if error.name == "transformers" else "torch"
        raise ModelError(
            f"this model needs {error.name}, which is not installed; {install_line(extra)}"
        ) from error


def _require_file(path: Path) -> None:
    if not path.is_file():
        raise ModelError(f"{path} does not exist, or is not a file; check the path")


def _with_fixed_shapes(model: ir.Model, shapes: Shapes) -> ir.Model:
    inputs, _ = tensor_specs(ir.serde.serialize_model(model))
    fixed = with_input_shapes(model, shapes_by_name(inputs, shapes))
    for before, after in zip(model.graph.outputs, fixed.graph.outputs, strict=True):
        if after.shape is None:  # An output must state its rank, even where inference cannot find it.
            after.shape = before.shape
    try:
        Slice(fixed, names_of(fixed.graph.inputs), names_of(fixed.graph.outputs))
    except ModelError as error:  # Even a branch that would never run must suit the sizes.
        raise ModelError(
            f"the model does not load with its sizes fixed; "
            f"correct --shape, or leave it out ({error.__cause__})"
        ) from error
    return fixed

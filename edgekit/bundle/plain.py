"""A plain ONNX model, seen as a bundle. This module imports onnx, so the package does not import it."""

import hashlib
from pathlib import Path
from typing import TypeVar, get_args

import onnx
from google.protobuf.message import DecodeError
from pydantic import TypeAdapter, ValidationError

from edgekit.bundle.contents import Bundle
from edgekit.bundle.manifest import Manifest, Preprocessing, StatedTask
from edgekit.bundle.record import first_problem
from edgekit.bundle.tensors import Axis, DType, TensorSpec
from edgekit.errors import ModelError

Value = TypeVar("Value")

PREPROCESSING_KEY = "edgekit.preprocessing"
"""The ONNX metadata entry in which a model may state its `Preprocessing`, as JSON."""
CLASS_NAMES_KEY = "edgekit.class_names"
"""Likewise for the names of its classes, as a JSON list."""
TASK_KEY = "edgekit.stated_task"
"""Likewise for its `StatedTask`."""


def open_onnx(path: Path) -> Bundle:
    try:
        model = onnx.load(path, format="protobuf")
    except OSError as error:
        raise ModelError(f"cannot read {error.filename or path}: {error.strerror}") from error
    except (DecodeError, onnx.checker.ValidationError, ValueError) as error:
        raise ModelError(f"{path} is not a readable ONNX model: {error}") from error
    return bundle_of(model, name=str(path))


def bundle_of(model: onnx.ModelProto, name: str = "the model") -> Bundle:
    """Makes a model in memory ready for any backend."""
    if not model.graph.output:
        raise ModelError(f"{name} is not an ONNX model, or its graph has no outputs")
    inputs, outputs = tensor_specs(model)
    try:
        manifest = Manifest(
            source=Path(name).name,
            inputs=inputs,
            outputs=outputs,
            preprocessing=stated_preprocessing(model),
            class_names=stated_class_names(model),
            task=stated_task(model),
        )
    except ValidationError as error:
        raise ModelError(f"{name} cannot be used: {first_problem(error)}") from error
    data = model.SerializeToString()
    return Bundle(name, manifest, hashlib.sha256(data).hexdigest(), model_bytes=lambda: data, checks=list)


def tensor_specs(model: onnx.ModelProto) -> tuple[tuple[TensorSpec, ...], tuple[TensorSpec, ...]]:
    """The inputs and the outputs. A dynamic axis has a usual size of 1 and no upper limit."""
    weights = {tensor.name for tensor in model.graph.initializer}  # Old models list these as inputs too.
    inputs = tuple(_spec(value) for value in model.graph.input if value.name not in weights)
    return inputs, tuple(_spec(value) for value in model.graph.output)


def stated_preprocessing(model: onnx.ModelProto) -> Preprocessing | None:
    return _stated(model, PREPROCESSING_KEY, Preprocessing)


def stated_class_names(model: onnx.ModelProto) -> tuple[str, ...]:
    return _stated(model, CLASS_NAMES_KEY, tuple[str, ...]) or ()


def stated_task(model: onnx.ModelProto) -> StatedTask | None:
    return _stated(model, TASK_KEY, StatedTask)


def _stated(model: onnx.ModelProto, key: str, kind: type[Value]) -> Value | None:
    text = next((entry.value for entry in model.metadata_props if entry.key == key), None)
    try:
        return None if text is None else TypeAdapter(kind).validate_json(text)
    except ValidationError as error:
        raise ModelError(f"the metadata '{key}' is wrong: {first_problem(error)}") from error


def _spec(value: onnx.ValueInfoProto) -> TensorSpec:
    tensor = value.type.tensor_type
    is_known = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name if is_known else None
    if dtype not in get_args(DType):
        raise ModelError(
            f"'{value.name}' is not a tensor of one of the types {', '.join(get_args(DType))}; "
            "export the model with plain tensors as its inputs and outputs"
        )
    shape = [_size(dim) for dim in tensor.shape.dim] if tensor.HasField("shape") else None
    try:
        return TensorSpec.model_validate({"name": value.name, "dtype": dtype, "shape": shape})
    except ValidationError as error:
        raise ModelError(f"the model cannot be used: {first_problem(error)}; correct its shapes") from error


def _size(dim: onnx.TensorShapeProto.Dimension) -> int | Axis:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    return Axis(name=dim.dim_param) if dim.dim_param else Axis()

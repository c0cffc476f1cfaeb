"""One call's inputs: torch traces a module with them, and they give a free axis its usual size."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from edgekit.arrays import Array, Shape
from edgekit.bundle import Axis, Preprocessing, TensorSpec
from edgekit.data import Data
from edgekit.data.array_files import ARRAY_SUFFIXES, UNNAMED, map_arrays
from edgekit.data.array_reader import LABEL_KEYS
from edgekit.errors import ModelError

Example: TypeAlias = list[Array] | dict[str, Array]


def as_example(given: Any) -> Example | None:
    """From an array or a tensor, a sequence of them, or a mapping from names to them."""
    if given is None:
        return None
    if isinstance(given, Mapping):
        return {name: _as_array(value) for name, value in given.items()}
    return [_as_array(value) for value in (given if isinstance(given, list | tuple) else [given])]


def _as_array(value: Any) -> Array:
    if not hasattr(value, "shape"):
        raise ModelError(
            f"example_inputs holds a {type(value).__name__}; give an array or a tensor for each input, "
            "such as torch.zeros(1, 3, 224, 224)"
        )
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def example_for_module(
    arguments: Sequence[str],
    given: Preprocessing | Mapping[str, Any] | None,
    stated: Preprocessing | None,
    calib: "Data | None",
) -> Example:
    """From the first sample of calibration arrays, or else from the preprocessing's picture size."""
    arrays = {name: array for name, array in _arrays_in(calib).items() if array.ndim and len(array)}
    named = {name: _first(arrays[name]) for name in arguments if name in arrays}
    unnamed = [_first(array) for name, array in arrays.items() if name not in LABEL_KEYS]
    if named or len(unnamed) == 1:
        return named or unnamed
    fields = (stated.model_dump() if stated else {}) | dict(given or {})
    if not {"height", "width"} <= fields.keys():
        raise ModelError(
            "a torch module does not state the shape of its inputs; "
            "give example_inputs, calibration arrays, or preprocessing with a height and a width"
        )
    size, channels = (fields["height"], fields["width"]), 1 if fields.get("color") == "gray" else 3
    shape = (1, *size, channels) if fields.get("layout") == "nhwc" else (1, channels, *size)
    return [np.random.default_rng(0).random(shape, np.float32)]


def _arrays_in(data: "Data | None") -> Mapping[str, Array]:
    if isinstance(data, str | PathLike):
        return map_arrays(Path(data)) if Path(data).suffix.lower() in ARRAY_SUFFIXES else {}
    if data is None:
        return {}
    return {n: np.asarray(a) for n, a in (data if isinstance(data, Mapping) else {UNNAMED: data}).items()}


def _first(array: Array) -> Array:
    return np.array(array[:1], np.float32 if array.dtype.kind == "f" else array.dtype)


def example_shapes(inputs: Sequence[TensorSpec], example: Example) -> dict[str, Shape]:
    names = [spec.name for spec in inputs]
    if not isinstance(example, dict) or set(example) != set(names):
        arrays = list(example.values()) if isinstance(example, dict) else example
        example = dict(zip(names, arrays, strict=False))
    for spec in inputs:
        if spec.name not in example or not spec.allows(example[spec.name].shape):
            shapes = [list(array.shape) for array in example.values()]
            raise ModelError(f"example_inputs has the shapes {shapes}, and the model takes {spec}")
    return {name: example[name].shape for name in names}


def with_usual_shape(spec: TensorSpec, shape: Shape | None) -> TensorSpec:
    """Free axes get their usual sizes from `shape`."""
    if shape is None:
        return spec
    axes = [Axis()] * len(shape) if spec.shape is None else spec.shape
    sized = [
        axis if isinstance(axis, int) else Axis(name=axis.name, least=min(size, 1), usual=size)
        for axis, size in zip(axes, shape, strict=True)
    ]
    return spec.model_copy(update={"shape": tuple(sized)})

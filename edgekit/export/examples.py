"""One call's inputs: torch traces a module with them, and they give a free axis its usual size."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from edgekit.arrays import Array, Shape
from edgekit.bundle import Preprocessing, TensorSpec
from edgekit.data import Data
from edgekit.data.array_files import ARRAY_SUFFIXES, UNNAMED, map_arrays
from edgekit.data.array_reader import LABEL_KEYS
from edgekit.errors import ModelError

Example: TypeAlias = list[Array] | dict[str, Array]
Shapes: TypeAlias = Sequence[Shape] | Mapping[str, Shape]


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
    arrays = {name: array for name, array in arrays_in(calib).items() if array.ndim and len(array)}
    named = {name: _first(arrays[name]) for name in arguments if name in arrays}
    unnamed = [_first(array) for name, array in arrays.items() if name not in LABEL_KEYS]
    if named or len(unnamed) == 1:
        return named or unnamed
    fields = (stated.model_dump() if stated else {}) | dict(given or {})
    if not {"height", "width"} <= fields.keys():
        raise ModelError(
            "a torch module does not state the shape of its inputs; "
            "give example_inputs or --shape, calibration arrays, or preprocessing with a --size"
        )
    size, channels = (fields["height"], fields["width"]), 1 if fields.get("color") == "gray" else 3
    shape = (1, *size, channels) if fields.get("layout") == "nhwc" else (1, channels, *size)
    return [np.random.default_rng(0).random(shape, np.float32)]


def arrays_in(data: "Data | None") -> Mapping[str, Array]:
    if isinstance(data, str | PathLike):
        return map_arrays(Path(data)) if Path(data).suffix.lower() in ARRAY_SUFFIXES else {}
    if data is None:
        return {}
    return {n: np.asarray(a) for n, a in (data if isinstance(data, Mapping) else {UNNAMED: data}).items()}


def _first(array: Array) -> Array:
    return np.array(array[:1], np.float32 if array.dtype.kind == "f" else array.dtype)


def example_of_shapes(shapes: Shapes) -> Example:
    random = np.random.default_rng(0)
    if isinstance(shapes, Mapping):
        return {name: random.random(shape, np.float32) for name, shape in shapes.items()}
    return [random.random(shape, np.float32) for shape in shapes]


def example_by_name(inputs: Sequence[TensorSpec], example: Example) -> dict[str, Array]:
    names = [spec.name for spec in inputs]
    if not isinstance(example, dict) or set(example) != set(names):
        arrays = list(example.values()) if isinstance(example, dict) else example
        example = dict(zip(names, arrays, strict=False))
    for spec in inputs:
        if spec.name not in example or not spec.allows(example[spec.name].shape):
            shapes = [list(array.shape) for array in example.values()]
            raise ModelError(f"example_inputs has the shapes {shapes}, and the model takes {spec}")
    return {spec.name: np.array(example[spec.name], spec.dtype, order="C") for spec in inputs}


def shapes_by_name(inputs: Sequence[TensorSpec], shapes: Shapes) -> dict[str, Shape]:
    specs = {spec.name: spec for spec in inputs}
    named = dict(shapes if isinstance(shapes, Mapping) else zip(specs, shapes, strict=False))
    if len(named) < len(shapes) or not all(n in specs and specs[n].allows(s) for n, s in named.items()):
        raise ModelError(
            f"--shape is {shapes}, and the model takes {', '.join(map(str, inputs))}; "
            "it can only fix the sizes of free axes"
        )
    return named

"""Samples from arrays: inputs for the model as they are, or uint8 RGB pictures."""

from collections.abc import Mapping, Sequence

import numpy as np

from edgekit.arrays import Array
from edgekit.bundle import Preprocessing, TensorSpec
from edgekit.data.preprocessing import preprocess
from edgekit.data.steps import batch_size, image_input
from edgekit.errors import DataError

LABEL_KEYS = ("labels", "label", "y")


class ArrayReader:
    """Samples lie along the first axis. Each may have a batch axis of its own, or not."""

    has_views = False
    is_ordered = False

    def __init__(
        self,
        name: str,
        arrays: Mapping[str, Array],
        inputs: Sequence[TensorSpec],
        preprocessing: Preprocessing | None = None,
    ) -> None:
        self.name = name
        if not inputs:
            raise DataError(f"the model takes no inputs, so {name} cannot feed it")
        found = arrays_for_inputs(name, arrays, inputs)
        if preprocessing:  # One picture's rows would pass for grey pictures that are three pixels wide.
            found = [array[None] if _is_one_picture(array) else array for array in found]
        self._columns = list(zip(inputs, found, strict=True))
        self._steps = None
        for spec, array in self._columns:
            if array.ndim == 0 or len(array) == 0:
                raise DataError(f"{name} holds no samples for '{spec.name}'; put them along the first axis")
            fits = spec.allows(_row(spec, array, 0).shape)
            if preprocessing and holds_pictures(array) and not (fits and spec.dtype == "uint8"):
                self._steps = image_input(inputs, preprocessing)[1]
            elif not fits:
                raise DataError(
                    f"{name} has the shape {list(array.shape)} and the model takes {spec}; "
                    "put samples along the first axis, preprocessed and in the model's layout"
                )
        counts = {spec.name: len(array) for spec, array in self._columns}
        if len(set(counts.values())) != 1:
            raise DataError(
                f"{name} must hold as many samples for one input as for another, and has {counts}"
            )
        count = max(counts.values())
        self.sources: Sequence[str] = [f"{name}[{row}]" for row in range(count)] if count > 1 else [name]
        self.copies = max(1 if _holds_calls(*column) else batch_size(column[0]) for column in self._columns)

        labels = next((arrays[key] for key in LABEL_KEYS if key in arrays and key not in counts), None)
        self.labels: Sequence[int] | None = None
        if labels is not None and labels.dtype.kind in "iu" and labels.size == len(self.sources):
            self.labels = labels.ravel().tolist()

    def read(self, index: int, view: int) -> dict[str, Array]:
        if self._steps:
            ((spec, pictures),) = self._columns
            batch = preprocess(np.asarray(pictures[index]), self._steps, order="rgb", dtype=spec.dtype)
            return {spec.name: batch.repeat(self.copies, axis=0)}
        return {
            spec.name: as_input(self.sources[index], _row(spec, array, index), spec)
            for spec, array in self._columns
        }

    def check_labels(self, class_count: int) -> None:
        if self.labels is None:
            raise DataError(
                f"{self.name} has no labels; use an .npz file with an integer for each sample in 'labels'"
            )


def arrays_for_inputs(name: str, arrays: Mapping[str, Array], inputs: Sequence[TensorSpec]) -> list[Array]:
    """By name. A model with one input also takes the only array that is not labels."""
    if all(spec.name in arrays for spec in inputs):
        return [arrays[spec.name] for spec in inputs]
    candidates = [array for key, array in arrays.items() if key not in LABEL_KEYS]
    if len(inputs) == len(candidates) == 1:
        return candidates
    raise DataError(
        f"{name} holds {list(arrays)} and the model's inputs are {[spec.name for spec in inputs]}; "
        "save an .npz file with an array named after each input"
    )


def holds_pictures(array: Array) -> bool:
    """Whether it is uint8 [samples, height, width], with or without a last axis of one or three channels."""
    return array.dtype == np.uint8 and array.ndim > 2 and array.shape[3:] in ((), (1,), (3,))


def as_input(source: str, array: Array, spec: TensorSpec) -> Array:
    """A copy in the input's type. Only the width may change: integers for a float input are raw pixels."""
    if array.dtype.kind.replace("u", "i") != np.dtype(spec.dtype).kind.replace("u", "i"):
        raise DataError(
            f"{source} is {array.dtype} and the model takes {spec}; "
            "arrays are fed as they are, so preprocess and convert them first"
        )
    with np.errstate(over="ignore"):
        values = np.array(array, spec.dtype, order="C")
    if not (np.isfinite(values).all() if array.dtype.kind == "f" else np.array_equal(values, array)):
        raise DataError(f"{source} holds values that are NaN, infinite or beyond {spec.dtype}; remove it")
    return values


def _is_one_picture(array: Array) -> bool:
    return array.dtype == np.uint8 and array.shape[2:] in ((1,), (3,), (4,))


def _holds_calls(spec: TensorSpec, array: Array) -> bool:
    """Whether each row is the whole input of a call, batch axis included."""
    return spec.shape is not None and array.ndim == len(spec.shape) + 1


def _row(spec: TensorSpec, array: Array, index: int) -> Array:
    if _holds_calls(spec, array):
        return np.asarray(array[index])
    return array[index : index + 1].repeat(batch_size(spec), axis=0)

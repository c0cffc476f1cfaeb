"""Checking the arrays of a call. Backends read and write raw memory, so nothing unchecked may reach them."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np

from edgekit.arrays import Array, Shape
from edgekit.bundle import Axis, TensorSpec
from edgekit.errors import InputError

if TYPE_CHECKING:
    from edgekit.runtime.cuda.arrays import DeviceArray


class Port:
    """One input or output. The usual case costs a few comparisons; only a mistake pays for its diagnosis."""

    __slots__ = ("_dtype", "_shape", "_spec")

    def __init__(self, spec: TensorSpec) -> None:
        self._spec = spec
        self._dtype = np.dtype(spec.dtype)
        self._shape = spec.usual_shape

    def as_input(self, value: Array) -> Array:
        """Copies only what is not laid out as a C array."""
        if type(value) is np.ndarray and value.dtype is self._dtype and value.shape == self._shape:
            flags = value.flags
            if flags.c_contiguous and flags.aligned:
                return value
        if self._on_gpu(value, "input"):
            raise InputError(
                f"input '{self._spec.name}' is on the GPU, and this backend runs on the CPU; "
                "copy it with .cpu() or .get(), or use backend='tensorrt'"
            )
        try:
            array = np.asarray(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"input '{self._spec.name}' cannot be read as an array: {error}") from error
        if array.dtype == object:
            raise InputError(
                f"input '{self._spec.name}' is a {type(value).__name__}, expected an array; "
                "engine(...) takes arrays in order, and engine.run(...) takes them by name"
            )
        if not self._spec.allows(array.shape):
            raise InputError(f"input {self._wrong_shape(array)}{self._shape_cure(array)}")
        if array.dtype != self._dtype:
            raise InputError(f'input {self._wrong_type(array)}; convert it with .astype("{self._dtype}")')
        return np.require(array, requirements=["C", "A"])

    def check_out(self, value: Array) -> None:
        if not isinstance(value, np.ndarray):
            raise InputError(f"out= for '{self._spec.name}' is a {type(value).__name__}, expected an array")
        if value.dtype != self._dtype:
            raise InputError(f"out= for {self._wrong_type(value)}")
        if value.shape != self._shape and not self._spec.allows(value.shape):
            raise InputError(f"out= for {self._wrong_shape(value)}")
        if not value.flags.carray:
            raise InputError(f"out= for '{self._spec.name}' is read-only or not C-contiguous; use np.empty")

    def as_gpu_input(self, value: Array) -> "Array | DeviceArray":
        return self._checked_on_gpu(value, "input") or self.as_input(value)

    def as_gpu_out(self, value: Array) -> "Array | DeviceArray":
        array = self._checked_on_gpu(value, "out= for")
        if array is None:
            self.check_out(value)
        elif array.is_read_only:
            raise InputError(f"out= for '{self._spec.name}' is read-only; give an array that may be written")
        return array or value

    def _on_gpu(self, value: object, role: str) -> "DeviceArray | None":
        if type(value) is np.ndarray:
            return None
        from edgekit.runtime.cuda.arrays import DeviceArray  # Most programs never need it.

        return DeviceArray.of(value, f"{role} '{self._spec.name}'")

    def _checked_on_gpu(self, value: object, role: str) -> "DeviceArray | None":
        array = self._on_gpu(value, role)
        if array and array.shape != self._shape and not self._spec.allows(array.shape):
            raise InputError(f"{role} {self._wrong_shape(array)}")
        if array and array.dtype != self._dtype:
            raise InputError(f"{role} {self._wrong_type(array)}")
        return array

    def _wrong_type(self, array: "Array | DeviceArray") -> str:
        return f"'{self._spec.name}' is {array.dtype}, expected {self._dtype}"

    def _wrong_shape(self, array: "Array | DeviceArray") -> str:
        return f"'{self._spec.name}' has shape {list(array.shape)}, expected {self._spec.shape_text}"

    def _shape_cure(self, array: Array) -> str:
        if array.dtype == np.uint8 != self._dtype and array.ndim in (2, 3) and len(self._shape) == 4:
            return "; for a camera frame, call engine.preprocess(frame) first"
        if self._spec.allows((1, *array.shape)):
            return "; add the batch axis with x[None]"
        for order in ((0, 3, 1, 2), (0, 2, 3, 1)):
            if array.ndim == 4 and self._spec.allows(array.transpose(order).shape):
                return f"; move the channels with .transpose{order}"
        return ""


def wrong_count(role: str, count: int, specs: Sequence[TensorSpec]) -> InputError:
    return InputError(f"got {count} {role}, expected {len(specs)}: {', '.join(map(str, specs))}")


def wrong_names(role: str, names: Collection[str], specs: Sequence[TensorSpec]) -> InputError:
    return InputError(f"got the {role} {list(names)}, expected {', '.join(map(str, specs))}")


def wrong_out_shape(position: int, given: Shape, expected: Shape) -> InputError:
    return InputError(
        f"out= for output {position} has shape {list(given)}, expected {list(expected)} for these inputs"
    )


def check_named_axes(specs: Sequence[TensorSpec], arrays: Sequence["Array | DeviceArray"]) -> None:
    first_seen: dict[str, tuple[int, str]] = {}
    for spec, array in zip(specs, arrays, strict=True):
        for axis, size in zip(spec.shape or (), array.shape, strict=False):
            if isinstance(axis, Axis) and axis.is_named:
                first_size, first_input = first_seen.setdefault(axis.name, (size, spec.name))
                if size != first_size:
                    raise InputError(
                        f"axis '{axis.name}' is {first_size} in input '{first_input}' and {size} in input "
                        f"'{spec.name}', expected one size"
                    ) from None


def copy_into(out: Sequence[Array], results: Sequence[Array]) -> list[Array]:
    for position, (buffer, result) in enumerate(zip(out, results, strict=True)):
        if buffer.shape != result.shape:
            raise wrong_out_shape(position, buffer.shape, result.shape)
        buffer[...] = result
    return list(out)

"""Other libraries' arrays on the GPU, read through `__cuda_array_interface__`."""

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgekit.arrays import Shape
from edgekit.errors import InputError
from edgekit.runtime.cuda.gpu import CudaError, Gpu

DEFAULT_STREAM = 1
"""CUDA's legacy default stream, in the interface and in the driver alike."""


@dataclass(frozen=True, eq=False)
class DeviceArray:
    owner: object
    """Keeps the memory alive."""
    address: int
    shape: Shape
    dtype: np.dtype[Any]
    is_read_only: bool
    stream: int
    """Where its owner may have work on it in flight."""

    @classmethod
    def of(cls, value: Any, label: str) -> "DeviceArray | None":
        """None if the value is not on a GPU. `label` names it in errors."""
        try:
            interface = value.__cuda_array_interface__
        except AttributeError:
            return None
        except (RuntimeError, TypeError) as error:  # Such as a torch tensor that requires a gradient.
            raise InputError(f"{label} cannot be read as a GPU array: {error}") from error
        shape, dtype = tuple(map(int, interface["shape"])), np.dtype(interface["typestr"])
        if interface.get("mask") is not None or not _is_c_order(shape, interface.get("strides"), dtype):
            raise InputError(
                f"{label} is on the GPU but masked or not C-contiguous; "
                "use .contiguous() in torch or cupy.ascontiguousarray"
            )
        address, is_read_only = interface["data"]
        return cls(value, int(address or 0), shape, dtype, is_read_only, _stream_of(value, interface))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def overlaps(self, other: "DeviceArray") -> bool:
        return self.address < other.address + other.nbytes and other.address < self.address + self.nbytes

    def check_reachable(self, gpu: Gpu, label: str) -> None:
        """A kernel that reads a foreign address breaks the context for the whole process."""
        if not self.nbytes:
            return
        attributes = gpu.driver.CUpointer_attribute
        try:
            device = gpu.call(
                "cuPointerGetAttribute", attributes.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, self.address
            )
            context = gpu.call("cuPointerGetAttribute", attributes.CU_POINTER_ATTRIBUTE_CONTEXT, self.address)
        except CudaError as error:
            raise InputError(f"{label} is not in live GPU memory ({error}); was it freed?") from error
        # Memory from a pool belongs to no context.
        if device != 0 or int(context) not in (0, int(gpu.context)):
            raise InputError(
                f"{label} belongs to another GPU or CUDA context; allocate it on device 0, "
                "and with pycuda import pycuda.autoprimaryctx in place of pycuda.autoinit"
            )


def _is_c_order(shape: Shape, strides: Shape | None, dtype: np.dtype[Any]) -> bool:
    if strides is None or 0 in shape:
        return True
    return all(
        size == 1 or stride == math.prod(shape[axis + 1 :]) * dtype.itemsize
        for axis, (size, stride) in enumerate(zip(shape, strides, strict=True))
    )


def _stream_of(value: Any, interface: dict[str, Any]) -> int:
    if interface.get("stream") is not None:
        return int(interface["stream"]) or DEFAULT_STREAM
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):  # torch does not state its stream.
        return int(torch.cuda.current_stream(value.device).cuda_stream) or DEFAULT_STREAM
    # Version 3 lets None mean "nothing in flight", but pycuda also says so of its default stream.
    return DEFAULT_STREAM

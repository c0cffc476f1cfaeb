"""The GPU, its primary context, and calls to the driver whose status is always checked."""

import functools
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from edgekit.errors import BackendError

MEMORY_CURE = "close other engines and programs that use the GPU; on a Jetson, the desktop too"

_log = logging.getLogger(__name__)


class CudaError(BackendError):
    """A call to the driver failed."""


class GpuMemoryError(CudaError):
    """The GPU ran out of memory. Trying another plan will not help."""


class Gpu:
    """The first visible device. $CUDA_VISIBLE_DEVICES chooses another."""

    def __init__(self, driver: Any) -> None:
        self.driver = driver
        self._success = driver.CUresult.CUDA_SUCCESS
        self.call("cuInit", 0)
        self._device = self.call("cuDeviceGet", 0)
        self.name: str = self.call("cuDeviceGetName", 256, self._device).partition(b"\0")[0].decode()
        self.memory_bytes: int = self.call("cuDeviceTotalMem", self._device)
        self.capability = (
            self._attribute("COMPUTE_CAPABILITY_MAJOR"),
            self._attribute("COMPUTE_CAPABILITY_MINOR"),
        )
        self.multiprocessors = self._attribute("MULTIPROCESSOR_COUNT")
        self.shares_memory = bool(self._attribute("INTEGRATED") and self._attribute("CAN_MAP_HOST_MEMORY"))
        # The context that TensorRT, torch and CuPy use too. It is never released, so nothing can outlive it.
        self.context = self.call("cuDevicePrimaryCtxRetain", self._device)

    def __str__(self) -> str:
        major, minor = self.capability
        return f"{self.name} (compute capability {major}.{minor}, {self.multiprocessors} multiprocessors)"

    def call(self, function: str, *arguments: Any) -> Any:
        """Returns the function's result, a list if it has several, or None if it has none."""
        status, *results = getattr(self.driver, function)(*arguments)
        if status != self._success:
            if status == self.driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                raise GpuMemoryError(f"the GPU is out of memory (in {function}); {MEMORY_CURE}")
            raise CudaError(f"{function} failed with {status.name}")
        return results[0] if len(results) == 1 else results or None

    def release(self, function: str, *arguments: Any) -> None:
        """For clean-up. After a fault every call fails, and that must not hide the fault or stop the rest."""
        try:
            with self.current():
                self.call(function, *arguments)
        except CudaError as error:
            _log.warning("while freeing GPU resources: %s", error)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Lets this thread use the GPU, and then puts back the context that it had, such as pycuda's."""
        self.call("cuCtxPushCurrent", self.context)
        try:
            yield
        finally:
            self.call("cuCtxPopCurrent")

    def _attribute(self, name: str) -> int:
        attribute = getattr(self.driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self.call("cuDeviceGetAttribute", attribute, self._device))


@functools.cache
def open_gpu() -> Gpu:
    """Raises `BackendError`, with the cure, if there is none to use."""
    try:
        driver = import_module("cuda.bindings.driver")
    except ImportError as error:
        raise BackendError(
            f"cuda-bindings does not load ({error}); in a clone of edgekit, install the extra for your CUDA: "
            'pip install ".[jetpack6]" for CUDA 12, or ".[jetpack7]" for CUDA 13'
        ) from error
    try:
        _, version = driver.cuDriverGetVersion()
    except RuntimeError as error:
        raise BackendError(
            "the NVIDIA driver (libcuda.so.1) was not found; install it, or start the container with "
            "--runtime nvidia"
        ) from error
    # Bindings look each function up at their own major version, which an older driver does not have.
    if version and version // 1000 < driver.CUDA_VERSION // 1000:
        raise BackendError(
            f"cuda-bindings is for CUDA {driver.CUDA_VERSION // 1000} and the driver is for CUDA "
            f'{version // 1000}.{version % 1000 // 10}; run pip install "cuda-bindings=={version // 1000}.*"'
        )
    try:
        return Gpu(driver)
    except GpuMemoryError:
        raise
    except CudaError as error:
        raise BackendError(
            f"the driver offers no GPU ({error}); check $CUDA_VISIBLE_DEVICES, that this user is in the "
            "groups video and render, and that the process was not forked after it used CUDA"
        ) from error

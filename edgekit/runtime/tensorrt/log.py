"""TensorRT's log, which is the only place where it says why something failed."""

import functools
import logging
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING, Any

from edgekit.errors import BackendError
from edgekit.runtime.cuda.gpu import MEMORY_CURE, GpuMemoryError

if TYPE_CHECKING:
    import tensorrt as trt

SHORT_OF_MEMORY = re.compile(
    r"out ?of ?memory|insufficient (device )?memory|(could not|failed to) allocate|NvMapMem\w+ failed", re.I
)

_log = logging.getLogger("edgekit.tensorrt")
_transcripts: dict[object, list[str]] = {}
_errors: deque[str] = deque(maxlen=16)


def logger() -> "trt.ILogger":
    import tensorrt as trt

    return _logger_of(trt)


@functools.cache
def _logger_of(library: ModuleType) -> "trt.ILogger":
    """TensorRT keeps the first logger that it is given for the life of the process."""
    import tensorrt as trt

    class Logger(trt.ILogger):
        def log(self, severity: Any, message: str, /) -> None:
            for lines in list(_transcripts.values()):
                lines.append(message)
            if int(severity) <= int(trt.ILogger.ERROR):
                _errors.append(message)
            # Its errors reach the user as exceptions, and its warnings are many and mostly harmless.
            _log.log(logging.INFO if int(severity) <= int(trt.ILogger.WARNING) else logging.DEBUG, message)

    return Logger()


@contextmanager
def transcript() -> Iterator[list[str]]:
    """Collects every message, from any thread: the builder has its own."""
    key = object()
    _transcripts[key] = []
    forget_errors()
    try:
        yield _transcripts[key]
    finally:
        del _transcripts[key]


def forget_errors() -> None:
    _errors.clear()


def failure(action: str, cure: str) -> BackendError:
    """For a call that has just returned None or False."""
    errors = list(dict.fromkeys(_errors))
    forget_errors()
    message = f"TensorRT could not {action} ({'; '.join(errors[-3:]).strip() or 'it gave no reason'})"
    if any(map(SHORT_OF_MEMORY.search, errors)):
        return GpuMemoryError(f"{message}: the GPU is out of memory; {MEMORY_CURE}")
    return BackendError(f"{message}; {cure}")

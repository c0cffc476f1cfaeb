"""Torch code as a CUDA graph."""

import functools
import time
import warnings
from collections.abc import Callable
from typing import Generic, TypeVar

import torch

Result = TypeVar("Result")

_WARM_UPS = 2


class Replay(Generic[Result]):
    """Repeats the function's kernels, at the addresses that they had, without running it again."""

    def __init__(self, function: Callable[[], Result]) -> None:
        self._function = function  # Keeps alive the tensors that the kernels read.
        self._graph, stream = torch.cuda.CUDAGraph(), _side_stream()
        stream.wait_stream(torch.cuda.current_stream())
        # This block also puts the caller's stream back when a capture fails, which torch's own does not.
        with torch.cuda.stream(stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The CUDA Graph is empty")  # A view takes no kernel.
            for _ in range(_WARM_UPS):  # Libraries make their handles on first use, which a capture forbids.
                function()
            with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                self.result = function()

    def launch(self) -> None:
        """Returns before `result` has been written."""
        self._graph.replay()

    def seconds(self) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        self.launch()
        torch.cuda.synchronize()
        return time.perf_counter() - start


@functools.cache
def _side_stream() -> torch.cuda.Stream:
    """Just one, since cuBLAS keeps a workspace for each stream that it has met."""
    return torch.cuda.Stream()  # type: ignore[no-untyped-call]

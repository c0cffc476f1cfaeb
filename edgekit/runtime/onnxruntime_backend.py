"""The `onnxruntime` backend: any standard graph, on any CPU."""

import functools
import json
import platform
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnxruntime

from edgekit.arrays import Array
from edgekit.bundle import Bundle
from edgekit.errors import BackendError
from edgekit.kernels.isa import host_instruction_sets
from edgekit.runtime.arguments import copy_into
from edgekit.runtime.cache import Cache
from edgekit.runtime.session import Placement

REWRITE_VERSION = 4
"""Part of the cache key. Raise it when `onnxruntime_rewrite` changes what it writes."""

FATAL_ONLY = 4  # Errors arrive as exceptions, and would otherwise be printed too.
_PROFILED_SECONDS = 0.4
_LEAST_PROFILED_RUNS, _MOST_PROFILED_RUNS = 5, 50


def unavailable_reason() -> str | None:
    return None


def poor_fit(bundle: Bundle, cache_dir: Path | None) -> str | None:
    return None


def placements(bundle: Bundle) -> list[Placement]:
    return []


@functools.cache
def products_saturate() -> bool:
    """On x86 without VNNI, ONNX Runtime adds pairs of uint8 x int8 products in 16 bits."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return is_x86 and not any("vnni" in name for isa in host_instruction_sets() for name in isa.features)


def open_session(bundle: Bundle, *, threads: int, cache_dir: Path | None) -> "OnnxRuntimeSession":
    cache, key = Cache(cache_dir), f"onnxruntime {REWRITE_VERSION} {products_saturate()} {bundle.digest}"
    rewritten = cache.read(key)
    if rewritten is None:
        from edgekit.runtime.onnxruntime_rewrite import rewrite_bytes  # Importing onnx is slow.

        rewritten = rewrite_bytes(bundle.model_bytes()) or b""  # Empty: the graph runs as it is stored.
        cache.write(key, rewritten)
    return OnnxRuntimeSession(rewritten or bundle.model_bytes(), threads=threads, stored=bundle.model_bytes)


class OnnxRuntimeSession:
    """Runs a serialised model as it is given. With `optimise` off, that is one operator at a time.

    `stored` gives the graph that `model` was rewritten from, whose names `time_layers` uses.
    """

    def __init__(
        self, model: bytes, *, threads: int, optimise: bool = True, stored: Callable[[], bytes] | None = None
    ) -> None:
        self._model, self._stored, self._threads, self._optimise = model, stored, threads, optimise
        self._session = self._open(model)
        self._crashes_if_empty = b"InstanceNormalization" in model
        self._input_names = [value.name for value in self._session.get_inputs()]
        self._output_names = [value.name for value in self._session.get_outputs()]

    def run(self, inputs: Sequence[Array], out: Sequence[Array] | None = None) -> list[Array]:
        results = self._run(self._session, inputs)
        return results if out is None else copy_into(out, results)

    def time_layers(self, inputs: Sequence[Array]) -> list[tuple[Placement, float]]:
        """The seconds that each kernel takes.

        A session's profiler can be read only once. So this opens a second session, and gives the medians of
        several runs.
        """
        from edgekit.graph.io import read_model, serialize  # Importing onnx is slow.
        from edgekit.runtime.onnxruntime_profile import kernel_times

        with tempfile.TemporaryDirectory() as folder:
            # Reading gives a name to each node that lacks one.
            session = self._open(serialize(read_model(self._model)), profile_folder=Path(folder))
            deadline = time.perf_counter() + _PROFILED_SECONDS
            for run in range(1, _MOST_PROFILED_RUNS + 1):
                self._run(session, inputs)
                if run >= _LEAST_PROFILED_RUNS and time.perf_counter() > deadline:
                    break
            text = Path(session.end_profiling()).read_text(errors="replace")
        try:
            events = json.loads(text, strict=False)
        except ValueError as error:
            raise BackendError(
                "ONNX Runtime wrote a profile that is not JSON; take quotes and backslashes out of node names"
            ) from error
        shapes = {name: array.shape for name, array in zip(self._input_names, inputs, strict=True)}
        return kernel_times(events, read_model(self._stored() if self._stored else self._model), shapes)

    def close(self) -> None:
        self._session, self._model, self._stored = None, b"", None

    def _open(self, model: bytes, profile_folder: Path | None = None) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads
        options.log_severity_level = FATAL_ONLY
        if not self._optimise:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if profile_folder:
            options.enable_profiling, options.profile_file_prefix = True, str(profile_folder / "profile")
        # Workers that go on spinning after a call would take cores from the rest of the robot.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # It would merge two Q/DQ pairs in a row into one with another scale, and so change the results.
        options.add_session_config_entry("session.disable_double_qdq_remover", "1")
        try:
            return onnxruntime.InferenceSession(
                model,
                options,
                providers=["CPUExecutionProvider"],
                enable_fallback=False,
                # It would quantise a layer that export kept in float, if the layers round it are INT8.
                disabled_optimizers=["WeightBiasQuantization"],
            )
        except Exception as error:  # Its errors have no narrower base class.
            raise BackendError(f"ONNX Runtime cannot load the model: {error}") from error

    def _run(self, session: Any, inputs: Sequence[Array]) -> list[Array]:
        if self._crashes_if_empty and any(0 in array.shape[1:] for array in inputs):
            raise BackendError(
                "an input is empty, and ONNX Runtime's instance norm would crash; give one that is not"
            )
        try:
            feed = dict(zip(self._input_names, inputs, strict=True))
            results: list[Array] = session.run(self._output_names, feed)
        except Exception as error:
            raise BackendError(f"ONNX Runtime cannot run the model on these inputs: {error}") from error
        return results

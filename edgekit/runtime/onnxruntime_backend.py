"""The `onnxruntime` backend: any standard graph, on any CPU."""

import functools
import platform
from collections.abc import Sequence
from pathlib import Path

import onnxruntime

from edgekit.arrays import Array
from edgekit.bundle import Bundle
from edgekit.errors import BackendError
from edgekit.kernels.isa import host_instruction_sets
from edgekit.runtime.arguments import copy_into
from edgekit.runtime.cache import Cache
from edgekit.runtime.session import Placement

REWRITE_VERSION = 2
"""Part of the cache key. Raise it when `onnxruntime_rewrite` changes what it writes."""

_FATAL_ONLY = 4  # Errors arrive as exceptions, and would otherwise be printed too.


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
    return OnnxRuntimeSession(rewritten or bundle.model_bytes(), threads=threads)


class OnnxRuntimeSession:
    """Runs a serialised model as it is given. With `optimise` off, that is one operator at a time."""

    def __init__(self, model: bytes, *, threads: int, optimise: bool = True) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _FATAL_ONLY
        if not optimise:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # Workers that go on spinning after a call would take cores from the rest of the robot.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self._session = onnxruntime.InferenceSession(
                model,
                options,
                providers=["CPUExecutionProvider"],
                enable_fallback=False,
                # It would quantise a layer that export kept in float, if the layers round it are INT8.
                disabled_optimizers=["WeightBiasQuantization"],
            )
        except Exception as error:  # Its errors have no narrower base class.
            raise BackendError(f"ONNX Runtime cannot load the model: {error}") from error
        self._input_names = [value.name for value in self._session.get_inputs()]
        self._output_names = [value.name for value in self._session.get_outputs()]

    def run(self, inputs: Sequence[Array], out: Sequence[Array] | None = None) -> list[Array]:
        try:
            feed = dict(zip(self._input_names, inputs, strict=True))
            results: list[Array] = self._session.run(self._output_names, feed)
        except Exception as error:
            raise BackendError(f"ONNX Runtime cannot run the model on these inputs: {error}") from error
        return results if out is None else copy_into(out, results)

    def close(self) -> None:
        self._session = None

"""Running part of a graph on many samples."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeAlias, TypeVar

import onnx_ir as ir
import onnxruntime

from edgekit.arrays import Array
from edgekit.errors import ModelError
from edgekit.graph.slicing import slice_model
from edgekit.runtime.onnxruntime_backend import FATAL_ONLY
from edgekit.runtime.threads import default_threads

Values: TypeAlias = dict[str, Array]
Item = TypeVar("Item")
Result = TypeVar("Result")

_ITEMS_PER_THREAD = 8


class Slice:
    """Computes the wanted values from the known ones. Q/DQ is simulated in float. Any thread may call it."""

    def __init__(self, model: ir.Model, known: Collection[str], wanted: Collection[str]) -> None:
        self._kept = [name for name in wanted if name in known]
        self._computed = [name for name in dict.fromkeys(wanted) if name not in known]
        self._session = _open(slice_model(model, known, self._computed).SerializeToString(), self._computed)
        self._inputs = [value.name for value in self._session.get_inputs()] if self._session else []

    def __call__(self, known: Mapping[str, Array]) -> Values:
        values = {name: known[name] for name in self._kept}
        if self._session is None:
            return values
        try:
            results = self._session.run(self._computed, {name: known[name] for name in self._inputs})
        except Exception as error:  # Its errors have no narrower base class.
            shapes = {name: list(known[name].shape) for name in self._inputs}
            raise ModelError(
                f"the model does not run on inputs of shape {shapes}; "
                f"give a --shape, samples or example inputs that it takes ({str(error).strip()})"
            ) from error
        return values | dict(zip(self._computed, results, strict=True))


def _open(model: bytes, outputs: list[str]) -> onnxruntime.InferenceSession | None:
    if not outputs:
        return None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Samples run side by side, which scales better.
    options.log_severity_level = FATAL_ONLY
    options.enable_cpu_mem_arena = False  # A result that is kept would keep its whole arena.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise ModelError(
            f"ONNX Runtime cannot load the model; export it with standard operators ({str(error).strip()})"
        ) from error


def in_parallel(
    function: Callable[[Item], Result], items: Iterable[Item], most_ahead: int = sys.maxsize
) -> Iterator[Result]:
    """Like `map`, on all cores. It works a few items ahead, and rests while the caller takes the results."""
    threads, remaining = default_threads(), iter(items)
    if threads == 1:
        yield from map(function, remaining)
        return
    ahead = max(min(_ITEMS_PER_THREAD * threads, most_ahead), threads)
    with ThreadPoolExecutor(threads) as pool:
        while batch := list(islice(remaining, ahead)):
            yield from list(pool.map(function, batch))

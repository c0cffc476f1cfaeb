"""Load time, first call and peak memory, from a new process that holds one model and nothing else.

In a shared process the first model would pay for the imports, and each would count the others' memory.
"""

import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from edgekit.arrays import Array
from edgekit.errors import BackendError
from edgekit.profiling.machine import peak_memory_bytes
from edgekit.profiling.records import Startup
from edgekit.profiling.timer import CallLog
from edgekit.runtime import Engine, load


def startup_here(engine: Engine, inputs: Mapping[str, Array], *, in_new_process: bool = False) -> Startup:
    first = CallLog()
    first.take_turn(lambda: engine.run(inputs), 0)
    engine.run(inputs)  # Some backends set memory aside only on the second call.
    return Startup(
        in_new_process=in_new_process,
        load_ms=engine.load_seconds and 1e3 * engine.load_seconds,
        first_call_ms=first.latency().max_ms,
        peak_memory_bytes=peak_memory_bytes(),
    )


def startup_in_new_process(engine: Engine, inputs: Mapping[str, Array]) -> Startup:
    """Loading `engine` has filled the cache, so this is the start that a robot has every day."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "inputs.npz"), *(inputs[spec.name] for spec in engine.inputs))
        arguments = [folder, str(engine.path), engine.backend, str(engine.threads)]
        # With our own search path: `python -m` would put the current folder first.
        search_path = list(map(str, sys.path))
        code = f"import sys; sys.path[:] = {search_path}; from {__name__} import _main; _main(*sys.argv[1:])"
        child = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
        if child.returncode:
            last_words = child.stderr.strip().rpartition("\n")[2]
            raise BackendError(last_words or f"it ended with status {child.returncode}")
        return Startup.model_validate_json(Path(folder, "startup.json").read_bytes())


def _main(folder: str, path: str, backend: str, threads: str) -> None:
    with np.load(Path(folder, "inputs.npz")) as saved, load(path, backend, int(threads)) as engine:
        inputs = {spec.name: saved[f"arr_{index}"] for index, spec in enumerate(engine.inputs)}
        startup = startup_here(engine, inputs, in_new_process=True)
    Path(folder, "startup.json").write_text(startup.model_dump_json())

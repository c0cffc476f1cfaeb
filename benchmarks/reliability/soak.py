"""A million calls from four threads, and 1,000 load-and-close cycles: any wrong result, and any growth.

    python -m benchmarks.reliability.soak

Growth is measured from the end of the first tenth, by which time allocators have settled. Linux only.
"""

import mmap
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import edgekit
from edgekit.data import synthetic_inputs
from tests.support.bundles import FORMAT_1, save_bundle
from tests.support.graphs import int8_classifier

CALLERS = 4
MOST_GROWTH_KIB = 1024
"""A leak of 2 bytes in each call, or 2 KiB in each load, would exceed it."""
_INPUTS = 16


def held() -> Counter[str]:
    process = Path("/proc/self")
    return Counter(
        KiB=int((process / "statm").read_text().split()[1]) * mmap.PAGESIZE // 1024,
        threads=len(list((process / "task").iterdir())),
        files=len(list((process / "fd").iterdir())),
    )


def _measured(work: Callable[[int], int], count: int) -> Counter[str]:
    """`work` does that many, and says how many were wrong."""
    wrong, before = work(count // 10), held()
    wrong += work(count - count // 10)
    found = held()
    found.subtract(before)
    found["wrong"] = wrong
    return found


def _answers(engine: edgekit.Engine) -> list[tuple[np.ndarray, bytes]]:
    """From one caller. `load` has held the engine to the bundle's checks."""
    inputs = [x for seed in range(_INPUTS) for x in synthetic_inputs(engine.inputs, seed=seed).values()]
    answers = [(x, engine(x).tobytes()) for x in inputs]
    assert len({answer for _, answer in answers}) == _INPUTS, "a mix-up would go unseen"
    return answers


def calls(path: Path, backend: str, threads: int, count: int) -> Counter[str]:
    with edgekit.load(path, backend, threads) as engine, ThreadPoolExecutor(CALLERS) as pool:
        answers, start = _answers(engine), threading.Barrier(CALLERS)

        def call(caller: int, times: int) -> int:
            start.wait()
            out = np.empty(engine.outputs[0].usual_shape, np.float32) if caller % 2 else None
            own = answers[caller::CALLERS]
            cases = (own[turn % len(own)] for turn in range(times))
            return sum(engine(x, out=out).tobytes() != answer for x, answer in cases)

        return _measured(
            lambda total: sum(pool.map(call, range(CALLERS), [total // CALLERS] * CALLERS)), count
        )


def cycles(path: Path, backend: str, threads: int, count: int) -> Counter[str]:
    with edgekit.load(path, backend, threads) as engine:
        x, answer = _answers(engine)[0]

    def is_wrong() -> bool:
        with edgekit.load(path, backend, threads) as engine:
            return engine(x).tobytes() != answer

    return _measured(lambda times: sum(is_wrong() for _ in range(times)), count)


def is_clean(found: Counter[str]) -> bool:
    return found["KiB"] <= MOST_GROWTH_KIB and max(found["threads"], found["files"], found["wrong"]) <= 0


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        shared = save_bundle(Path(folder, "shared.edgekit"), int8_classifier())  # Large enough for helpers.
        results = []
        for kind, path, backend, threads, count in (
            (calls, FORMAT_1, "cpu", 1, 10**6),
            (calls, FORMAT_1, "onnxruntime", 1, 10**6),
            (calls, shared, "cpu", 2, 10**5),
            (cycles, shared, "cpu", 2, 1000),
            (cycles, shared, "onnxruntime", 2, 1000),
        ):
            results.append(found := kind(path, backend, threads, count))
            print(f"{count:>9,} {kind.__name__} on {backend}, threads={threads}: {dict(found)}", flush=True)
    sys.exit(not all(map(is_clean, results)))


if __name__ == "__main__":
    main()

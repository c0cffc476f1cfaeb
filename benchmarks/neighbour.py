"""How an engine shares the machine: load time, memory, idle CPU, and speed beside a busy process."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import typer

import edgekit
from edgekit.data import synthetic_inputs
from edgekit.profiling.timer import time_calls

_FRESH_PROCESS = """
import re, sys, time
started = time.perf_counter()
import numpy
{load}
loaded = time.perf_counter()
for _ in range(20):
    run(numpy.zeros({shape}, "{dtype}"))
print(loaded - started, int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024)
"""
_EDGEKIT = "import edgekit; run = edgekit.load(sys.argv[1], 'cpu', 2, cache_dir=sys.argv[2])"
_ONNXRUNTIME = """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 2
session = onnxruntime.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
run = lambda x: session.run(None, {session.get_inputs()[0].name: x})
"""


def main(bundle: Path, peer: Path | None = None) -> None:
    """PEER is ONNX Runtime's quantisation of the model, which `benchmarks.compare` keeps as static.onnx."""
    engines = {threads: edgekit.load(bundle, "cpu", threads) for threads in (1, 2)}
    (x,) = synthetic_inputs(engines[1].inputs, engines[1].manifest.preprocessing).values()
    with tempfile.TemporaryDirectory() as cache:
        loads = [("first load", _EDGEKIT, bundle), *[("cached load", _EDGEKIT, bundle)] * 3]
        for name, load, path in loads + ([("ONNX Runtime", _ONNXRUNTIME, peer)] if peer else []):
            program = _FRESH_PROCESS.format(load=load, shape=x.shape, dtype=x.dtype)
            seconds, mebibytes = map(
                float, subprocess.check_output([sys.executable, "-c", program, path, cache]).split()
            )
            print(f"{name}: {seconds:.2f} s with imports; peak memory {mebibytes:.0f} MiB")

    engines[2](x)
    time.sleep(0.1)
    before = time.process_time()
    time.sleep(2)
    print(f"idle for 2 s: {1e3 * (time.process_time() - before):.2f} ms of CPU")

    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            os.sched_setaffinity(busy.pid, {max(os.sched_getaffinity(0))})
            calls = {threads: lambda engine=engine: engine(x) for threads, engine in engines.items()}
            for threads, latency in time_calls(calls, seconds=4).items():
                print(
                    f"busy core, {threads} thread(s): p50 {latency.p50_ms:.2f} ms, p99 {latency.p99_ms:.2f}"
                )
        finally:
            busy.kill()


if __name__ == "__main__":
    typer.run(main)

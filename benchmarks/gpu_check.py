"""`make gpu-check`: the tests marked `gpu`, then sparse against dense, in under 8 minutes and offline.

It imports only the standard library. Each section is a process with a time limit, so that one fault or hang
costs no other section its results.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
WHEELS = ROOT / ".wheels"
"""Whatever is in here is installed for this run only. `make gpu-wheels` fills it."""

SECONDS = {"machine": 45, "tests": 120, "layers": 70, "resnet50": 70, "vit-b": 70, "training": 90}
"""A section may also use what those before it left."""
TESTS = ["-m", "pytest", "-m", "gpu", "-q", "--tb=short", "-rfEs", "-p", "no:cacheprovider"]
_LOG_TAIL = 1500


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"By default all: {', '.join(SECONDS)}.")
    parser.add_argument(
        "--out", type=Path, default=ROOT / "build/gpu-check", help="For the JSON and the log."
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - SECONDS.keys():
        parser.error(f"there is no section {unknown.pop()!r}")
    names, folder = (
        [name for name in SECONDS if name in (arguments.sections or SECONDS)],
        arguments.out.resolve(),
    )
    folder.mkdir(parents=True, exist_ok=True)
    results: dict[str, Any] = {}
    deadline = time.monotonic() + sum(SECONDS.values())
    with tempfile.TemporaryDirectory() as scratch, (folder / "gpu-check.log").open("w") as log:
        environment = _environment(Path(scratch))
        for position, name in enumerate(names, 1):
            seconds = deadline - time.monotonic() - sum(SECONDS[later] for later in names[position:])
            results[name], output = run_section(name, seconds, Path(scratch), environment)
            print(f"== {name}\n{output}", file=log, flush=True)
            (folder / "gpu-check.json").write_text(json.dumps(results, indent=2))
            print(f"{name}: {results[name]['status']}, {results[name]['seconds']} s", flush=True)
            print(output[-_LOG_TAIL:].rstrip(), flush=True)
            if name == "machine" and results[name]["status"] != "passed":
                print("If a package is missing and there is no network here, see gpu-wheels in docs/cuda.md.")
                break
    print(f"Wrote gpu-check.json and gpu-check.log in {folder}")
    return int(any(result["status"] != "passed" for result in results.values()))


def run_section(
    name: str, seconds: float, scratch: Path, environment: dict[str, str]
) -> tuple[dict[str, Any], str]:
    """Its rows so far count even if it is stopped."""
    rows, output, started = scratch / f"{name}.jsonl", scratch / f"{name}.log", time.monotonic()
    rows.touch()
    command = [sys.executable, *(TESTS if name == "tests" else ["-m", "benchmarks.gpu_sections", name, rows])]
    with output.open("w") as file:
        try:
            done = subprocess.run(
                command, cwd=ROOT, env=environment, stdout=file, stderr=file, timeout=seconds
            )
            status = "failed" if done.returncode else "passed"
        except subprocess.TimeoutExpired:
            status = "out of time"
    text = output.read_text(errors="replace")
    result = {
        "status": status,
        "seconds": round(time.monotonic() - started),
        "last_line": text.strip().rpartition("\n")[2],
        "rows": list(map(json.loads, rows.read_text().splitlines())),
    }
    return result, text


def _environment(scratch: Path) -> dict[str, str]:
    site = scratch / "site"
    if wheels := sorted(WHEELS.glob("*.whl")):
        options = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--target", site]
        if subprocess.run([sys.executable, "-m", "pip", "install", *options, *wheels]).returncode:
            print(f"Going on without {WHEELS}. If a package is missing, run make gpu-wheels GPU_PYTHON=3.N")
    paths = filter(None, [str(ROOT), str(site), os.environ.get("PYTHONPATH")])
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(paths),
        "PYTHONUNBUFFERED": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "EDGEKIT_CACHE_DIR": str(scratch / "cache"),
    }


if __name__ == "__main__":
    sys.exit(main())

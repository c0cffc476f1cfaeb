"""A policy at 500 Hz beside the live camera loop, in one process or in two.

    python -m benchmarks.control POLICY one two

The policy has the last core, at real-time priority. The camera loop may use every core.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.loop import cameras
from edgekit.streaming import FusionLoop

EXAMPLE = Path(__file__).parents[1] / "examples" / "control_loop.py"


def run(layout: str, command: list[str], video: Path) -> dict:
    rgb, nir = cameras()
    if layout == "one":
        return json.loads(subprocess.check_output([*command, "--rgb", rgb, "--nir", nir, "-o", video]))
    with FusionLoop(rgb, nir, sinks=[video]).start() as loop:
        loop.wait_for_first_frame()
        figures = json.loads(subprocess.check_output(command))
    return figures | {"cameras": loop.figures().model_dump()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy")
    parser.add_argument("layouts", nargs="+", choices=["one", "two"])
    parser.add_argument("--seconds", default="600")
    parser.add_argument("--priority", default="50", help="0 for an ordinary thread.")
    options = parser.parse_args()
    command = [sys.executable, str(EXAMPLE), options.policy, "--core", str(max(os.sched_getaffinity(0)))]
    command += ["--seconds", options.seconds, "--priority", options.priority]
    for layout in options.layouts:
        with tempfile.TemporaryDirectory() as folder:
            figures = run(layout, command, Path(folder, "a.mp4"))
        frames = {name: figures["cameras"][name] for name in ("frames", "dropped", "age")}
        print(f"In {layout}: {figures['control']}\n  cameras: {frames}", flush=True)


if __name__ == "__main__":
    main()

"""Runs a policy at a fixed rate on a core of its own, with or without the camera loop in the same process.

    python examples/control_loop.py policy.onnx --rate 500 --core 1
    python examples/control_loop.py policy.onnx --core 1 --priority 50 --rgb csi:0 --nir csi:1 -o night.mp4

`Robot` is a toy: put your own sensors and motors in its place.
"""

import argparse
import gc
import json
import os
import sys
from contextlib import ExitStack, suppress

import numpy as np

import edgekit

MOST_MISSES = 25
"""In a row. After more, the last action is too old to go on from."""


class Robot:
    def __init__(self, engine: edgekit.Engine) -> None:
        self._observations = [np.zeros(spec.usual_shape, spec.dtype) for spec in engine.inputs]
        self.halts = 0

    def observe(self) -> list[np.ndarray]:
        return self._observations

    def act(self, action: np.ndarray) -> None:
        state = self._observations[0].reshape(-1)[: action.size]
        state += 0.01 * (np.tanh(action.reshape(-1)[: state.size]) - state)

    def halt(self) -> None:
        self.halts += 1


def control(engine: edgekit.Engine, robot: Robot, pacer: edgekit.Pacer, seconds: float | None) -> None:
    outputs = [np.empty(spec.usual_shape, spec.dtype) for spec in engine.outputs]
    for _ in pacer.ticks(seconds):
        if pacer.misses_in_a_row > MOST_MISSES:
            robot.halt()
        engine(*robot.observe(), out=outputs)
        robot.act(outputs[0])


def become_real_time(engine: edgekit.Engine, priority: int | None) -> None:
    """For this thread only, so do it after the others have started: a new thread would inherit it."""
    if engine.affinity:
        os.sched_setaffinity(0, engine.affinity)  # Then it also wakes on that core.
    if priority:
        try:
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(priority))
        except OSError as error:
            raise edgekit.EdgekitError(
                f"cannot take priority {priority}: {error.strerror}; it goes from 1 to what ulimit -r allows"
            ) from error
    sys.setswitchinterval(1e-4)  # Otherwise another Python thread may keep the interpreter for 5 ms.
    gc.freeze()  # A full collection would stop every thread while it went through all that was imported.


def start_cameras(options: argparse.Namespace) -> "edgekit.streaming.FusionLoop":
    loop = edgekit.streaming.FusionLoop(
        options.rgb, options.nir, sinks=options.output, affinity=options.camera_cores
    )
    return loop.start()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("policy", help="A bundle or an .onnx file, whose first output is the action.")
    parser.add_argument("--rate", type=float, default=500, help="In Hz.")
    parser.add_argument("--seconds", type=float, help="By default, until Ctrl-C.")
    parser.add_argument("--core", type=int, help="For the policy.")
    parser.add_argument("--priority", type=int, help="SCHED_FIFO, from 1 to 99.")
    parser.add_argument("--rgb")
    parser.add_argument("--nir")
    parser.add_argument("--output", "-o", action="append", default=[])
    parser.add_argument("--camera-cores", type=int, nargs="+")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    pacer, cores = edgekit.Pacer(options.rate), None if options.core is None else [options.core]
    with ExitStack() as opened:
        engine = opened.enter_context(edgekit.load(options.policy, ["cpu", "onnxruntime"], 1, affinity=cores))
        robot = Robot(engine)
        engine(*robot.observe())  # The first call is slow.
        cameras = opened.enter_context(start_cameras(options)) if options.rgb else None
        if cameras:
            cameras.wait_for_first_frame()  # Building the engine for its size holds the interpreter.
        become_real_time(engine, options.priority)
        with suppress(KeyboardInterrupt):
            control(engine, robot, pacer, options.seconds)
    figures = {"control": pacer.figures().model_dump(), "halts": robot.halts}
    print(json.dumps(figures | ({"cameras": cameras.figures().model_dump()} if cameras else {}), indent=2))


if __name__ == "__main__":
    try:
        main()
    except edgekit.EdgekitError as error:
        raise SystemExit(f"error: {error}") from None

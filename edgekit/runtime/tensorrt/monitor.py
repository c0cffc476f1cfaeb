"""How far a build has come, and stopping it."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import tensorrt as trt


def build_monitor(report: Callable[[float], None], stop: threading.Event) -> "trt.IProgressMonitor":
    """Reports the share done. Phases nest, and each fills one step of its parent."""
    import tensorrt as trt

    spans: dict[str, tuple[float, float]] = {}  # By phase: where it starts, and the width of a step.
    positions: dict[str, float] = {}
    furthest = 0.0

    class Monitor(trt.IProgressMonitor):
        def phase_start(self, phase: str, parent: str | None, steps: int, /) -> None:
            start, width = (positions[parent], spans[parent][1]) if parent and parent in spans else (0.0, 1.0)
            spans[phase], positions[phase] = (start, width / max(steps, 1)), start

        def step_complete(self, phase: str, step: int, /) -> bool:
            nonlocal furthest
            if phase in spans:
                start, width = spans[phase]
                positions[phase] = start + (step + 1) * width
                furthest = min(max(furthest, positions[phase]), 1.0)
                report(furthest)
            return not stop.is_set()

        def phase_finish(self, phase: str, /) -> None:
            spans.pop(phase, None)

    return Monitor()

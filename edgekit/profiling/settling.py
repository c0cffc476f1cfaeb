"""Opening a window for energy only once power is steady."""

import math
from collections.abc import Callable

from edgekit.profiling import clock
from edgekit.profiling.recorder import Recorder
from edgekit.profiling.recording import Window

_STEPS_PER_WINDOW = 4
_MOST_STEPS = 12
_STEADY_WITHIN = 0.03


def settled_window(recorder: Recorder, name: str, work: Callable[[float], int], seconds: float = 0) -> Window:
    """`work` goes on for about the seconds that it is given, and returns how many calls it made.

    Sensors lag and clocks ramp, so it first runs in steps, until two in a row draw the same power.
    """
    assert recorder.facts
    least_s = recorder.facts.least_window_s
    earlier, is_steady = None, False
    for _ in range(_MOST_STEPS):
        start = clock.now()
        work(least_s / _STEPS_PER_WINDOW)
        watts = recorder.power().mean_watts(start, clock.now())
        if watts is None:
            break
        if is_steady := earlier is not None and math.isclose(watts, earlier, rel_tol=_STEADY_WITHIN):
            break
        earlier = watts
    start = clock.now()
    calls = work(max(seconds, least_s))
    return Window(name, start, clock.now(), calls, is_steady)


def idle_window(recorder: Recorder) -> Window:
    def rest(seconds: float) -> int:
        clock.sleep(seconds)
        return 0

    return settled_window(recorder, "idle", rest)

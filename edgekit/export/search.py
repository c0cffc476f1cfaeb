"""Finding the highest rung of a ladder that fits the budget, in few trials."""

import math
from collections.abc import Callable

from edgekit.export.ladder import Ladder

_AIM = 0.96
_GOOD_ENOUGH = 0.9


def next_rung(ladder: Ladder, loads: dict[int, float]) -> int:
    """Where the load should just fit, taking it to be a power of the harm: the first, until two are known."""
    failing = min((rung for rung in loads if loads[rung] > 1), default=ladder.top + 1)
    passing = max((rung for rung in loads if rung < failing), default=ladder.floor - 1)
    points = [
        (math.log(ladder.harms[rung]), math.log(loads[rung]))
        for rung in (passing, failing)
        if rung in loads and 0 < loads[rung] < math.inf and ladder.harms[rung] > 0
    ]
    if not points:
        return ladder.top if failing > ladder.top else max((passing + failing) // 2, ladder.floor)
    (low_harm, low_load), (high_harm, high_load) = points[0], points[-1]
    slope = (high_harm - low_harm) / (high_load - low_load) if len(points) == 2 else 1
    return ladder.highest_within(math.exp(high_harm + slope * (math.log(_AIM) - high_load)))


def highest_passing(ladder: Ladder, load_at: Callable[[int], float], start: int, trials: int) -> int | None:
    """Takes more than `trials` only while nothing has passed. None if even the floor fails."""
    loads: dict[int, float] = {}
    passing, failing, rung = ladder.floor - 1, ladder.top + 1, start
    while failing - passing > 1:
        loads[rung] = load_at(rung)
        passing, failing = (rung, failing) if loads[rung] <= 1 else (passing, rung)
        # The floor's load may be mostly that of INT8, and the next rungs then cost next to nothing.
        is_near = passing > ladder.floor and loads[passing] >= _GOOD_ENOUGH
        if is_near or (passing in loads and len(loads) >= trials):
            break
        guess = next_rung(ladder, loads) if len(loads) < trials else (passing + failing) // 2
        if passing == ladder.floor and guess <= passing:
            guess = (passing + failing) // 2
        rung = min(max(guess, passing + 1), failing - 1)
    return passing if passing in loads else None

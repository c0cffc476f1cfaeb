"""Finding the highest rung of a ladder that fits the budget, in few trials."""

from collections.abc import Callable

from edgekit.export.ladder import Ladder

_AIM = 0.96
_GOOD_ENOUGH = 0.9


def next_rung(ladder: Ladder, loads: dict[int, float]) -> int:
    """Where the load should just fit, given those measured so far. It grows about linearly with harm."""
    failing = min((rung for rung, load in loads.items() if load > 1), default=None)
    passing = [rung for rung, load in loads.items() if load <= 1 and (failing is None or rung < failing)]
    points = [
        (ladder.harms[rung], loads[rung])
        for rung in (max(passing, default=None), failing)
        if rung is not None
    ]
    (low_harm, low_load), (high_harm, high_load) = ([(0.0, 0.0), *points])[-2:]
    if high_load == float("inf"):
        return (max(passing, default=ladder.floor) + (failing or 0)) // 2
    if high_load <= low_load:
        return ladder.top
    return ladder.highest_within(
        low_harm + (high_harm - low_harm) * (_AIM - low_load) / (high_load - low_load)
    )


def highest_passing(ladder: Ladder, load_at: Callable[[int], float], start: int, trials: int) -> int | None:
    """Takes more than `trials` only while nothing has passed. None if even the floor fails."""
    loads: dict[int, float] = {}
    passing, failing, rung = ladder.floor - 1, ladder.top + 1, start
    while failing - passing > 1:
        loads[rung] = load_at(rung)
        passing, failing = (rung, failing) if loads[rung] <= 1 else (passing, rung)
        if passing in loads and (loads[passing] >= _GOOD_ENOUGH or len(loads) >= trials):
            break
        guess = next_rung(ladder, loads) if len(loads) < trials else (passing + failing) // 2
        rung = min(max(guess, passing + 1), failing - 1)
    return passing if passing in loads else None

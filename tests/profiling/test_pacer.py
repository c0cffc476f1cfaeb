from itertools import islice

import numpy as np
import pytest

import edgekit
from edgekit.profiling import pacer
from edgekit.profiling.histogram import Histogram


def test_misses_are_counted_with_their_longest_run(time, monkeypatch):
    monkeypatch.setattr(pacer, "time", time)
    pace, seen = edgekit.Pacer(100), {}
    for tick in pace.ticks(1):
        seen[tick] = pace.misses_in_a_row
        # Tick 10 ends at 137 ms. 11 and 12 never start, and 13 ends at 141.
        time.sleep({10: 0.037, 50: 0.012}.get(tick, 0.004))
    figures = pace.figures()
    assert (figures.deadlines, figures.missed, figures.most_missed_in_a_row) == (100, 5, 4)
    assert (figures.response_max_ms, time.perf_counter()) == (37, 1)
    assert {tick: misses for tick, misses in seen.items() if misses} == {13: 3, 14: 4, 51: 1}


@pytest.mark.parametrize("seconds", [None, np.inf])
def test_a_loop_without_an_end(time, monkeypatch, seconds):
    monkeypatch.setattr(pacer, "time", time)
    assert list(islice(edgekit.Pacer(100).ticks(seconds), 3)) == [0, 1, 2]


def test_percentiles_are_never_low_and_at_most_half_a_percent_high():
    times, histogram = np.random.default_rng(0).lognormal(0, 2, 5001), Histogram()
    for ms in times:
        histogram.add(ms)
    for percent in (50, 99, 99.9, 100):
        exact = np.percentile(times, percent, method="inverted_cdf")
        assert exact <= histogram.percentile_ms(percent) <= 1.005 * exact
    assert histogram.spread().mean_ms == pytest.approx(times.mean())

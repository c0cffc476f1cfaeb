from itertools import groupby

import numpy as np
import pytest

from edgekit.profiling import timer
from edgekit.profiling.figures import pacing_of, speedup, timing_of


@pytest.fixture
def calls():
    return []


@pytest.fixture
def work(time, calls):
    def make(name, milliseconds, first_milliseconds=None):
        def call():
            is_first = name not in calls
            calls.append(name)
            time.sleep((first_milliseconds if is_first and first_milliseconds else milliseconds) / 1000)

        return call

    return make


def test_neither_warming_up_nor_pauses_are_timed(work):
    results = timer.time_calls({"a": work("a", 2, first_milliseconds=900), "b": work("b", 10)})
    assert results["a"].samples_ms.tolist() == [2] * 500
    assert results["b"].samples_ms.tolist() == [10] * 100


def test_each_takes_its_turn_at_going_first(work, calls):
    timer.time_calls({name: work(name, 10) for name in "abc"}, rounds=3)
    assert "".join(name for name, _ in groupby(calls)) == "abc" + "abc" + "bca" + "cab"


def test_a_slow_call_is_timed_once_a_round(work):
    assert timer.time_calls({"slow": work("slow", 5000)}, rounds=3)["slow"].count == 3


def test_percentiles():
    latency = timer.Latency(np.arange(101.0)[::-1])
    assert (latency.p50_ms, latency.p90_ms, latency.p99_ms, latency.max_ms) == (50, 90, 99, 100)


def paced(call, ticks=10):
    (log := timer.CallLog()).take_turn(call, ticks / 100, rate_hz=100)
    return log.latency()


def test_paced_calls_keep_to_the_schedule(work):
    latency = paced(work("a", 3))
    assert latency.starts_s == pytest.approx(np.arange(10) / 100)
    assert (latency.max_ms, pacing_of(latency, 100).missed) == (3, 0)


def test_a_stall_costs_every_deadline_that_it_covers(work):
    # The first call ends at 37 ms. Those due at 10 and 20 never start, and the one due at 30 ends at 41.
    pacing = pacing_of(paced(work("a", 4, first_milliseconds=37)), 100)
    assert (pacing.missed, pacing.deadlines, pacing.response_max_ms) == (4, 10, 37)


def test_a_model_too_slow_for_the_rate_misses_all_and_ends_on_time(work, time):
    assert pacing_of(paced(work("a", 25), ticks=100), 100).missed == 100
    assert time.perf_counter() <= 1.025


def test_intervals_cover_the_truth_when_the_machine_drifts():
    random, covered, ratio_widths = np.random.default_rng(0), np.zeros(2), []
    for _ in range(200):
        mood = random.lognormal(0, 0.1, 10).repeat(50)
        slow, fast = (timer.Latency(median * mood * random.lognormal(0, 0.2, 500)) for median in (10, 5))
        (low, high), ratio = timing_of(slow).p50_interval_ms, speedup(slow, fast)
        covered += low <= 10 <= high, ratio.low <= 2 <= ratio.high
        ratio_widths.append((ratio.high / ratio.low - 1) / (high / low - 1))
    assert (covered / 200 > 0.9).all()
    assert np.mean(ratio_widths) < 0.6  # Pairing takes the shared drift out.

from itertools import groupby

import numpy as np
import pytest

from edgekit.profiling import timer


class FakeTime:
    def __init__(self):
        self.now_ns = 0
        self.calls = []

    def perf_counter_ns(self):
        return self.now_ns

    def sleep(self, seconds):
        self.now_ns += round(seconds * 1e9)

    def work(self, name, milliseconds, first_milliseconds=None):
        def call():
            is_first = name not in self.calls
            self.calls.append(name)
            self.sleep((first_milliseconds if is_first and first_milliseconds else milliseconds) / 1000)

        return call


@pytest.fixture
def time(monkeypatch):
    monkeypatch.setattr(timer, "time", FakeTime())
    return timer.time


def test_neither_warming_up_nor_pauses_are_timed(time):
    results = timer.time_calls({"a": time.work("a", 2, first_milliseconds=900), "b": time.work("b", 10)})
    assert results["a"].samples_ms.tolist() == [2] * 500
    assert results["b"].samples_ms.tolist() == [10] * 100


def test_each_takes_its_turn_at_going_first(time):
    timer.time_calls({name: time.work(name, 10) for name in "abc"}, rounds=3)
    assert "".join(name for name, _ in groupby(time.calls)) == "abc" + "abc" + "bca" + "cab"


def test_a_slow_call_is_timed_once_a_round(time):
    assert timer.time_calls({"slow": time.work("slow", 5000)}, rounds=3)["slow"].count == 3


def test_percentiles():
    latency = timer.Latency(np.arange(101.0)[::-1])
    assert (latency.p50_ms, latency.p90_ms, latency.p99_ms, latency.max_ms) == (50, 90, 99, 100)

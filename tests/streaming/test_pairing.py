import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgekit.streaming import pairing
from edgekit.streaming.frames import Frame
from edgekit.streaming.pairing import LivePairer, pair_recorded

TIMES = st.lists(st.integers(0, 2000), max_size=30).map(sorted)


def frame(ms):
    return Frame(np.zeros((1, 1), np.uint8), ms / 1e3, "capture")


def in_ms(pair):
    return tuple(each and round(each.time_s * 1e3) for each in pair[:2])


@given(TIMES, TIMES, st.integers(0, 200))
def test_each_recorded_frame_gets_the_nearest_within_the_tolerance(colors, nirs, tolerance):
    pairs = list(map(in_ms, pair_recorded(map(frame, colors), map(frame, nirs), tolerance / 1e3)))
    assert [color for color, _ in pairs] == colors
    for color, nir in pairs:
        nearest = min((abs(each - color) for each in nirs), default=np.inf)
        assert abs(nir - color) == nearest if nearest <= tolerance else nir is None


def test_a_stray_timestamp_costs_only_its_own_pair():
    pairs = pair_recorded(map(frame, range(0, 600, 100)), map(frame, [0, 100, 10**9, 300, 400, 500]), 0.05)
    assert [in_ms(pair)[1] for pair in pairs] == [0, 100, None, 300, 400, 500]


@pytest.fixture
def drops():
    return []


@pytest.fixture
def pairer(drops, monkeypatch):
    monkeypatch.setattr(pairing, "_SILENCE_S", 1000)
    return LivePairer(0.05, drops.append)


@pytest.mark.parametrize("nir_period", [11, 33, 66])
@pytest.mark.parametrize("nir_delay", [-100, 0, 100])
def test_a_delayed_camera_of_another_rate_is_paired_by_capture_time(pairer, drops, nir_delay, nir_period):
    colors, nirs = range(1000, 2000, 33), range(805, 2300, nir_period)
    arrivals = [(ms, ms, pairer.add_color) for ms in colors] + [
        (ms + nir_delay, ms, pairer.add_nir) for ms in nirs
    ]
    pairs = []
    for _, ms, add in sorted(arrivals, key=lambda arrival: arrival[0]):
        add(frame(ms))
        if any(map(pairer._is_settled, pairer._colors)):  # Or `take` would wait.
            pairs.append(in_ms(pairer.take()))
    assert all(nir == min(nirs, key=lambda ms: abs(ms - color)) for color, nir in pairs)
    assert len(pairs) + sum(drops) == len(colors)
    assert nir_period > 33 or not sum(drops)


def test_the_newest_pair_wins_and_the_rest_are_counted(pairer, drops):
    for ms in range(0, 10_000, 10):
        pairer.add_color(frame(ms))
        pairer.add_nir(frame(ms))
    pairer.add_color(frame(10_000))
    assert (in_ms(pairer.take()), sum(drops)) == ((9990, 9990), 999)


def test_colour_waits_for_its_partner_but_not_for_a_silent_camera(pairer, monkeypatch):
    pairer.add_nir(frame(0))
    pairer.add_color(frame(200))
    threading.Timer(0.02, pairer.add_nir, [frame(201)]).start()
    assert in_ms(pairer.take()) == (200, 201)
    monkeypatch.setattr(pairing, "_SILENCE_S", 0.01)
    pairer.add_color(frame(400))
    assert in_ms(pairer.take()) == (400, None)


def test_pairs_resume_after_both_clocks_are_set_back(pairer):
    for ms in (5000, 5033, 0, 33):
        pairer.add_nir(frame(ms))
        pairer.add_color(frame(ms))
        assert in_ms(pairer.take()) == (ms, ms)

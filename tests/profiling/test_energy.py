"""Energy against the exact integral of the curve that drives the sensor."""

import math

import pytest

import edgekit
from edgekit.profiling.power import survey_sensors
from tests.profiling.benches import AgxOrin, OrinNano, RaplHost, write

BOARDS = {AgxOrin: "ina3221", OrinNano: "ina3221", RaplHost: "rapl"}
every_board = pytest.mark.parametrize("board", BOARDS)


def curve(time):
    """A ramp, a wave and a step."""
    return 9 + 0.5 * time + 4 * math.sin(3 * time) + 6 * (time > 4.321)


def integral(start, end):
    def antiderivative(time):
        return 9 * time + time**2 / 4 - 4 / 3 * math.cos(3 * time) + 6 * max(time - 4.321, 0)

    return antiderivative(end) - antiderivative(start)


def metered(time, root, seconds=10):
    with edgekit.meter(host_root=root, sensor=BOARDS[type(time.board)]) as meter:
        start = time.perf_counter()
        time.sleep(seconds)
    return meter.report, start


@every_board
def test_energy_is_the_integral(board, time, root):
    time.board = board(root, curve)
    report, start = metered(time, root)
    assert report.sensor.rails == board.rails
    assert report.energy.joules == pytest.approx(integral(start, start + 10), rel=0.005)
    assert report.energy.peak_watts == pytest.approx(max(curve(t / 100) for t in range(1000)), rel=0.02)
    assert report.energy.joules / 2 > 2 * RaplHost.range_uj / 1e6  # So a package's counter has wrapped twice.
    assert report.notes == ()


@every_board
def test_a_sensor_that_vanishes_gives_the_part_that_it_saw(board, time, root):
    time.board = board(root, curve, outage=(6, math.inf))
    report, start = metered(time, root)
    assert report.energy.joules == pytest.approx(integral(start, 6), rel=0.02)
    assert report.energy.mean_watts == pytest.approx(integral(start, 6) / (6 - start), rel=0.02)
    assert report.energy.window_s == pytest.approx(10)
    assert "failed during the run" in report.sensor_problems[0]
    assert "readings cover only" in report.notes[0]


@pytest.mark.parametrize("board", [AgxOrin, OrinNano])
def test_a_chip_that_returns_under_a_new_number_is_read_again(board, time, root):
    time.board = board(root, curve, outage=(3, 6))
    report, _ = metered(time, root)
    assert report.energy.joules == pytest.approx(integral(0, 3) + integral(6, 10), rel=0.02)
    assert report.energy.measured_s == pytest.approx(7, rel=0.02)


@pytest.mark.parametrize(("board", "outage"), [(OrinNano, (3, 3.3)), (RaplHost, (3, 5))])
def test_a_glitch_or_a_counters_gap_loses_nothing(board, outage, time, root):
    time.board = board(root, curve, outage=outage)
    report, start = metered(time, root)
    assert report.energy.joules == pytest.approx(integral(start, start + 10), rel=0.005)


def test_a_counter_that_is_reset_is_not_taken_for_a_wrap(time, root, monkeypatch):
    monkeypatch.setattr(RaplHost, "range_uj", 262_143_328_850)
    time.board = RaplHost(root, lambda _: 20)
    with edgekit.meter(host_root=root, sensor="rapl") as meter:
        time.sleep(3)
        time.board.joules = 0
        time.sleep(3)
    assert meter.report.energy.mean_watts == pytest.approx(20)


@every_board
def test_each_model_has_a_settled_window_of_its_own(board, time, root, load):
    time.board = board(root, load, lag_s=0.7)
    engines = [load.engine(40, watts=30), load.engine(25, watts=24)]
    dense, sparse = edgekit.profile(engines, seconds=0.5, layers=False, host_root=root).results
    assert dense.energy.idle_watts == pytest.approx(8, rel=0.02)
    assert dense.energy.mj_per_call == pytest.approx(30 * 40, rel=0.02)
    assert sparse.energy.mj_per_call == pytest.approx(24 * 25, rel=0.02)
    assert sparse.energy.mj_per_call_above_idle == pytest.approx(16 * 25, rel=0.02)
    assert sparse.comparison.energy_ratio == pytest.approx(0.5, rel=0.02)
    assert dense.energy.had_settled


def test_paced_calls_pay_for_the_wait_between_them(time, root, load):
    time.board = OrinNano(root, load, lag_s=0.3)
    energy = edgekit.profile(load.engine(10, watts=20), seconds=1, rate_hz=30, host_root=root).energy
    assert energy.mj_per_call == pytest.approx(20 * 10 + 8 * (1000 / 30 - 10), rel=0.02)
    assert energy.mj_per_call_above_idle == pytest.approx(12 * 10, rel=0.02)


@pytest.mark.parametrize("hertz", [10, 20, 30, 50])
def test_readings_do_not_lock_on_to_a_control_loop(hertz, time, root):
    time.board = OrinNano(root, lambda seconds: 20 if seconds * hertz % 1 < 0.25 else 8)
    assert metered(time, root)[0].energy.mean_watts == pytest.approx(11, rel=0.02)


def test_calls_made_while_the_sensor_is_away_are_not_free(time, root):
    time.board = OrinNano(root, lambda _: 10, outage=(2, math.inf))
    with edgekit.meter(host_root=root) as meter:
        for _ in range(100):
            with meter.call():
                time.sleep(0.04)
    assert meter.report.energy.mj_per_call == pytest.approx(400, rel=0.01)
    assert meter.report.latency.p50_ms == 40


def test_a_slow_chip_gets_a_longer_window(time, root, load):
    time.board = OrinNano(root, load)
    write(root / OrinNano.folder, {"1-0040/hwmon/hwmon1/update_interval": 860})
    assert edgekit.profile(load.engine(100), seconds=1, host_root=root).energy.window_s >= 8.6


def test_power_that_never_settles_is_flagged(time, root, load):
    time.board = OrinNano(root, lambda seconds: 5 * 1.1**seconds)
    report = edgekit.profile(load.engine(100), seconds=1, host_root=root)
    assert report.energy.had_settled is False
    assert "not steady" in report.notes[-1]


def test_a_block_shorter_than_the_sensor_can_see_is_not_measured(time, root):
    time.board = OrinNano(root, curve)
    report, _ = metered(time, root, seconds=0.01)
    assert report.energy is None
    assert "not measured" in report.notes[0]


def test_no_sensor_is_not_zero(root, load):
    report = edgekit.profile(load.engine(10), seconds=1, budget_watts=15, host_root=root)
    assert (report.sensor, report.energy, report.results[0].budget.mean_headroom_watts) == (None, None, None)
    assert "Energy per call: not measured" in str(report)
    with pytest.raises(edgekit.EdgekitError, match=r"no RAPL zones.*modprobe"):
        edgekit.profile(load.engine(10), sensor="rapl", host_root=root)


def test_the_cpus_counter_is_not_used_for_a_gpu(time, root, load):
    time.board = RaplHost(root, load)
    engines = [load.engine(50), load.engine(50, backend="tensorrt")]
    assert edgekit.profile(engines, seconds=0.5, host_root=root).sensor is None


def test_the_survey_takes_real_readings(time, root):
    OrinNano(root, lambda _: 7)
    RaplHost(root, lambda _: 7)  # Nothing drives it, like the counter that some virtual machines show.
    ina3221, _, rapl = survey_sensors(root)
    assert (ina3221.watts, ina3221.rails) == (pytest.approx(7, rel=0.01), ("VDD_IN",))
    assert rapl.watts is None
    assert rapl.cure


def test_unknown_rails_are_not_guessed_at(root):
    chip = {"in1_label": "VDD_GPU", "in1_input": 5000, "curr1_input": 800}
    write(root / OrinNano.folder / "2-0040/hwmon/hwmon5", chip)
    assert "VDD_GPU do not make up" in survey_sensors(root)[0].reason


def test_the_real_sampler_reports_even_when_the_block_raises(root):
    from time import sleep

    OrinNano(root, lambda _: 10)

    def loop():
        sleep(0.3)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), edgekit.meter(host_root=root, battery_wh=50) as meter:
        loop()
    assert meter.report.results[0].budget.battery_hours == pytest.approx(5, rel=0.01)

import pytest

from edgekit import EdgekitError
from edgekit.profiling.applications import profile_log

START = (
    "RAM 6185/7620MB (lfb 8x2MB) CPU [4%@729,9%@1510,off] GR3D_FREQ 63%@[621] cv0@-256C gpu@53.343C tj@53.9C"
)
RAILS = {
    "VDD_IN": "VDD_IN {0}mW/1mW VDD_CPU_GPU_CV 4667mW/4667mW VDD_SOC 2817mW/2817mW",
    "VDD_GPU_SOC": "VDD_GPU_SOC 0mW/9mW/9mW VDD_CPU_CV {1}mW/9mW/9mW VIN_SYS_5V0 {1}mW/9mW/9mW "
    "VDDQ_VDD2_1V8AO 900mW/9mW",
}


def lines(rails, first_second=0, is_stamped=True):
    """Twenty seconds at five lines a second, on a ramp from 10 W to 20 W."""
    for index in range(101):
        minute, second = divmod(first_second + index // 5, 60)
        stamp = f"11-15-2024 08:{minute:02}:{second:02} " if is_stamped else ""
        yield f"{stamp}{START} {rails.format(10_000 + 100 * index, 5_000 + 50 * index)}\n"


@pytest.mark.parametrize("first_rail", RAILS)
def test_the_modules_own_rails_are_summed(first_rail, tmp_path):
    (tmp_path / "log").write_text("".join(lines(RAILS[first_rail])))
    report = profile_log(tmp_path / "log", budget_watts=15, battery_wh=45)
    (result,) = report.results
    assert report.sensor.rails[0] == first_rail
    assert (result.energy.joules, result.energy.peak_watts) == pytest.approx((300, 20), rel=0.005)
    assert (result.budget.peak_headroom_watts, result.budget.battery_hours) == pytest.approx(
        (-5, 3), rel=0.02
    )
    conditions = result.conditions
    assert [span.least for span in (conditions.celsius, conditions.cpu_mhz, conditions.gpu_mhz)] == [
        53.9,
        1510,
        621,
    ]


def test_a_pause_in_the_log_and_a_cut_line_add_no_energy(tmp_path):
    rails = RAILS["VDD_IN"]
    (tmp_path / "log").write_text("".join([*lines(rails), *lines(rails, 900), "11-15-2024 08:15:20 RAM 61"]))
    assert profile_log(tmp_path / "log").energy.joules == pytest.approx(600, rel=0.01)


def test_a_log_without_stamps_needs_its_interval(tmp_path):
    (tmp_path / "log").write_text("".join(lines(RAILS["VDD_IN"], is_stamped=False)))
    with pytest.raises(EdgekitError, match="--interval"):
        profile_log(tmp_path / "log")
    assert profile_log(tmp_path / "log", interval_s=0.2).energy.joules == pytest.approx(300)


@pytest.mark.parametrize("contents", [b"", b"\xff\x00 RAM ", f"{START}\n{START}\n".encode()])
def test_a_log_without_power(contents, tmp_path):
    (tmp_path / "log").write_bytes(contents)
    with pytest.raises(EdgekitError, match="sudo tegrastats"):
        profile_log(tmp_path / "log")

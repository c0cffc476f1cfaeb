import math

import pytest

import edgekit
from edgekit.profiling.conditions import State, StateReader, power_mode
from tests.profiling.benches import write

POLICY = "sys/devices/system/cpu/cpufreq/policy0"
THERMAL = "sys/class/thermal"


def test_a_jetsons_mode_goes_by_name(root):
    assert power_mode(root) is None
    write(root, {f"{POLICY}/scaling_governor": "schedutil"})
    assert power_mode(root) == "schedutil governor"
    write(root, {"var/lib/nvpmodel/status": "pmode:0002 fmode:quiet"})
    assert power_mode(root) == "nvpmodel mode 2"
    modes = [
        "# < POWER_MODEL ID=2 NAME=OLD >",
        "< POWER_MODEL ID=20 NAME=7W >",
        "< POWER_MODEL ID=2 NAME=25W >",
    ]
    write(root, {"etc/nvpmodel.conf": "\n".join(modes)})
    assert power_mode(root) == "25W"
    write(root / POLICY, {"scaling_min_freq": 1_728_000, "scaling_max_freq": 1_728_000})
    assert power_mode(root) == "25W, clocks pinned"


def test_the_state_of_an_orin(root):
    assert StateReader(root).read() == State()
    zones = {"0/temp": 48_500, "1/temp": -256_000, "2/temp": "", "3/temp": 100_000, "3/type": "PMIC-Die"}
    coolers = {"0/type": "pwm-fan", "0/cur_state": 3, "1/type": "cpufreq-cpu0", "1/cur_state": 0}
    write(root / THERMAL, {f"thermal_zone{name}": value for name, value in zones.items()})
    write(root / THERMAL, {f"cooling_device{name}": value for name, value in coolers.items()})
    write(root / "sys/class/devfreq", {"17000000.gpu/cur_freq": 612 * 10**6, "15340000.vic/cur_freq": 10**9})
    write(root, {f"{POLICY}/scaling_cur_freq": 1_344_000, "sys/class/hwmon/hwmon3/oc3_event_cnt": 12})
    reader = StateReader(root)
    assert reader.read() == State(48.5, 1344, 612, frozenset())
    write(root, {"sys/class/hwmon/hwmon3/oc3_event_cnt": 13, f"{THERMAL}/cooling_device1/cur_state": 2})
    assert reader.read().throttles == {"over-current", "cpufreq-cpu0"}
    assert reader.read().throttles == {"cpufreq-cpu0"}


@pytest.mark.parametrize(("seconds", "has_settled"), [(30, None), (120, False), (600, True)])
def test_whether_the_temperature_had_settled(seconds, has_settled, time, root):
    write(root, {f"{THERMAL}/thermal_zone0/temp": 40_000})
    with edgekit.meter(host_root=root, sensor="none") as meter:
        for second in range(seconds):
            write(root, {f"{THERMAL}/thermal_zone0/temp": round(70_000 - 30_000 * math.exp(-second / 100))})
            time.sleep(1)
    assert meter.report.results[0].conditions.temperature_settled is has_settled

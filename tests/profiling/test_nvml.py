import time as real_time

import pynvml
import pytest

import edgekit
from edgekit.profiling.power import survey_sensors
from tests.profiling.benches import OrinNano


def unsupported(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


@pytest.fixture
def gpu_answers(time, monkeypatch):
    """A GPU that draws 200 W, and whose counter moves only every 130 ms."""

    def install(**changes):
        answers = {
            "nvmlInit": lambda: None,
            "nvmlShutdown": lambda: None,
            "nvmlDeviceGetHandleByIndex": lambda index: index,
            "nvmlDeviceGetName": lambda index: f"GPU {index}",
            "nvmlDeviceGetTotalEnergyConsumption": lambda _: 10**9 + time.now_ns // 130_000_000 * 26_000,
            "nvmlDeviceGetPowerUsage": lambda _: 200_000,
            "nvmlDeviceGetEnforcedPowerLimit": lambda _: 250_000,
            "nvmlDeviceGetTemperature": lambda *_: 71,
            "nvmlDeviceGetClockInfo": lambda *_: 1410,
            "nvmlDeviceGetCurrentClocksThrottleReasons": lambda _: 0x4 | 0x1,
        }
        for name, answer in (answers | changes).items():
            monkeypatch.setattr(pynvml, name, answer)

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,0")
    return install


@pytest.mark.parametrize("changes", [{}, {"nvmlDeviceGetTotalEnergyConsumption": unsupported}])
def test_by_its_counter_or_else_its_power(changes, gpu_answers, root, load):
    gpu_answers(**changes)
    report = edgekit.profile(load.engine(20, backend="tensorrt"), seconds=1, host_root=root)
    assert report.energy.mj_per_call == pytest.approx(4000, rel=0.02)
    assert report.energy.peak_watts < 220
    assert report.energy.had_settled
    assert (report.sensor.rails, report.machine.power_mode) == (("GPU 1",), "GPU limited to 250 W")
    conditions = report.results[0].conditions
    assert (conditions.celsius.greatest, conditions.throttled_by) == (71, ("GPU power cap",))


def test_on_an_orin_it_starts_but_reads_nothing(gpu_answers, root, load):
    gpu_answers(nvmlDeviceGetTotalEnergyConsumption=unsupported, nvmlDeviceGetPowerUsage=unsupported)
    OrinNano(root, load)
    assert [status.name for status in survey_sensors(root) if status.watts] == ["ina3221"]


@pytest.mark.gpu
def test_a_real_gpus_energy_agrees_with_its_power_readings():
    status = next(status for status in survey_sensors() if status.name == "nvml")
    if status.watts is None:
        pytest.skip(status.reason)
    readings = []
    with edgekit.meter(sensor="nvml") as meter:
        for _ in range(100):
            readings.append(pynvml.nvmlDeviceGetPowerUsage(pynvml.nvmlDeviceGetHandleByIndex(0)) / 1000)
            real_time.sleep(0.1)
    assert meter.report.energy.mean_watts == pytest.approx(sum(readings) / len(readings), rel=0.1)

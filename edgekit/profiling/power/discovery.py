"""Finding a sensor that works, by taking a real reading: NVML starts on an Orin, and then reports nothing."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from edgekit.profiling import clock
from edgekit.profiling.power.ina3221 import Ina3221
from edgekit.profiling.power.rapl import Rapl
from edgekit.profiling.power.sensor import Sensor, SensorError
from edgekit.profiling.sysfs import ROOT

_TRIAL_SHARE = 0.3
"""Of a counter's resolution: long enough for it to move."""


def _open_nvml(root: Path) -> Sensor:
    try:
        from edgekit.profiling.power.nvml import Nvml  # A Jetson never needs this large module.
    except ImportError as error:
        raise SensorError(f"pynvml does not load ({error})", "run pip install nvidia-ml-py") from error
    return Nvml()


SENSORS: dict[str, Callable[[Path], Sensor]] = {"ina3221": Ina3221, "nvml": _open_nvml, "rapl": Rapl}
"""In order of preference."""


@dataclass(frozen=True)
class SensorStatus:
    name: str
    watts: float | None = None
    """A reading just now. None if the sensor does not work."""
    rails: tuple[str, ...] = ()
    reason: str = ""
    cure: str = ""


def survey_sensors(root: Path = ROOT) -> list[SensorStatus]:
    statuses = []
    for name, open_sensor in SENSORS.items():
        try:
            with closing(open_sensor(root)) as sensor:
                statuses.append(SensorStatus(name, _trial_watts(sensor), sensor.rails))
        except SensorError as error:
            statuses.append(SensorStatus(name, reason=error.reason, cure=error.cure))
    return statuses


def first_working(names: Sequence[str], root: Path) -> tuple[Sensor | None, list[str]]:
    """With what is wrong with each sensor that was tried before it."""
    problems: list[str] = []
    for name in names:
        try:
            with ExitStack() as on_failure:
                sensor = on_failure.enter_context(closing(SENSORS[name](root)))
                _trial_watts(sensor)
                on_failure.pop_all()
                return sensor, problems
        except SensorError as error:
            problems.append(f"{name}: {error}")
    return None, problems


def _trial_watts(sensor: Sensor) -> float:
    start, watts = clock.now(), sensor.read()
    if sensor.is_counter:
        joules = watts
        clock.sleep(_TRIAL_SHARE * sensor.resolution_s)
        watts = (sensor.read() - joules) / (clock.now() - start)
    if watts <= 0:
        raise SensorError("it reads no power at all", "virtual machines often fake it; measure on the host")
    return watts

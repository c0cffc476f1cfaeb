"""What speed and power depend on: the power mode, clocks, temperature and throttling."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from edgekit.profiling.sysfs import ROOT, number_or_none, text_or_empty

_POLICIES = "sys/devices/system/cpu/cpufreq/policy*"
_GPU = re.compile(r"gpu|ga10b|gv11b")
_SLOWS_THE_CHIP = re.compile(r"cpufreq|devfreq|throttle|powerclamp|Processor")  # A fan also cools.
_EVENT_COUNTERS = {
    "sys/class/hwmon/hwmon*/oc*_event_cnt": "over-current",
    "sys/devices/system/cpu/cpu0/thermal_throttle/*_throttle_count": "CPU temperature",
}


@dataclass(frozen=True)
class State:
    """One moment. None stands for what the machine does not tell."""

    celsius: float | None = None
    cpu_mhz: float | None = None
    gpu_mhz: float | None = None
    throttles: frozenset[str] | None = None


def power_mode(root: Path = ROOT) -> str | None:
    """A Jetson's nvpmodel mode, or else the platform profile and the CPU's governor."""
    policies = list(root.glob(_POLICIES))
    if mode := _nvpmodel_mode(root):
        # jetson_clocks raises each least frequency to the greatest.
        limits = [{number_or_none(at / f"scaling_{end}_freq") for end in ("min", "max")} for at in policies]
        is_pinned = limits and all(len(pair) == 1 and None not in pair for pair in limits)
        return f"{mode}, clocks pinned" if is_pinned else mode
    profile = text_or_empty(root / "sys/firmware/acpi/platform_profile")
    governors = sorted({text_or_empty(policy / "scaling_governor") for policy in policies} - {""})
    return ", ".join(filter(None, [profile, *(f"{name} governor" for name in governors)])) or None


def _nvpmodel_mode(root: Path) -> str | None:
    """By name, because the numbers differ from module to module."""
    status = re.search(r"pmode:(\d+)", text_or_empty(root / "var/lib/nvpmodel/status"))
    if not status:
        return None
    definition = rf"^\s*<\s*POWER_MODEL\s+ID={int(status[1])}\s+NAME=([^\s>]+)"
    name = re.search(definition, text_or_empty(root / "etc/nvpmodel.conf"), re.MULTILINE)
    return name[1] if name else f"nvpmodel mode {int(status[1])}"


class StateReader:
    def __init__(self, root: Path) -> None:
        zones = root.glob("sys/class/thermal/thermal_zone*")
        # Some boards list a PMIC zone that reports a constant.
        self._temperatures = [zone / "temp" for zone in zones if "PMIC" not in text_or_empty(zone / "type")]
        self._cpu_clocks = list(root.glob(f"{_POLICIES}/scaling_cur_freq"))
        self._gpu_clocks = [
            path for path in root.glob("sys/class/devfreq/*/cur_freq") if _GPU.search(path.parent.name)
        ]
        self._coolers = {
            device / "cur_state": kind
            for device in root.glob("sys/class/thermal/cooling_device*")
            if _SLOWS_THE_CHIP.search(kind := text_or_empty(device / "type"))
        }
        self._counters = {path: name for files, name in _EVENT_COUNTERS.items() for path in root.glob(files)}
        self._counts = {path: number_or_none(path) for path in self._counters}

    def read(self) -> State:
        """Of the hottest zone and the fastest core, with the throttling events since the last reading."""
        earlier, self._counts = self._counts, {path: number_or_none(path) for path in self._counters}
        throttles = {name for path, name in self._counters.items() if self._counts[path] != earlier[path]}
        throttles |= {kind for path, kind in self._coolers.items() if (number_or_none(path) or 0) > 0}
        return State(
            celsius=_greatest(self._temperatures, 1e3),
            cpu_mhz=_greatest(self._cpu_clocks, 1e3),
            gpu_mhz=_greatest(self._gpu_clocks, 1e6),
            throttles=frozenset(throttles) if self._coolers or self._counters else None,
        )


def _greatest(files: Iterable[Path], divisor: float) -> float | None:
    # A zone that is powered down fails to read, or says -256 degrees.
    numbers = (number for number in map(number_or_none, files) if number is not None and number > -100_000)
    return max((number / divisor for number in numbers), default=None)

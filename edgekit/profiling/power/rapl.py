"""The energy counters of Intel and AMD processors, through the kernel's powercap files."""

from pathlib import Path

from edgekit.profiling.power.sensor import Sensor, SensorError
from edgekit.profiling.sysfs import number_or_none, read_text, text_or_empty

_ZONES = "sys/class/powercap/intel-rapl:*"  # Not intel-rapl-mmio, which repeats a package.


class Rapl(Sensor):
    name = "rapl"
    is_counter = True
    resolution_s = 0.1

    def __init__(self, root: Path) -> None:
        names = {zone: text_or_empty(zone / "name") for zone in sorted(root.glob(_ZONES))}
        # A package contains its core and uncore zones, and psys contains the package. DRAM is apart.
        zones = {zone: name for zone, name in names.items() if name.startswith("package") or name == "dram"}
        if not zones:
            raise SensorError(
                "there are no RAPL zones in /sys/class/powercap",
                "on an x86 host, run sudo modprobe intel_rapl_msr; virtual machines hide them",
            )
        self.rails = tuple(zones.values())
        memory = "" if "dram" in self.rails else "memory, "
        self.leaves_out = f"{memory}a separate GPU, drives, fans, the board and the power supply's losses"
        self._files = [zone / "energy_uj" for zone in zones]
        self._ranges = [number_or_none(zone / "max_energy_range_uj") or 0 for zone in zones]
        self._last = self._counters()
        self._total_uj = 0

    def read(self) -> float:
        counters = self._counters()
        for counter, last, wraps_at in zip(counters, self._last, self._ranges, strict=True):
            self._total_uj += counter - last + (wraps_at if counter < last else 0)
        self._last = counters
        return self._total_uj / 1e6

    def _counters(self) -> list[int]:
        try:
            return [int(read_text(file)) for file in self._files]
        except PermissionError as error:
            raise SensorError(
                "only root may read the RAPL counters", f"run sudo chmod a+r /{_ZONES}/energy_uj"
            ) from error
        except (OSError, ValueError) as error:
            raise SensorError(
                f"a RAPL counter does not answer ({error})", "see dmesg for the cause"
            ) from error

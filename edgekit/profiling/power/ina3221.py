"""The INA3221 monitors on a Jetson module, through the kernel's hwmon files."""

from pathlib import Path

from edgekit.profiling.power.rails import LEAVES_OUT, rails_to_sum
from edgekit.profiling.power.sensor import Sensor, SensorError
from edgekit.profiling.sysfs import number_or_none, read_text, text_or_empty

_CHIPS = "sys/bus/i2c/drivers/ina3221/*/hwmon/hwmon*"
_CHANNELS = (1, 2, 3)  # Higher numbers are shunt voltages and sums.
_LEAST_RESOLUTION_S = 0.1
_UNSTATED_UPDATE_MS = 500


class Ina3221(Sensor):
    name = "ina3221"
    leaves_out = LEAVES_OUT
    is_counter = False

    def __init__(self, root: Path) -> None:
        self._root = root
        self._files = self._find()
        if not self._files:
            raise SensorError(
                "there is no INA3221 in /sys/bus/i2c/drivers",
                "only a Jetson has one; in a container there, mount the host's /sys",
            )
        self.rails = rails_to_sum(self._files)
        # The driver's figure already counts the samples that the chip averages.
        updates = [number_or_none(self._files[rail][0].with_name("update_interval")) for rail in self.rails]
        slowest_ms = max(_UNSTATED_UPDATE_MS if update is None else update for update in updates)
        self.resolution_s = max(slowest_ms / 1000, _LEAST_RESOLUTION_S)

    def read(self) -> float:
        try:
            files = [self._files[rail] for rail in self.rails]
            return sum(int(read_text(volts)) * int(read_text(amps)) for volts, amps in files) / 1e6
        except PermissionError as error:
            raise SensorError(
                f"this user may not read {error.filename}", f"run sudo chmod a+r /{_CHIPS}/*_input"
            ) from error
        except (OSError, ValueError) as error:
            self._files |= self._find()  # A driver that is bound again gets a new hwmon number.
            raise SensorError(f"the INA3221 does not answer ({error})", "see dmesg for the cause") from error

    def _find(self) -> dict[str, tuple[Path, Path]]:
        """For each rail, the files of its millivolts and milliamps."""
        return {
            label: (chip / f"in{channel}_input", chip / f"curr{channel}_input")
            for chip in sorted(self._root.glob(_CHIPS))
            for channel in _CHANNELS
            if (label := text_or_empty(chip / f"in{channel}_label")) not in ("", "NC")
        }

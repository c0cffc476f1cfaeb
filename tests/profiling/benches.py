"""A clock that only the test moves, and sysfs trees that follow a known power curve."""

import math
import shutil
from contextlib import contextmanager

import numpy as np

from edgekit.bundle import Manifest, TensorSpec
from edgekit.runtime import Engine
from edgekit.runtime.session import Placement

STEP_NS = 1_000_000


def write(root, files):
    for name, value in files.items():
        path, text = root / name, f"{value}\n".encode()
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        with path.open("r+b", buffering=0) as file:  # Emptying a file first is far slower.
            file.truncate(file.write(text))


class FakeTime:
    """Stands in for the `time` module, and for the sampler's thread."""

    def __init__(self):
        self.now_ns = 0
        self.board = None
        self._timer = None

    def perf_counter_ns(self):
        return self.now_ns

    def perf_counter(self):
        return self.now_ns / 1e9

    def sleep(self, seconds):
        end = self.now_ns + round(seconds * 1e9)
        while self._timer and self._timer[0] <= end:
            due, interval, action = self._timer
            self._move_to(due)
            self._timer = due + interval, interval, action
            action()
        self._move_to(end)

    @contextmanager
    def every(self, seconds, action):
        self._timer = self.now_ns + round(seconds * 1e9), round(seconds * 1e9), action
        try:
            yield
        finally:
            self._timer = None

    def _move_to(self, end_ns):
        if self.board:
            for start in range(self.now_ns, end_ns, STEP_NS):
                self.board.draw(start / 1e9, (min(start + STEP_NS, end_ns) - start) / 1e9)
            self.board.publish(end_ns / 1e9)
        self.now_ns = end_ns


class Board:
    """`curve` gives the true watts at a time. The sensor is away during `outage`."""

    def __init__(self, root, curve, lag_s=0.0, outage=(math.inf, math.inf)):
        self.root, self.curve, self.lag_s, self.outage = root, curve, lag_s, outage
        self.joules, self.watts, self._written = 0.0, curve(0), {}
        self.publish(0)

    def draw(self, time, seconds):
        watts = self.curve(time + seconds / 2)
        self.joules += watts * seconds
        self.watts += (watts - self.watts) * (1 - math.exp(-seconds / self.lag_s) if self.lag_s else 1)

    def publish(self, time):
        if self.outage[0] <= time < self.outage[1]:
            shutil.rmtree(self.root / self.folder, ignore_errors=True)
            self._written = {}
            return
        files = self.files(has_returned=time >= self.outage[1])
        changed = {name: value for name, value in files.items() if self._written.get(name) != value}
        write(self.root / self.folder, changed)
        self._written = files


class Jetson(Board):
    folder = "sys/bus/i2c/drivers/ina3221"

    def files(self, has_returned):
        files = {}
        for number, (address, channels) in enumerate(self.chips.items(), 7 if has_returned else 1):
            chip = {"name": "ina3221", "update_interval": 1, "samples": 1}
            chip |= {"in7_label": "sum of shunt voltages", "in7_input": 9000, "curr4_input": 9000}
            for channel, (label, millivolts, share) in enumerate(channels, 1):
                chip[f"in{channel}_label"] = label
                if label != "NC":
                    chip[f"in{channel}_input"] = millivolts
                    # 40 microvolts across 5 milliohms.
                    chip[f"curr{channel}_input"] = 8 * round(1e6 * share * self.watts / millivolts / 8)
            files |= {f"{address}/hwmon/hwmon{number}/{name}": value for name, value in chip.items()}
        return files


class AgxOrin(Jetson):
    rails = ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0")
    chips = {  # noqa: RUF012
        "1-0040": [("VDD_GPU_SOC", 19_904, 0.5), ("VDD_CPU_CV", 19_904, 0.2), ("VIN_SYS_5V0", 5_056, 0.3)],
        "1-0041": [("NC", 0, 0), ("VDDQ_VDD2_1V8AO", 5_056, 0.1), ("NC", 0, 0)],
    }


class OrinNano(Jetson):
    rails = ("VDD_IN",)
    chips = {"1-0040": [("VDD_IN", 5_056, 1), ("VDD_CPU_GPU_CV", 5_048, 0.4), ("VDD_SOC", 5_048, 0.2)]}  # noqa: RUF012


class RaplHost(Board):
    """Its counters wrap every few seconds."""

    folder = "sys/class/powercap"
    rails = ("package-0", "dram", "package-1")
    range_uj = 30_000_000
    zones = (
        ("intel-rapl:0", "package-0", 0.5),
        ("intel-rapl:0:0", "core", 0.3),
        ("intel-rapl:0:1", "dram", 0.1),
        ("intel-rapl:1", "package-1", 0.4),
        ("intel-rapl:2", "psys", 1.5),
        ("intel-rapl-mmio:0", "package-0", 0.5),
    )

    def files(self, has_returned):
        files = {"intel-rapl/enabled": 1}
        for zone, name, share in self.zones:
            files[f"{zone}/name"], files[f"{zone}/max_energy_range_uj"] = name, self.range_uj
            files[f"{zone}/energy_uj"] = round(25e6 + 1e6 * share * self.joules) % self.range_uj
        return files


class Load:
    """Engines that take a known time and draw a known power."""

    def __init__(self, time, idle_watts):
        self.time, self.idle_watts, self.watts = time, idle_watts, idle_watts

    def __call__(self, _):
        return self.watts

    def engine(self, milliseconds, watts=None, backend="cpu"):
        spec = TensorSpec(name="x", dtype="float32", shape=(1,))
        session = _Session(self, milliseconds, watts or self.idle_watts)
        return Engine(session, Manifest(inputs=(spec,), outputs=(spec,)), backend, "", 1)


class _Session:
    def __init__(self, load, milliseconds, watts):
        self._load, self._seconds, self._watts = load, milliseconds / 1000, watts

    def run(self, inputs, out=None):
        self._load.watts = self._watts
        self._load.time.sleep(self._seconds)
        self._load.watts = self._load.idle_watts
        return [np.zeros(1, np.float32)]

    def time_layers(self, inputs):
        self.run(inputs)
        return [
            (Placement(("<script>alert(1)</script>",), "int8 2:4", True, 6_000_000), 0.75 * self._seconds),
            (Placement(("=1+1",), "float", True, 1_000_000), 0.25 * self._seconds),
        ]

    def close(self):
        pass

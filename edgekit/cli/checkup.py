"""What `edgekit doctor` finds."""

import platform
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib import metadata
from typing import Any

import edgekit
from edgekit.bundle import Bundle
from edgekit.cli.output import print_json, print_line, print_table
from edgekit.errors import BackendError
from edgekit.profiling.conditions import power_mode
from edgekit.profiling.power import SensorStatus, survey_sensors
from edgekit.profiling.timer import time_calls
from edgekit.runtime import jetson, open_engine
from edgekit.runtime.backends import BACKENDS, import_backend
from edgekit.runtime.cache import cache_folder
from edgekit.runtime.cuda.gpu import open_gpu
from edgekit.runtime.probe import probe_bundle

TIMED_SECONDS = 0.2


@dataclass(frozen=True)
class Finding:
    name: str
    works: bool
    detail: str
    """What was found; or else the reason and the cure."""


@dataclass(frozen=True)
class Checkup:
    machine: dict[str, str | None]
    backends: list[Finding]
    power_sensors: list[Finding]

    @classmethod
    def of_this_machine(cls) -> "Checkup":
        probe = probe_bundle()
        sensors = list(map(_sensor_finding, survey_sensors(jetson.ROOT)))
        return cls(_machine(), [_try_backend(name, probe) for name in BACKENDS], sensors)

    def fields(self) -> dict[str, Any]:
        fields = asdict(self)
        return {**fields.pop("machine"), **fields}

    def print(self, as_json: bool) -> None:
        if as_json:
            print_json(self.fields())
            return
        print_table([(_LABELS[key], value) for key, value in self.machine.items() if value])
        for heading, findings in (("Backend", self.backends), ("Power sensor", self.power_sensors)):
            print_line()
            rows = [(found.name, "yes" if found.works else "no", found.detail) for found in findings]
            print_table([(heading, "Works", "Detail"), *rows])


_LABELS = {
    "board": "Board",
    "jetpack": "JetPack",
    "power_mode": "Power mode",
    "gpu": "GPU",
    "system": "System",
    "versions": "Versions",
    "cache_dir": "Cache",
}


def _machine() -> dict[str, str | None]:
    versions = [f"edgekit {edgekit.__version__}", f"Python {platform.python_version()}"]
    for name in ("numpy", "onnxruntime", "tensorrt", "cuda-bindings", "opencv-python-headless", "av"):
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    return {
        "board": jetson.board_name() or ("a Jetson" if jetson.is_jetson() else "not a Jetson"),
        "jetpack": _jetpack(),
        "power_mode": power_mode(jetson.ROOT),
        "gpu": _gpu(),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": ", ".join(versions),
        "cache_dir": str(cache_folder()),
    }


def _jetpack() -> str | None:
    if release := jetson.linux_release():
        return f"{jetson.jetpack_of(release)} (Jetson Linux {'.'.join(map(str, release))})"
    return "unknown: /etc/nv_tegra_release is missing, as in some containers" if jetson.is_jetson() else None


def _gpu() -> str:
    try:
        gpu = open_gpu()
    except BackendError as error:
        return f"none in use: {error}"
    memory = f"{gpu.memory_bytes / 2**30:.1f} GiB{', shared with the CPU' if gpu.shares_memory else ''}"
    return f"{gpu}, {memory}{'' if gpu.capability >= (8, 0) else '; too old for sparse kernels'}"


def _try_backend(name: str, probe: Bundle) -> Finding:
    """Loading the model runs its checks."""
    inputs = probe.checks()[0].inputs
    try:
        import_backend(name)
        with open_engine(probe, name, cache_dir=cache_folder()) as engine:
            latency = time_calls({name: lambda: engine.run(inputs)}, seconds=TIMED_SECONDS)[name]
    except BackendError as error:
        return Finding(name, False, str(error))
    return Finding(name, True, f"a 2:4 INT8 test model gives the right results, in {latency.p50_ms:.3g} ms")


def _sensor_finding(sensor: SensorStatus) -> Finding:
    if sensor.watts is None:
        return Finding(sensor.name, False, "; ".join(filter(None, (sensor.reason, sensor.cure))))
    return Finding(sensor.name, True, f"{sensor.watts:.2f} W now, from {' + '.join(sensor.rails)}")

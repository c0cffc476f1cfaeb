"""A separate NVIDIA GPU, through its management library."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pynvml

from edgekit.profiling.conditions import State
from edgekit.profiling.power.sensor import Sensor, SensorError

_THROTTLES = {
    pynvml.nvmlClocksThrottleReasonSwPowerCap: "GPU power cap",
    pynvml.nvmlClocksThrottleReasonHwSlowdown: "GPU hardware slowdown",
    pynvml.nvmlClocksThrottleReasonSwThermalSlowdown: "GPU temperature",
}


class Nvml(Sensor):
    name = "nvml"
    leaves_out = "the CPU, its memory, and the rest of the computer"
    resolution_s = 1.0  # The counter moves about ten times a second, and power can be a one-second mean.

    def __init__(self) -> None:
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            raise SensorError(
                f"NVML does not start ({error})", "it needs an NVIDIA GPU and its driver"
            ) from error
        try:
            self._device = _first_visible_device()
            self.rails = (pynvml.nvmlDeviceGetName(self._device),)
        except pynvml.NVMLError as error:
            self.close()
            raise SensorError(f"NVML finds no GPU ({error})", "check CUDA_VISIBLE_DEVICES") from error
        # Power readings cover only part of the time on some GPUs, so the counter is better. Volta added it.
        self.is_counter = self._ask(pynvml.nvmlDeviceGetTotalEnergyConsumption) is not None
        if milliwatts := self._ask(pynvml.nvmlDeviceGetEnforcedPowerLimit):
            self.power_limit = f"GPU limited to {milliwatts / 1000:g} W"

    def read(self) -> float:
        query = (
            pynvml.nvmlDeviceGetTotalEnergyConsumption if self.is_counter else pynvml.nvmlDeviceGetPowerUsage
        )
        try:
            return float(query(self._device)) / 1000
        except pynvml.NVMLError as error:
            raise SensorError(
                f"NVML gives no power for {self.rails[0]} ({error})", "on a Jetson, the INA3221 does"
            ) from error

    def complete(self, state: State) -> State:
        reasons = self._ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons)
        if reasons is not None:
            active = frozenset(name for bit, name in _THROTTLES.items() if reasons & bit)
            state = replace(state, throttles=active.union(state.throttles or ()))
        celsius = self._ask(pynvml.nvmlDeviceGetTemperature, pynvml.NVML_TEMPERATURE_GPU)
        gpu_mhz = self._ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM)
        return replace(state, celsius=celsius or state.celsius, gpu_mhz=gpu_mhz)

    def close(self) -> None:
        pynvml.nvmlShutdown()

    def _ask(self, query: Callable[..., int], *arguments: int) -> int | None:
        try:
            return query(self._device, *arguments)
        except pynvml.NVMLError:
            return None


def _first_visible_device() -> Any:
    """NVML itself ignores CUDA_VISIBLE_DEVICES."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    if first.isdecimal():
        return pynvml.nvmlDeviceGetHandleByIndex(int(first))
    return pynvml.nvmlDeviceGetHandleByUUID(first)

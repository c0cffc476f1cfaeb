"""Which of a Jetson's rails add up to the module's power. Rails nest, so their plain sum is too much."""

from collections.abc import Collection

from edgekit.profiling.power.sensor import SensorError

LEAVES_OUT = "the carrier board, with its cameras, USB devices, drives and fan, and the power supply's losses"

_TOTALS = {
    "Orin NX, Orin Nano, Xavier NX": ("VDD_IN",),
    # VDDQ_VDD2_1V8AO, on the second chip, is fed from VIN_SYS_5V0.
    "AGX Orin": ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"),
}


def rails_to_sum(found: Collection[str]) -> tuple[str, ...]:
    for rails in _TOTALS.values():
        if set(rails) <= set(found):
            return rails
    known = "; ".join(f"{' + '.join(rails)} ({modules})" for modules, rails in _TOTALS.items())
    raise SensorError(
        f"the rails {', '.join(sorted(found))} do not make up a module's total",
        f"the known totals are {known}",
    )

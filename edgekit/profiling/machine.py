"""Naming the machine, and reading a process's memory."""

import platform
import re
from pathlib import Path

from edgekit.profiling.records import Machine
from edgekit.profiling.sysfs import text_or_empty


def describe_machine(root: Path, power_mode: str | None) -> Machine:
    """Without its host name, because reports are passed on."""
    processor = re.search(r"^model name\s*: (.*)", text_or_empty(root / "proc/cpuinfo"), re.MULTILINE)
    name = text_or_empty(root / "proc/device-tree/model") or (
        processor[1] if processor else platform.machine()
    )
    system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    return Machine(name=name, system=system, power_mode=power_mode)


def peak_memory_bytes() -> int | None:
    """Resident, for this process. Unlike getrusage, it does not count the parent's from before exec."""
    peak = re.search(r"VmHWM:\s*(\d+) kB", text_or_empty(Path("/proc/self/status")))
    return 1024 * int(peak[1]) if peak else None

"""How many threads to use when the caller does not say."""

import os
from collections.abc import Iterator
from pathlib import Path

MAX_DEFAULT_THREADS = 8
"""One sample rarely keeps more busy, and a robot has other work for them."""


def default_threads(root: Path = Path("/")) -> int:
    """The cores that this process may use. Threads past a container's quota would stall one another."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, MAX_DEFAULT_THREADS, *_quotas(root)))


def _quotas(root: Path) -> Iterator[int]:
    """In whole cores, for the process's control group and each above it, in cgroup version 1 or 2."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            words = " ".join(_text(folder / name) for name in files).split()
            if len(words) == 2 and words[0].isdecimal():  # No limit is "max" or "-1".
                yield int(words[0]) // int(words[1])


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""

"""What a Jetson's own files say about it."""

import re
from pathlib import Path

ROOT = Path("/")

_RELEASE = "etc/nv_tegra_release"
# By the release of Jetson Linux, from the newest.
_JETPACKS = {
    (39, 0): "7.2 or later",
    (38, 0): "7.0 or 7.1",
    (36, 4): "6.1 or 6.2",
    (36, 0): "6.0",
    (34, 0): "5",
}


def is_jetson() -> bool:
    """A container may show only one of the two signs."""
    return (ROOT / _RELEASE).exists() or "nvidia,tegra" in _text("proc/device-tree/compatible")


def board_name() -> str | None:
    return _text("proc/device-tree/model").strip("\0\n") or None


def linux_release() -> tuple[int, ...] | None:
    """Of Jetson Linux, such as (36, 4, 3)."""
    found = re.match(r"# R(\d+).*?REVISION: (\d+(?:\.\d+)*)", _text(_RELEASE))
    return tuple(map(int, [found[1], *found[2].split(".")])) if found else None


def jetpack_of(release: tuple[int, ...]) -> str:
    return next((name for first, name in _JETPACKS.items() if release >= first), "4 or earlier")


def _text(name: str) -> str:
    try:
        return (ROOT / name).read_text(errors="replace")
    except OSError:
        return ""

"""Public names that are imported on first use."""

from collections.abc import Callable, Mapping
from importlib import import_module

from edgekit.errors import EdgekitError, install_line

_EXTRAS = {"av": "camera", "cv2": "camera", "rosbags": "camera"}


def lazy_names(package: str, homes: Mapping[str, str]) -> Callable[[str], object]:
    """A package's `__getattr__`. `homes` gives each name's module; a subpackage is its own home."""

    def find(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module '{package}' has no attribute '{name}'")
        try:
            home = import_module(f"{package}.{homes[name]}")
        except ModuleNotFoundError as error:
            extra = _EXTRAS.get((error.name or "").partition(".")[0], "export")
            raise EdgekitError(
                f"{package}.{name} needs {error.name}, which is not installed; {install_line(extra)}"
            ) from error
        return home if homes[name] == name else getattr(home, name)

    return find

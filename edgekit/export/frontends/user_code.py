"""Objects that are named on the command line as `file.py:name`."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from edgekit.errors import ModelError
from edgekit.export.frontends.foreign import first_line


def names_code(reference: str) -> bool:
    return reference.endswith(".py") or reference.rpartition(":")[0].endswith(".py")


@contextmanager
def importable(folder: Path) -> Iterator[None]:
    """Lets code import its neighbours, as it could if it were run as a script."""
    entry = str(folder.resolve())
    sys.path.insert(0, entry)
    try:
        yield
    finally:
        sys.path.remove(entry)


def load_object(reference: str) -> Any:
    """Runs the file."""
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py"):
        raise ModelError(f"{reference} does not name a function in a file; write it as file.py:function")
    path = Path(file)
    spec = importlib.util.spec_from_file_location(f"edgekit_user_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise ModelError(f"{path} does not exist; check the path")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    try:
        with importable(path.parent):
            spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise ModelError(
            f"{path} fails when it is imported ({type(error).__name__}: {first_line(error)}); fix that, "
            "and keep a script's own work under `if __name__ == '__main__':`"
        ) from error
    if not hasattr(module, name):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == spec.name]
        raise ModelError(f"{path} has no '{name}'; it defines {', '.join(own) or 'no function or class'}")
    return getattr(module, name)

"""Writing the pictures that --draw asks for."""

from pathlib import Path

from edgekit.errors import EdgekitError
from edgekit.files import write_atomically
from edgekit.tasks.task import Draw


def save_drawing(path: Path, draw: Draw | None) -> None:
    if draw is None:
        raise EdgekitError("this model's task has nothing to draw here; leave --draw out")
    picture = draw()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as file:
            picture.save(file, "PNG")
    except OSError as error:
        raise EdgekitError(f"cannot write {path}: {error.strerror}") from error

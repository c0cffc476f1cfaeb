"""Progress on standard error."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

Item = TypeVar("Item")


class ProgressDisplay:
    """A bar for each stage on a terminal. In a log, a line as each stage starts."""

    def __init__(self, *, shown: bool = True) -> None:
        self._console = Console(stderr=True, quiet=not shown, markup=False, highlight=False, emoji=False)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            console=self._console,
            refresh_per_second=4,
            redirect_stdout=False,
            disable=not (shown and self._console.is_terminal),
        )

    def __call__(self, stage: str, done: int, total: int) -> None:
        tasks = self._bars.tasks
        if tasks and tasks[-1].description == stage:
            self._bars.update(tasks[-1].id, completed=done, total=total)
            return
        if tasks:
            self._bars.stop_task(tasks[-1].id)
        self._bars.add_task(stage, completed=done, total=total)
        if self._bars.disable:
            self._console.print(stage)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """For work that has no steps to count."""
        self(name, 0, 1)
        yield
        self(name, 1, 1)

    def track(self, stage: str, items: Iterable[Item], total: int) -> Iterator[Item]:
        self(stage, 0, total)
        for done, item in enumerate(items, 1):
            yield item
            self(stage, done, total)

    def __enter__(self) -> "ProgressDisplay":
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bars.stop()

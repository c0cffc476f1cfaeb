"""What the calls of all tasks share: the engine behind them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from typing import TypeAlias, TypeVar

from edgekit.bundle import Manifest
from edgekit.runtime import Engine, load

Model: TypeAlias = Engine | str | PathLike[str]
"""A file, or an engine if you want to choose its backend and threads."""

_Holder = TypeVar("_Holder", bound="EngineHolder")


class EngineHolder:
    engine: Engine

    @contextmanager
    def _opening(self, model: Model, threads: int | None = None) -> Iterator[Manifest]:
        """If the block refuses the model, an engine that was loaded here is closed."""
        with ExitStack() as on_failure:
            if not isinstance(model, Engine):
                model = on_failure.enter_context(load(model, threads=threads))
            self.engine = model
            yield model.manifest
            on_failure.pop_all()

    def close(self) -> None:
        """Closes the engine, even one that you gave."""
        self.engine.close()

    def __enter__(self: _Holder) -> _Holder:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

"""What `Engine.submit` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from edgekit.runtime.session import Call


class Pending:
    """A call that may still be running. Any thread may wait for it, in any order and more than once."""

    def __init__(self, call: Call, session: object) -> None:
        self._call = call
        self._session = session  # Dropping the engine must not close it under a thread that waits here.

    def done(self) -> bool:
        """Whether `wait` would return at once."""
        return self._call.done()

    def wait(self) -> Any:
        """What `engine(...)` would have returned."""
        results = self._call.wait()
        return results[0] if len(results) == 1 else tuple(results)


@dataclass(frozen=True)
class Finished:
    """A call on a backend that works in the caller's thread."""

    results: Sequence[Any]

    def done(self) -> bool:
        return True

    def wait(self) -> list[Any]:
        return list(self.results)

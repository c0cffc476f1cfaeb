"""Handing items from one thread to the next."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Channel(Generic[Item]):
    """When it is full, `put` waits. With `on_drop`, it drops the oldest item instead, and calls that."""

    def __init__(self, capacity: int, on_drop: Callable[[], object] | None = None) -> None:
        self._capacity, self._on_drop = capacity, on_drop
        self._items: deque[Item] = deque()
        self._changed = threading.Condition()
        self._has_ended = False

    def put(self, item: Item) -> bool:
        """False if the channel has ended."""
        with self._changed:
            if self._on_drop is None:
                self._changed.wait_for(lambda: len(self._items) < self._capacity or self._has_ended)
            if self._has_ended:
                return False
            if self._on_drop and len(self._items) == self._capacity:
                self._items.popleft()
                self._on_drop()
            self._items.append(item)
            self._changed.notify_all()
            return True

    def get(self, timeout_s: float | None = None) -> Item | None:
        """None after the last item."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._items or self._has_ended, timeout_s):
                raise TimeoutError
            self._changed.notify_all()
            return self._items.popleft() if self._items else None

    def end(self) -> None:
        """What it holds can still be taken."""
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def __iter__(self) -> Iterator[Item]:
        while (item := self.get()) is not None:
            yield item

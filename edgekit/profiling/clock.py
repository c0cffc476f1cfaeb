"""The time base that calls, power and temperature share."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def now() -> float:
    return time.perf_counter()


def sleep(seconds: float) -> None:
    time.sleep(seconds)


@contextmanager
def every(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    """Repeats `action` in another thread while the block runs."""
    has_ended = threading.Event()

    def repeat() -> None:
        while not has_ended.wait(seconds):
            action()

    thread = threading.Thread(target=repeat, name="edgekit sampler", daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()

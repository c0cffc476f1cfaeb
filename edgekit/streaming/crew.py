"""Threads that end together."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from edgekit.errors import EdgekitError, StreamError

PATIENCE_S = 15.0
"""For threads to end once they are told to."""

_POLL_S = 0.1


class Crew:
    """The first error is kept for `join`, and stops the rest."""

    def __init__(self) -> None:
        self.error: BaseException | None = None
        self._threads: list[tuple[threading.Thread, threading.Event]] = []
        self._stoppers: list[Callable[[], None]] = []
        self._deadline_s = math.inf

    @property
    def is_calling(self) -> bool:
        """Whether the caller is one of these threads."""
        return any(thread is threading.current_thread() for thread, _ in self._threads)

    @property
    def has_ended(self) -> bool:
        return all(done.is_set() for _, done in self._threads)

    def start(self, name: str, work: Callable[[], None]) -> None:
        done = threading.Event()

        def run() -> None:
            try:
                with blamed_on(name):
                    work()
            except BaseException as error:
                self.error = self.error or error
                self.stop()
            finally:
                done.set()

        thread = threading.Thread(target=run, name=name, daemon=True)
        if self._deadline_s < math.inf:  # Stopped while starting, perhaps long ago.
            self._deadline_s = time.monotonic() + PATIENCE_S
        thread.start()
        self._threads.append((thread, done))

    def on_stop(self, stopper: Callable[[], None]) -> None:
        self._stoppers.append(stopper)

    def stop(self) -> None:
        self._deadline_s = min(self._deadline_s, time.monotonic() + PATIENCE_S)
        for stopper in self._stoppers:
            stopper()

    def wait(self, seconds: float = math.inf) -> bool:
        """Until the threads end, or patience runs out after a stop. True if `seconds` passed first."""
        until_s = time.monotonic() + seconds
        for thread, done in self._threads:
            # Not `Thread.join`, which takes a thread for dead if Ctrl-C interrupts it.
            while not done.wait(_POLL_S):
                if (now := time.monotonic()) > min(until_s, self._deadline_s):
                    return now <= self._deadline_s
            thread.join()
        return False

    def join(self) -> None:
        self.stop()
        self.wait()
        if self.error:
            raise self.error
        if stuck := [thread.name for thread, done in self._threads if not done.is_set()]:
            raise StreamError(
                f"{stuck[-1]} did not return within {PATIENCE_S:g} s of the stop, and was left running"
            )


@contextmanager
def blamed_on(name: str) -> Iterator[None]:
    """The original error, with its traceback, stays as the cause."""
    try:
        yield
    except EdgekitError:
        raise
    except Exception as error:
        raise StreamError(f"{name} raised {type(error).__name__}: {error}") from error

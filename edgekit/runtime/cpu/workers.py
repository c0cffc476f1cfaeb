"""The threads that help the caller through a network."""

import ctypes
import functools
import threading
import weakref

import numpy as np

from edgekit.arrays import Array
from edgekit.kernels import scheduler
from edgekit.kernels.image import Image, Library, libc
from edgekit.runtime.cpu.memory import zeroed_bytes

_ADDRESS = ctypes.c_void_p

# Between these, helpers gain time only when calls come so fast that they stay awake, as in a simulator.
_LEAST_WORK_TO_SHARE = 150_000
_LEAST_WORK_TO_WAKE = 3_000_000
_BACK_TO_BACK_NS = 40_000


class Launch:
    """Steps that are ready to run. The GIL is released while they do."""

    def __init__(self, library: Library, state: Array, steps: Array, longest_gap_ns: int) -> None:
        self._held = library, state, steps
        self._job = np.array([state.ctypes.data, steps.ctypes.data, len(steps), 0, longest_gap_ns], np.uint64)
        function = ctypes.CFUNCTYPE(None)(library.address("run"))
        self.run = functools.partial(function, _ADDRESS(self._job.ctypes.data))

    def time_steps(self) -> list[float]:
        """Runs them, and returns the seconds that each took."""
        times = np.zeros((int(self._job[2]) + 1, 2), np.int64)
        try:
            self._job[3] = times.ctypes.data
            self.run()
        finally:
            self._job[3] = 0
        return list(map(float, np.diff(times, axis=0) @ [1, 1e-9]))


class Workers:
    """`threads` counts the caller. One run at a time; helpers sleep soon after it ends."""

    def __init__(self, image: Image, threads: int) -> None:
        self.threads = threads
        self._library = Library(image)
        self._state = zeroed_bytes(scheduler.state_bytes(threads)).view(np.int64)
        self._helpers: list[threading.Thread] = []
        self.close = weakref.finalize(self, _stop, self._state, self._helpers, self._library)
        self.start()

    def start(self) -> None:
        """Also after a fork, which copies the helpers' state, perhaps in mid-run, but not the helpers."""
        self.were_lost = False
        address = self._state.ctypes.data
        _reset(self._state, self.threads)
        assist = ctypes.CFUNCTYPE(None, _ADDRESS, ctypes.c_int64)(self._library.address("assist"))
        self._helpers[:] = [
            threading.Thread(target=assist, args=(address, index), name=f"edgekit-{index}", daemon=True)
            for index in range(1, self.threads)
        ]
        for helper in self._helpers:
            helper.start()

    def launch(self, steps: Array, work: int) -> Launch:
        """`steps` has the rows that the scheduler describes."""
        if work >= _LEAST_WORK_TO_WAKE:
            return Launch(self._library, self._state, steps, longest_gap_ns=2**63 - 1)
        return Launch(
            self._library, self._state, steps, _BACK_TO_BACK_NS if work >= _LEAST_WORK_TO_SHARE else 0
        )


def _reset(state: Array, threads: int) -> None:
    state[:] = 0
    state[scheduler.THREADS // 8] = threads
    for word, name in enumerate(scheduler.C_FUNCTIONS, scheduler.C_ADDRESSES // 8):
        state[word] = ctypes.cast(getattr(libc, name), _ADDRESS).value
    libc.sem_init(_ADDRESS(state.ctypes.data + scheduler.SEMAPHORE), 0, 0)


def _stop(state: Array, helpers: list[threading.Thread], library: Library) -> None:
    """Holds the library, so that the code outlives the helpers that are running it."""
    state[scheduler.STOP // 8] = 1
    for _ in helpers:
        libc.sem_post(_ADDRESS(state.ctypes.data + scheduler.SEMAPHORE))
    for helper in helpers:
        if helper.is_alive() and helper is not threading.current_thread():
            helper.join()

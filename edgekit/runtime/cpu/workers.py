"""The threads that help the caller through a network."""

import ctypes
import functools
import os
import threading
import weakref

from edgekit.arrays import Array
from edgekit.kernels import scheduler
from edgekit.kernels.isa import InstructionSet
from edgekit.kernels.jit import Library, compile_module
from edgekit.runtime.cpu.memory import zeroed_bytes

_ADDRESS, _COUNT = ctypes.c_void_p, ctypes.c_int64
_libc = ctypes.CDLL(None)


class Workers:
    """`threads` counts the caller. One run at a time; helpers sleep soon after it ends."""

    def __init__(self, isa: InstructionSet, threads: int) -> None:
        self.process = os.getpid()
        library = _scheduler(isa)
        self._run = ctypes.CFUNCTYPE(None, _ADDRESS, _ADDRESS, _COUNT, _ADDRESS)(library.address("run"))
        assist = ctypes.CFUNCTYPE(None, _ADDRESS, _COUNT)(library.address("assist"))
        state = zeroed_bytes(scheduler.state_bytes(threads)).view("int64")
        state[scheduler.THREADS // 8] = threads
        self._state = state.ctypes.data
        _libc.sem_init(_ADDRESS(self._state + scheduler.SEMAPHORE), 0, 0)
        helpers = [
            threading.Thread(target=assist, args=(self._state, index), name=f"edgekit-{index}", daemon=True)
            for index in range(1, threads)
        ]
        self.close = weakref.finalize(self, _stop, state, helpers)
        for helper in helpers:
            helper.start()

    def run(self, steps: int, count: int, times: int | None = None) -> None:
        """Takes the addresses that `scheduler_module` describes, and releases the GIL."""
        self._run(self._state, steps, count, times)


@functools.cache
def _scheduler(isa: InstructionSet) -> Library:
    return Library(compile_module(scheduler.scheduler_module(isa), isa), isa)


def _stop(state: Array, helpers: list[threading.Thread]) -> None:
    state[scheduler.STOP // 8] = 1
    for _ in helpers:
        _libc.sem_post(_ADDRESS(state.ctypes.data + scheduler.SEMAPHORE))
    for helper in helpers:
        if helper.is_alive() and helper is not threading.current_thread():
            helper.join()

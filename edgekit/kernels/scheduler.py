"""The native loop that runs a network's steps, alone or with helper threads.

There are no barriers. Each step is cut into pieces; a thread takes its own and then any that others have
left, and a step is over when all its pieces are. So a helper that is asleep, late or missing (as after a
fork) delays nobody.

Steps are numbered on from one run to the next, and the counters only ever grow. A claim made for a step
that has passed therefore fails, and nothing needs resetting.
"""

from llvmlite import ir

from edgekit.kernels.emit import I32, I64, POINTER, Emitter, Index, Int, Value, raw
from edgekit.kernels.isa import InstructionSet

_STEP_WORDS = 4
"""A step is its kernel's address, the address of its pointers, its first item and its number of items."""

# Byte offsets into the shared state. What is written often has cache lines of its own.
_LINE = 128
_PIECES_DONE = 0
THREADS, STOP, _FIRST_STEP, _STEP_LIMIT, _STEPS = range(_LINE, _LINE + 40, 8)
C_FUNCTIONS = ("sem_post", "sem_wait", "sched_yield", "clock_gettime")
C_ADDRESSES = _LINE + 40
_SLEEPERS = 2 * _LINE
SEMAPHORE = 3 * _LINE
_LAST_END = 4 * _LINE
_CLAIMS = 5 * _LINE

_PIECES_PER_THREAD = 16
_PAUSES_BEFORE_SLEEP = 4096
_CLOCK_MONOTONIC = 1


def state_bytes(threads: int) -> int:
    return _CLAIMS + threads * _LINE


def emit_scheduler(module: Value, isa: InstructionSet) -> None:
    """Defines `run(job)` and `assist(state, thread)`.

    A job is five words, `state, steps, count, times, gap`, since ctypes takes its time over each argument.
    Unless it is null, `times` gets a timespec for the start and one for the end of each step. Helpers
    take part only if the previous run ended less than `gap` nanoseconds ago.
    """
    work = _emit_work(module)
    _emit_run(module, isa, work)
    _emit_assist(module, isa, work)


class _State:
    def __init__(self, code: Emitter, address: Value) -> None:
        self._code, self.address = code, address
        self.threads = self.read(THREADS)
        self.pieces = self.threads * _PIECES_PER_THREAD

    def _word(self, offset: Index) -> Value:
        return self._code.ir.bitcast(self._code.at(self.address, offset), I64.as_pointer())

    def read(self, offset: Index) -> Int:
        return Int(self._code, self._code.ir.load_atomic(self._word(offset), "acquire", 8, typ=I64))

    def update(self, operation: str, offset: Index, operand: Index) -> Int:
        """Returns the old value."""
        return Int(
            self._code, self._code.ir.atomic_rmw(operation, self._word(offset), raw(operand), "seq_cst")
        )

    def replace(self, offset: Index, old: Int, new: Int) -> Value:
        """Returns whether the word still held `old`."""
        outcome = self._code.ir.cmpxchg(self._word(offset), old.value, new.value, "acq_rel", "acquire")
        return self._code.ir.extract_value(outcome, 1)

    def semaphore(self, function: str) -> None:
        self.call(function, self._code.at(self.address, SEMAPHORE))

    def call(self, function: str, *arguments: Value) -> None:
        signature = ir.FunctionType(I32, [argument.type for argument in arguments])
        offset = C_ADDRESSES + 8 * C_FUNCTIONS.index(function)
        self._code.ir.call(self._code.load(signature.as_pointer(), self.address, offset), arguments)


class _Variable:
    def __init__(self, code: Emitter, initial: int) -> None:
        self._code, self._slot = code, code.ir.alloca(I64)
        self.set(initial)

    def get(self) -> Int:
        return Int(self._code, self._code.ir.load(self._slot))

    def set(self, value: Index) -> None:
        self._code.ir.store(raw(value), self._slot)


def _call_kernel(code: Emitter, step: Value, piece: Index, pieces: Index) -> None:
    first, items = (Int(code, code.load(I64, step, offset)) for offset in (16, 24))
    begin, end = first + items * piece // pieces, first + items * (piece + 1) // pieces
    signature = ir.FunctionType(ir.VoidType(), [POINTER, I64, I64])
    with code.ir.if_then(begin.compare("<", end)):
        kernel = code.load(signature.as_pointer(), step)
        code.ir.call(kernel, [code.load(POINTER, step, 8), begin.value, end.value])


def _emit_work(module: Value) -> Value:
    """`work(state, thread, step)` does the pieces of that step that nobody has claimed."""
    code = Emitter(module, "work", [POINTER, I64, I64])
    code.function.linkage = "internal"
    _, thread, step = code.arguments
    state, finished = _State(code, code.arguments[0]), _Variable(code, 0)
    base = step * _PIECES_PER_THREAD
    with code.loop(0, state.threads) as turn:
        owner = (thread + turn.index) % state.threads
        counter = owner * _LINE + _CLAIMS
        finished.set(0)
        with code.repeat() as leave_if:
            seen = state.read(counter)
            leave_if(seen.compare(">=", base + _PIECES_PER_THREAD))
            with code.ir.if_then(state.replace(counter, seen, seen + 1)):
                # The step cannot end while this piece is held, so the run's description is steady.
                row = state.read(_STEPS) + (step - state.read(_FIRST_STEP)) * (8 * _STEP_WORDS)
                piece = owner * _PIECES_PER_THREAD + (seen - base)
                _call_kernel(code, code.ir.inttoptr(row.value, POINTER), piece, state.pieces)
                finished.set(finished.get() + 1)
        with code.ir.if_then(finished.get().compare(">", 0)):
            state.update("add", _PIECES_DONE, finished.get())
    code.ir.ret_void()
    return code.function


def _emit_run(module: Value, isa: InstructionSet, work: Value) -> None:
    code = Emitter(module, "run", [POINTER])
    address, steps, times = (code.load(POINTER, code.arguments[0], 8 * word) for word in (0, 1, 3))
    count, longest_gap = (Int(code, code.load(I64, code.arguments[0], 8 * word)) for word in (2, 4))
    clock = code.scratch(16)
    state, pauses = _State(code, address), _Variable(code, 0)

    def note_time(index: Index) -> None:
        with code.ir.if_then(code.ir.icmp_unsigned("!=", times, POINTER(None)), likely=False):
            state.call("clock_gettime", I32(_CLOCK_MONOTONIC), code.at(times, index * 16))

    def now() -> Int:
        state.call("clock_gettime", I32(_CLOCK_MONOTONIC), code.at(clock, 0))
        return Int(code, code.load(I64, clock)) * 10**9 + Int(code, code.load(I64, clock, 8))

    def finish() -> None:
        code.store(now().value, address, _LAST_END)
        code.ir.ret_void()

    note_time(0)
    is_isolated = (now() - state.read(_LAST_END)).compare(">=", longest_gap)
    with code.ir.if_then(code.ir.or_(state.threads.compare("==", 1), is_isolated)):
        with code.loop(0, count) as step:
            _call_kernel(code, code.at(steps, step.index * (8 * _STEP_WORDS)), 0, 1)
            note_time(step.index + 1)
        finish()
    first = state.read(_STEP_LIMIT)
    state.update("xchg", _FIRST_STEP, first)
    state.update("xchg", _STEPS, Int(code, code.ir.ptrtoint(steps, I64)))
    state.update("add", _STEP_LIMIT, count)
    with code.loop(first, first + count) as step:
        with (
            code.ir.if_then(state.read(_SLEEPERS).compare(">", 0)),
            code.loop(0, state.update("xchg", _SLEEPERS, 0)),
        ):
            state.semaphore("sem_post")
        code.ir.call(work, [state.address, I64(0), step.index.value])
        pauses.set(0)
        with code.repeat() as leave_if:
            leave_if(state.read(_PIECES_DONE).compare(">=", (step.index + 1) * state.pieces))
            isa.pause(code)
            pauses.set(pauses.get() + 1)
            # The helper that holds the last piece may be waiting for this very core.
            with code.ir.if_then(pauses.get().compare(">", _PAUSES_BEFORE_SLEEP), likely=False):
                state.call("sched_yield")
        note_time(step.index - first + 1)
    finish()


def _emit_assist(module: Value, isa: InstructionSet, work: Value) -> None:
    code = Emitter(module, "assist", [POINTER, I64])
    _, thread = code.arguments
    state, pauses, unvisited = (
        _State(code, code.arguments[0]),
        _Variable(code, _PAUSES_BEFORE_SLEEP),
        _Variable(code, 0),
    )
    with code.repeat() as leave_if:
        leave_if(state.read(STOP).compare("!=", 0))
        step = state.read(_PIECES_DONE) // state.pieces
        has_work = code.ir.and_(
            step.compare(">=", unvisited.get()), step.compare("<", state.read(_STEP_LIMIT))
        )
        with code.ir.if_else(has_work) as (busy, idle):
            with busy:
                code.ir.call(work, [state.address, thread.value, step.value])
                unvisited.set(step + 1)
                pauses.set(0)
            with idle:
                isa.pause(code)
                pauses.set(pauses.get() + 1)
                with code.ir.if_then(pauses.get().compare(">", _PAUSES_BEFORE_SLEEP), likely=False):
                    # The caller looks for sleepers at every step, so a missed wake-up costs one step.
                    state.update("add", _SLEEPERS, 1)
                    state.semaphore("sem_wait")
                    pauses.set(0)
    code.ir.ret_void()

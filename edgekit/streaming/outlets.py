"""What becomes of a fused frame: further steps, and then the sinks, each in a thread of its own."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from edgekit.arrays import Array
from edgekit.errors import StreamError
from edgekit.runtime import Engine
from edgekit.streaming.channel import Channel
from edgekit.streaming.crew import Crew, blamed_on
from edgekit.streaming.frames import Clock, Result
from edgekit.streaming.registration.aligner import LOOKS, AlignmentWatch
from edgekit.streaming.sinks.base import Figures, Sink
from edgekit.streaming.tally import Tally

Step: TypeAlias = Callable[[Array], Any]
Birth: TypeAlias = tuple[float, Clock]

_WRITE_BEHIND = 2
_FIRST_LOOKS_S, _LATER_LOOKS_S = 1.0, 10.0
"""Between checks of the alignment. Each takes some milliseconds from the frame after it."""


class Outlets:
    """From a camera, a stage that is busy gets only the newest result. From files, the others wait for it."""

    def __init__(self, steps: Mapping[str, Step], crew: Crew, tally: Tally, *, is_live: bool) -> None:
        self._crew, self._tally, self._is_live = crew, tally, is_live
        self._steps = {name: _as_function(step) for name, step in steps.items()}
        self._to_steps: Channel[tuple[Result, Birth]] = self._channel("steps")
        self._to_sinks: list[Channel[Result]] = []
        self._to_watch = Channel[Result](LOOKS, on_drop=lambda: None)
        self._looks, self._next_look_s = 0, 0.0

    def iterator(self) -> Channel[Result]:
        self._to_sinks.append(self._channel("iterator"))
        return self._to_sinks[-1]

    def start(self, sinks: Sequence[Sink], figures: Figures) -> None:
        seen: Counter[str] = Counter()
        for sink in sinks:
            seen[sink.name] += 1
            name = sink.name if seen[sink.name] == 1 else f"{sink.name} {seen[sink.name]}"
            sink.open(figures)
            self._to_sinks.append(self._channel(name))
            self._crew.start(f"the {name}", partial(self._feed, sink, name, self._to_sinks[-1]))
        self._crew.start("the alignment check", self._watch)
        if self._steps:
            self._crew.start("a step", self._run_steps)

    def put(self, result: Result, birth: Birth) -> None:
        if self._steps:
            self._to_steps.put((result, birth))
        else:
            self._deliver(result, birth)

    def end(self) -> None:
        """What is on its way still arrives."""
        self._to_steps.end()
        if not self._steps:
            self.end_sinks()

    def end_sinks(self) -> None:
        for channel in (*self._to_sinks, self._to_watch):
            channel.end()

    def _channel(self, stage: str) -> Channel[Any]:
        return Channel(1, partial(self._tally.drop, stage)) if self._is_live else Channel(_WRITE_BEHIND)

    def _run_steps(self) -> None:
        try:
            for result, birth in self._to_steps:
                outputs = {}
                for name, step in self._steps.items():
                    with blamed_on(f"the step {name!r}"), self._tally.timing(f"step {name}"):
                        outputs[name] = step(result.fused)
                self._deliver(replace(result, outputs=outputs), birth)
        finally:
            self._to_steps.end()
            self.end_sinks()

    def _deliver(self, result: Result, birth: Birth) -> None:
        now = time.monotonic()
        result = replace(result, age_s=max(now - birth[0], 0))
        self._tally.add(result, birth[1])
        for channel in self._to_sinks:
            channel.put(result)
        if result.used_nir and (now > self._next_look_s or (self._looks < LOOKS and not self._is_live)):
            self._looks += 1
            self._next_look_s = now + (_FIRST_LOOKS_S if self._looks < LOOKS else _LATER_LOOKS_S)
            self._to_watch.put(result)

    def _feed(self, sink: Sink, name: str, results: Channel[Result]) -> None:
        with closing(sink):
            try:
                for result in results:
                    with self._tally.timing(name):
                        sink.write(result)
            finally:
                results.end()

    def _watch(self) -> None:
        watch = AlignmentWatch(self._tally.notices)
        for result in self._to_watch:
            watch.look(result)
        watch.judge()


def _as_function(step: Step) -> Step:
    if isinstance(step, Engine):
        engine = step
        return lambda frame: engine(engine.preprocess(frame))
    if not callable(step):
        raise StreamError(f"a step is an engine, a Detector or a function of a frame, not {step!r:.60}")
    return step

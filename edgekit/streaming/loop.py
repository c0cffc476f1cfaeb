"""The camera loop: sources, pairing, registration, fusion, further steps and sinks."""

import math
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from os import PathLike
from pathlib import Path

from edgekit.data.images import is_image_name
from edgekit.errors import StreamError
from edgekit.profiling.records import Stream
from edgekit.profiling.report import Report
from edgekit.profiling.sysfs import ROOT
from edgekit.runtime.affinity import OnCores, checked_cores
from edgekit.streaming.capture import RECONNECT_S, Capture
from edgekit.streaming.channel import Channel
from edgekit.streaming.crew import Crew
from edgekit.streaming.develop import Developer
from edgekit.streaming.frames import Result
from edgekit.streaming.fuser import Fuser
from edgekit.streaming.metering import LoopMeter
from edgekit.streaming.mosaic import Mosaic
from edgekit.streaming.outlets import Outlets, Step
from edgekit.streaming.pairing import TOLERANCE_S
from edgekit.streaming.registration import Registration
from edgekit.streaming.registration.aligner import Aligner
from edgekit.streaming.sinks import Sink, SinkLike, open_sink
from edgekit.streaming.sources import Source, SourceLike, open_source
from edgekit.streaming.sources.base import FileSource, require_positive
from edgekit.streaming.stage import FusionStage
from edgekit.streaming.tally import Tally


class FusionLoop:
    """Runs once: by `run`, by iterating over it, or in the background between `start` and `close`."""

    def __init__(
        self,
        rgb: SourceLike,
        nir: SourceLike | None = None,
        *,
        sinks: Sequence[SinkLike] = (),
        steps: Mapping[str, Step] | None = None,
        registration: Registration | str | PathLike[str] | None = None,
        mosaic: Mosaic | None = None,
        fuser: Fuser | None = None,
        gain: float | None = None,
        tolerance_ms: float = 1e3 * TOLERANCE_S,
        reconnect_s: float = RECONNECT_S,
        max_frames: int | None = None,
        affinity: Iterable[int] | None = None,
        sensor: str = "auto",
        host_root: str | PathLike[str] = ROOT,
    ) -> None:
        """A `fuser` and `steps` that are given stay open when the loop closes."""
        if (nir is None) == (mosaic is None):
            raise StreamError("give either an NIR source, or a mosaic if one sensor has both pictures")
        if not isinstance(sinks, list | tuple):
            raise StreamError(f"sinks is {sinks!r:.60}, expected a list")
        require_positive("gain", gain)
        require_positive("max_frames", max_frames)
        for name, value in {"tolerance_ms": tolerance_ms, "reconnect_s": reconnect_s}.items():
            if not value >= 0:
                raise StreamError(f"{name} is {value!r}, expected 0 or more")
        color_source, nir_source = open_source(rgb), None if nir is None else open_source(nir)
        self.sinks = [open_sink(sink) for sink in sinks]
        _refuse_overwriting([color_source, *filter(None, [nir_source])], self.sinks)
        if not isinstance(registration, Registration | None):
            registration = Registration.load(registration)

        self._steps, self._fuser, self._gain, self._max_frames = dict(steps or {}), fuser, gain, max_frames
        self._cores, self._sensor, self._host_root = checked_cores(affinity), sensor, Path(host_root)
        self._crew, self._tally, self._cleanup = Crew(), Tally(), ExitStack()
        self._capture = Capture(
            color_source, nir_source, self._crew, self._tally, tolerance_ms / 1e3, reconnect_s
        )
        self._develop = Developer(color_source, nir_source, mosaic, self._tally.notices)
        self._align = Aligner(registration, self._tally.notices)
        self._meter: LoopMeter | None = None
        self._iterated: Channel[Result] | None = None
        self._is_used = False

    def run(self, seconds: float | None = None) -> Stream:
        """Until the colour source ends, `seconds` pass from the first result, `stop`, Ctrl-C or SIGTERM."""
        require_positive("seconds", seconds)
        with _stopping_on_signals(self.stop), closing(self):
            self.start()
            self.wait_for_first_frame()
            self._crew.wait(seconds or math.inf)
        return self.figures()

    def __iter__(self) -> Iterator[Result]:
        """Starts the loop, and closes it when the iteration ends."""
        self._start(is_iterated=True)
        with closing(self):
            yield from self._iterated or ()

    def start(self) -> "FusionLoop":
        """Returns once the sinks and sources are open. A later error is raised by `close`."""
        self._start(is_iterated=False)
        return self

    def wait_for_first_frame(self) -> None:
        """Or for the loop to end. The engine is built for the frames' size when they start to come."""
        while not self._tally.frames and self._crew.wait(0):
            pass

    def stop(self) -> None:
        """Asks the loop to end, and returns at once. Any thread may call it, as may a sink."""
        self._crew.stop()

    def close(self) -> None:
        """Stops, finishes the files, and raises the error that ended the loop, if one did."""
        self._is_used = True
        self.stop()
        if self._iterated:
            self._iterated.end()
        if not self._crew.is_calling:
            self._cleanup.close()

    @property
    def is_running(self) -> bool:
        return not self._crew.has_ended

    @property
    def recent_frames_per_s(self) -> float:
        """Over the last two seconds."""
        return self._tally.recent_rate()

    def figures(self) -> Stream:
        """So far. Any thread may ask."""
        return self._meter.figures() if self._meter else self._tally.figures(0, None)

    def report(self) -> Report:
        """The figures, with power and temperature, as `edgekit.profile` gives them."""
        if self._meter is None:
            raise StreamError("the loop has not started, so there is nothing to report")
        return self._meter.report()

    def __enter__(self) -> "FusionLoop":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self, *, is_iterated: bool) -> None:
        if self._is_used:
            raise StreamError("the loop has already been started or closed; make a new one")
        self._is_used = True
        with OnCores(self._cores), ExitStack() as cleanup:
            cleanup.callback(self._capture.close)
            fuser = self._fuser or cleanup.enter_context(Fuser())
            stage = FusionStage(fuser, self._develop, self._align, self._gain, self._tally)
            self._meter = meter = LoopMeter(self._tally, self._sensor, self._host_root)
            cleanup.enter_context(meter.running())
            cleanup.callback(self._crew.join)
            self._capture.open()
            outlets = Outlets(self._steps, self._crew, self._tally, is_live=self._capture.is_live)
            self._iterated = outlets.iterator() if is_iterated else None
            try:
                outlets.start(self.sinks, self.figures)
                self._capture.start()
                self._crew.start("fusion", lambda: self._fuse(stage, outlets, meter))
            except BaseException:
                outlets.end()
                outlets.end_sinks()
                raise
            self._cleanup = cleanup.pop_all()

    def _fuse(self, stage: FusionStage, outlets: Outlets, meter: LoopMeter) -> None:
        try:
            for pair in islice(self._capture.pairs(stage.warm_up), self._max_frames):
                result = stage(pair)
                if not result.index:
                    meter.restart()
                outlets.put(result, pair.color.birth())
        finally:
            self._capture.stop()
            outlets.end()


def _refuse_overwriting(sources: Sequence[Source], sinks: Sequence[Sink]) -> None:
    taken = {Path(source.path).resolve() for source in sources if isinstance(source, FileSource)}
    for path in filter(None, (sink.path for sink in sinks)):
        if path.resolve() in taken or (
            path.is_file() and path.resolve().parent in taken and is_image_name(path)
        ):
            raise StreamError(f"{path} is named twice, and would be overwritten; write somewhere else")
        taken.add(path.resolve())


@contextmanager
def _stopping_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """A program's own handlers are left alone. A second signal has its usual effect."""
    usual = (signal.SIG_DFL, signal.SIG_IGN, signal.default_int_handler)
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if is_main}
    before = {number: handler for number, handler in before.items() if handler in usual}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def handle(*_: object) -> None:
        restore()
        stop()

    for number in before:
        signal.signal(number, handle)
    try:
        yield
    finally:
        restore()

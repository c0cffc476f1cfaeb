"""Reading two sources at once, reconnecting them, and pairing their frames."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace

from edgekit.errors import StreamError
from edgekit.streaming.channel import Channel
from edgekit.streaming.crew import Crew
from edgekit.streaming.frames import USUAL_RATE_HZ, Frame, Gap, Pair
from edgekit.streaming.pairing import LivePairer, pair_recorded
from edgekit.streaming.sources import ImageSource, Source, StalledError
from edgekit.streaming.sources.images import match_folders
from edgekit.streaming.tally import Tally

RECONNECT_S = 30.0

_NIR_START_S = 2.0
_RETRY_S, _SLOWEST_RETRY_S = 0.5, 4.0
_READ_AHEAD = 2
_REPEAT_NOTICE_S = 10.0


class Capture:
    """Without `nir`, each frame holds both pictures and is paired with itself."""

    def __init__(
        self,
        color: Source,
        nir: Source | None,
        crew: Crew,
        tally: Tally,
        tolerance_s: float,
        reconnect_s: float,
    ) -> None:
        if color is nir:
            raise StreamError("colour and NIR are the same source; give each its own")
        self._color, self._nir, self._crew, self._tally = color, nir, crew, tally
        self._tolerance_s, self._reconnect_s = tolerance_s, reconnect_s
        self._sources = [color, nir] if nir else [color]
        self._stop = threading.Event()
        self._is_starting = True
        self._live = LivePairer(tolerance_s, self._count_drops)
        self._colors, self._nirs = Channel[Frame](_READ_AHEAD), Channel[Frame](_READ_AHEAD)
        crew.on_stop(self.stop)

    @property
    def is_live(self) -> bool:
        return self._color.is_live

    def open(self) -> None:
        color, nir = self._color, self._nir
        for source in self._sources:
            source.open(self._stop)
        if nir and color.is_live != nir.is_live and not self._stop.is_set():
            live, recorded = (color, nir) if color.is_live else (nir, color)
            raise StreamError(
                f"{live.name} is live and {recorded.name} is not, so they share no clock; "
                "give two cameras or two recordings"
            )
        if isinstance(color, ImageSource) and isinstance(nir, ImageSource) and match_folders(color, nir):
            self._tolerance_s = 0.0  # The neighbour of a missing picture may be of another scene.
            return
        for source in self._sources if nir else ():
            if isinstance(source, ImageSource) and source.clock == "order" and not source.fps:
                text = (
                    f"pairing {source.name} as if at {USUAL_RATE_HZ:g} frames/s; to set its rate, add ,fps=N"
                )
                self._tally.notices.say("rate", text)

    def start(self) -> None:
        self._crew.start("the colour reader", self._read_color)
        if nir := self._nir:
            self._crew.start("the NIR reader", lambda: self._read_nir(nir))

    def pairs(self, warm_up: Callable[[Pair], None] = lambda _: None) -> Iterator[Pair]:
        """`warm_up` gets an early pair from cameras, so that the first real one does not wait for a build."""
        try:
            for pair in self._live_pairs(warm_up) if self.is_live else self._recorded_pairs():
                if self._stop.is_set():
                    return
                yield pair
        finally:
            self.stop()

    def stop(self) -> None:
        self._stop.set()
        self._live.end()
        self._colors.end()
        self._nirs.end()

    def close(self) -> None:
        for source in self._sources:
            source.close()

    def _recorded_pairs(self) -> Iterator[Pair]:
        if self._nir:
            return pair_recorded(self._colors, self._nirs, self._tolerance_s)
        return (Pair(frame, frame) for frame in self._colors)

    def _live_pairs(self, warm_up: Callable[[Pair], None]) -> Iterator[Pair]:
        if pair := self._live.peek(_NIR_START_S):
            warm_up(pair)
        while pair := self._live.take():
            self._is_starting = False
            yield pair

    def _count_drops(self, number: int) -> None:
        if self._is_starting:
            self._tally.count("skipped at start", number)
        else:
            self._tally.drop("fusion", number)

    def _read_color(self) -> None:
        try:
            for frame in self._frames(self._color, "colour", self._reconnect_s):
                if not self.is_live:
                    self._colors.put(frame)
                    continue
                if not self._nir:
                    self._live.add_nir(frame)
                self._live.add_color(frame)
        finally:
            self._live.end()
            self._colors.end()

    def _read_nir(self, source: Source) -> None:
        deliver = self._live.add_nir if self.is_live else self._nirs.put
        for frame in self._frames(source, "NIR", float("inf")):
            deliver(frame)
        self._nirs.end()

    def _frames(self, source: Source, role: str, reconnect_s: float) -> Iterator[Frame]:
        """A camera that fails before its first frame is taken to be wrongly named, and is not tried again."""
        has_worked, lost_s, say = False, None, self._tally.notices.say
        while not self._stop.is_set():
            tried_s = time.monotonic()
            try:
                for frame in self._connection(source, role):
                    if lost_s is not None:
                        self._tally.count("reconnections", has_worked)
                        say(f"{role} back", f"{source.name} is giving frames again", every_s=_RETRY_S)
                    has_worked, lost_s = True, None
                    yield frame
                return
            except StreamError as error:
                if not source.is_live or not (has_worked or isinstance(error, StalledError)):
                    raise
                if lost_s is None:
                    lost_s = time.monotonic()
                    say(
                        f"{role} lost", f"lost the {role} camera, and reconnecting: {error}", every_s=_RETRY_S
                    )
                if time.monotonic() - lost_s >= reconnect_s:
                    raise StreamError(
                        f"the {role} camera did not come back within {reconnect_s:g} s: {error}"
                    ) from error
            pause_s = min(max((tried_s - lost_s) / 2, _RETRY_S), _SLOWEST_RETRY_S)
            self._stop.wait(tried_s + pause_s - time.monotonic())

    def _connection(self, source: Source, role: str) -> Iterator[Frame]:
        last_good_s, damage, is_empty = time.monotonic(), "it is empty", True
        with closing(source.frames(self._stop)) as items:
            for item in items:
                if self._stop.is_set():
                    return
                if not isinstance(item, Gap):
                    self._tally.clocks[role] = item.clock
                    if item.read_s is not None:
                        self._tally.spent(f"reading {role}", item.read_s)
                    yield _shifted(item, source.offset_ms / 1e3)
                    last_good_s, is_empty = time.monotonic(), False
                elif item.is_damage:
                    damage = item.reason
                    self._tally.count("damaged")
                    text = f"skipped a damaged frame of {source.name}: {damage}"
                    self._tally.notices.say(f"{role} damaged", text, every_s=_REPEAT_NOTICE_S)
                    if source.is_live and time.monotonic() - last_good_s > source.patience_s(is_first=True):
                        raise StalledError(f"{source.name} gives only damaged frames: {damage}")
                elif source is self._color:
                    self._count_drops(1)
        if is_empty and not source.is_live and not self._stop.is_set():
            raise StreamError(f"cannot read a frame of {source.name}: {damage}")


def _shifted(frame: Frame, seconds: float) -> Frame:
    if not seconds:
        return frame
    monotonic_s = None if frame.monotonic_s is None else frame.monotonic_s + seconds
    return replace(frame, time_s=frame.time_s + seconds, monotonic_s=monotonic_s)

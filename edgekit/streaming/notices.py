"""Telling the operator what changed, without flooding the log."""

import logging
import math
import time
from collections import deque

_MOST_KEPT = 50
_LEAST_STATE_S = 2.0

_log = logging.getLogger("edgekit.streaming")


class Notices:
    """Each is a warning on the `edgekit` logger, and the latest are kept for the figures."""

    def __init__(self) -> None:
        self.latest: deque[str] = deque(maxlen=_MOST_KEPT)
        self._said_s: dict[str, float] = {}
        self._faults: set[str] = set()

    def say(self, topic: str, text: str, *, every_s: float = math.inf) -> bool:
        """By default, only once for each topic. Returns whether it was said."""
        now = time.monotonic()
        if topic in self._said_s and now - self._said_s[topic] < every_s:
            return False
        self._said_s[topic] = now
        self.latest.append(text)
        _log.warning("%s", text)
        return True

    def track(self, topic: str, is_faulty: bool, fault: str, recovery: str) -> None:
        """Call it for each frame. It speaks when a fault starts or ends, but not as fast as one can flap."""
        has_changed = is_faulty != (topic in self._faults)
        if has_changed and self.say(topic, fault if is_faulty else recovery, every_s=_LEAST_STATE_S):
            self._faults ^= {topic}

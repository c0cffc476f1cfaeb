"""Plans in the cache, with what is known of how each was built."""

import platform
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from edgekit.bundle.record import Record
from edgekit.runtime.cache import Cache
from edgekit.runtime.cuda.gpu import Gpu
from edgekit.runtime.tensorrt.profiles import Sizes
from edgekit.runtime.tensorrt.tactics import LayerTactic

PLAN_VERSION = 1
"""Part of the key. Raise it when the graph that TensorRT is given, or its settings, change."""


class PlanFacts(Record):
    platform: str
    axes: dict[str, Sizes]
    workspace_mb: int
    strongly_typed: bool = True
    seconds: float = 0.0
    layers: tuple[LayerTactic, ...] = ()
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Plan:
    data: bytes
    """As TensorRT wrote it, which is what trtexec and DeepStream read."""
    facts: PlanFacts


def platform_of(gpu: Gpu) -> str:
    """All that a plan is tied to, and nothing that differs between two boards of one kind."""
    import tensorrt as trt

    return f"TensorRT {trt.__version__} on {gpu}, {platform.machine()}"


class PlanStore:
    """For one model on one platform."""

    def __init__(self, folder: Path | None, digest: str, platform: str, *, sparse: bool) -> None:
        self._cache = Cache(folder)
        self._platform = platform
        self._latest_key = f"tensorrt latest {sparse} {digest}"
        self._plan_key = f"tensorrt plan {PLAN_VERSION} {sparse} {digest} {platform}"
        self._timings_key = f"tensorrt timings {platform}"

    def read(self) -> Plan | None:
        header, _, data = (self._cache.read(self._plan_key) or b"").partition(b"\n")
        facts = _parse(header)
        return None if facts is None else Plan(data, facts)

    def latest(self) -> PlanFacts | None:
        """Of the model's last build, on any platform, even if its plan is gone."""
        return _parse(self._cache.read(self._latest_key) or b"")

    def why_missing(self) -> str:
        latest = self.latest()
        if latest is None:
            return "the cache has no plan for it that this user can read"
        if latest.platform != self._platform:
            return f"its cached plan is for {latest.platform}, and this is {self._platform}"
        return "its cached plan is damaged, was removed, or is from another version of edgekit"

    def write(self, plan: Plan) -> bool:
        """Whether it was stored."""
        header = plan.facts.model_dump_json().encode()
        entries = {self._plan_key: header + b"\n" + plan.data, self._latest_key: header}
        return all(self._cache.write(key, entry) for key, entry in entries.items())

    def read_timings(self) -> bytes:
        return self._cache.read(self._timings_key) or b""

    def write_timings(self, timings: bytes) -> None:
        if timings:
            self._cache.write(self._timings_key, timings)


def _parse(header: bytes) -> PlanFacts | None:
    try:
        return PlanFacts.model_validate_json(header)
    except ValidationError:
        return None

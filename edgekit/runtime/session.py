"""What an engine needs from a backend."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from edgekit.arrays import Array


@dataclass(frozen=True)
class Placement:
    """Where some nodes of the stored graph run."""

    nodes: tuple[str, ...]
    kernel: str
    native: bool
    macs: int = 0
    reason: str = ""
    """Why the nodes are left to ONNX Runtime, when they are."""


class Session(Protocol):
    """A model made ready on one backend. It may be called from any thread."""

    def run(self, inputs: Sequence[Array], out: Sequence[Array] | None = None) -> list[Array]:
        """Takes checked, C-contiguous arrays in the model's order. Fills `out`, or else new arrays."""

    def time_layers(self, inputs: Sequence[Array]) -> list[tuple[Placement, float]]:
        """Runs once, and returns the seconds that each kernel took."""

    def close(self) -> None: ...


class Call(Protocol):
    def done(self) -> bool: ...

    def wait(self) -> list[Any]: ...


class GpuSession(Session, Protocol):
    def submit(self, inputs: Sequence[Any], out: Sequence[Any] | None = None) -> Call:
        """Like `run`, but returns at once. Arrays may be `DeviceArray`s, and `out` may overlap `inputs`."""

"""What every power sensor offers."""

from abc import ABC, abstractmethod

from edgekit.errors import EdgekitError
from edgekit.profiling.conditions import State


class SensorError(EdgekitError):
    """A sensor is missing, or has stopped answering."""

    def __init__(self, reason: str, cure: str = "") -> None:
        super().__init__(f"{reason}; {cure}" if cure else reason)
        self.reason, self.cure = reason, cure


class Sensor(ABC):
    """Its constructor finds the hardware, or raises `SensorError`."""

    name: str
    rails: tuple[str, ...]
    """Those that are summed."""
    leaves_out: str
    is_counter: bool
    resolution_s: float
    """The shortest time over which it gives a true mean."""
    power_limit: str | None = None

    @abstractmethod
    def read(self) -> float:
        """Watts, or for a counter the joules since some fixed moment. Raises `SensorError`."""

    def complete(self, state: State) -> State:
        """Adds what only this sensor's driver knows."""
        return state

    def close(self) -> None:  # noqa: B027 (most hold nothing open)
        pass

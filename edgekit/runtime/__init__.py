"""Running a bundle: the engine, the choice of backend, and the cache."""

from edgekit.runtime.engine import Engine
from edgekit.runtime.loading import load, open_engine

__all__ = ["Engine", "load", "open_engine"]

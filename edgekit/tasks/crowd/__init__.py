"""Counting the people in a frame from a density map, and scoring such counts."""

from edgekit.tasks.crowd.counter import CrowdCounter
from edgekit.tasks.crowd.density import Crowd

__all__ = ["Crowd", "CrowdCounter"]

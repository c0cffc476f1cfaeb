"""Moving NIR onto the colour frame: estimating how, doing it, and noticing when it is wrong."""

from edgekit.streaming.registration.estimation import register
from edgekit.streaming.registration.model import Registration

__all__ = ["Registration", "register"]

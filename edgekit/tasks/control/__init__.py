"""Control policies: calling one, and judging it in closed loop. Only the judging needs Gymnasium."""

from edgekit.tasks.control.policy import Policy

__all__ = ["Policy"]

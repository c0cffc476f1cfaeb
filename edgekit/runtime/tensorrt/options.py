"""What a user may choose about a TensorRT engine."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import get_args

from edgekit.errors import EdgekitError
from edgekit.runtime.cuda.streams import Priority


@dataclass(frozen=True, kw_only=True)
class TensorRTOptions:
    """`axes` and `workspace_mb` shape the plan. Where they are left out, a cached plan's own stand."""

    axes: Mapping[str, int | tuple[int, int, int]] = field(default_factory=dict)
    """For a dynamic axis, by name: its greatest size, or its least, usual and greatest."""
    workspace_mb: int | None = None
    """The scratch memory that one layer may use. By default, a quarter of the GPU's."""
    priority: Priority = "normal"
    """The kernels of a "high" engine are started before those of others in the process."""
    cuda_graph: bool = True

    def __post_init__(self) -> None:
        if self.priority not in get_args(Priority):
            raise EdgekitError(f"the priority is {self.priority!r}, expected one of {get_args(Priority)}")
        if self.workspace_mb is not None and not _are_sizes(self.workspace_mb):
            raise EdgekitError(f"workspace_mb is {self.workspace_mb!r}, expected a whole number from 1")
        if not isinstance(self.axes, Mapping):
            raise EdgekitError(f"axes is {self.axes!r}, expected a dict such as {{'batch': 32}}")
        for name, sizes in self.axes.items():
            triple = list(sizes) if isinstance(sizes, tuple | list) else [sizes] * 3
            if len(triple) != 3 or not _are_sizes(*triple) or triple != sorted(triple):
                raise EdgekitError(
                    f"axis '{name}' is given as {sizes!r}, expected its greatest size, "
                    "or three sizes with 1 <= least <= usual <= greatest"
                )


def _are_sizes(*values: object) -> bool:
    return all(isinstance(value, int) and value >= 1 for value in values)

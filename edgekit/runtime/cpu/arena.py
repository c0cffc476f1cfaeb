"""Gives each buffer a place in one block of memory, reusing the places of those that are done with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from edgekit.kernels.layout import Layout, round_up
from edgekit.runtime.cpu.operations import Buffer, Operation

ALIGNMENT = 64


@dataclass(eq=False)
class _Slot:
    layout: Layout
    border_code: int
    size: int
    first: int
    last: int
    offset: int = 0

    @property
    def has_border(self) -> bool:
        return any(self.layout.border)

    @property
    def end(self) -> int:
        return self.offset + round_up(self.size, ALIGNMENT)


@dataclass(frozen=True)
class Arena:
    size: int
    offsets: dict[Buffer, int]
    fills: list[tuple[int, int, int]]
    """Start, end and byte of each range to set once, for borders that are not of zero bytes."""


def border_byte(layout: Layout, code: int) -> int:
    return (layout.encoding.zero + code) % 256


def plan_arena(chains: Sequence[Sequence[Operation]], strip_sizes: Mapping[Buffer, int]) -> Arena:
    """A border is written only once, so its place is shared only among buffers of the same layout.

    The operations of a chain count as running all at once.
    """
    slots = _assign_slots(chains, strip_sizes)
    placed: list[_Slot] = []
    for slot in sorted(dict.fromkeys(slots.values()), key=lambda slot: -slot.size):
        for other in sorted(placed, key=lambda other: other.offset):
            coexist = (
                slot.has_border or other.has_border or (slot.first <= other.last and other.first <= slot.last)
            )
            if coexist and slot.offset < other.end and other.offset < slot.end:
                slot.offset = other.end
        placed.append(slot)
    fills = [
        (slot.offset, slot.end, border_byte(slot.layout, slot.border_code))
        for slot in placed
        if slot.has_border
    ]
    return Arena(
        size=max((slot.end for slot in placed), default=0),
        offsets={buffer: slot.offset for buffer, slot in slots.items()},
        fills=[fill for fill in fills if fill[2]],
    )


def _assign_slots(
    chains: Sequence[Sequence[Operation]], strip_sizes: Mapping[Buffer, int]
) -> dict[Buffer, _Slot]:
    """For each buffer that has memory of its own."""
    operations = [(time, operation) for time, chain in enumerate(chains) for operation in chain]
    last_uses = {
        place.root: time
        for time, operation in operations
        for place in (*operation.reads, operation.writes)
        if isinstance(place, Buffer)
    }
    slots: dict[Buffer, _Slot] = {}
    bordered: list[_Slot] = []
    for time, operation in operations:
        if not isinstance(operation.writes, Buffer) or operation.writes.root in slots:
            continue
        buffer = operation.writes.root
        read = [place.root for place in operation.reads if isinstance(place, Buffer)]
        # Writing over a residual that is read for the last time keeps half as much in cache.
        free = [
            slots[other]
            for other in (operation.may_overwrite if len(chains[time]) == 1 else ())
            if buffer is operation.writes and read.count(other) == 1 and last_uses[other] == time
        ]
        free += sorted((slot for slot in bordered if slot.last < time), key=lambda slot: -slot.last)
        form = buffer.layout, buffer.border_code, strip_sizes.get(buffer, buffer.layout.size)
        slot = next((slot for slot in free if (slot.layout, slot.border_code, slot.size) == form), None)
        if slot is None:
            slot = _Slot(*form, time, time)
            bordered += [slot] * slot.has_border
        slot.last = last_uses[buffer]
        slots[buffer] = slot
    return slots

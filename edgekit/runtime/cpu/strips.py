"""A tensor that lives only within a chain is kept as a strip of rows, which slides down it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from edgekit.runtime.cpu.chains import Chain, Turn
from edgekit.runtime.cpu.operations import Buffer


class Need(NamedTuple):
    """Of one tensor, at one turn. These are rows as in `Reach`."""

    kept: int
    """The first that any layer has yet to touch."""
    end: int
    """Past the last that any has touched, after this turn."""


class Move(NamedTuple):
    """Of rows within a strip."""

    source: int | None
    """None stands for a row of the border."""
    target: int
    rows: int


@dataclass
class Strip:
    buffer: Buffer
    rows: int
    needs: dict[Turn, Need]
    top: int = 0
    """The row of the tensor that is the strip's first."""
    _end: int = 0

    @property
    def size(self) -> int:
        layout = self.buffer.layout
        return layout.size - (layout.stored_rows - self.rows) * layout.row_pitch

    def prepare(self, turn: Turn) -> Iterator[Move]:
        """Slides if it must, and gives what has to be copied before the turn. Turns come in order."""
        kept, end = self.needs[turn]
        if end > self.top + self.rows:
            if kept < self._end:
                yield Move(kept - self.top, 0, self._end - kept)
            self.top = kept
        for is_border, run in groupby(range(max(self._end, kept), end), self.buffer.layout.is_border_row):
            if is_border:
                rows = list(run)
                yield Move(None, rows[0] - self.top, len(rows))
        self._end = end


def plan_strips(chains: Sequence[Chain]) -> dict[Buffer, Strip]:
    users = Counter(
        root for chain in chains for root in {b.root for layer in chain.layers for b in layer.buffers}
    )
    strips = {}
    for chain in chains:
        for root, needs in _needs(chain).items():
            if users[root] == 1 and (rows := _strip_rows(list(needs.values()))) < root.layout.stored_rows:
                strips[root] = Strip(root, rows, needs)
    return strips


def _needs(chain: Chain) -> dict[Buffer, dict[Turn, Need]]:
    found = {}
    for root in dict.fromkeys(root for reaches in chain.reaches.values() for root in reaches):
        own = [
            (turn, chain.reaches[turn.layer][root])
            for turn in chain.turns
            if root in chain.reaches[turn.layer]
        ]
        kept = [*accumulate((int(reach.first[turn.begin]) for turn, reach in own[::-1]), min)][::-1]
        ends = accumulate((int(reach.last[turn.end - 1]) + 1 for turn, reach in own), max)
        found[root] = {turn: Need(*rows) for (turn, _), *rows in zip(own, kept, ends, strict=True)}
    return found


def _strip_rows(needs: Sequence[Need]) -> int:
    """Enough that the rows which are kept never land on themselves."""
    live = max(end - kept for kept, end in needs)
    carried = max(
        (before.end - need.kept for before, need in pairwise(needs) if need.end > before.end), default=0
    )
    # With more room it slides less often, which matters when most of its rows are carried along.
    return live + max(carried, 0) * (1 if 2 * carried <= live else 4)

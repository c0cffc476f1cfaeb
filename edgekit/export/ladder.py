"""Every change that export could make, in the order of harm done per cost saved.

A rung is a plan: rung n has the first n changes made. The gate then has one number to choose.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from edgekit.export.solver import Form


@dataclass(frozen=True)
class Option:
    """A form of a layer. Both figures are totals for the layer, counted from its form in the source."""

    form: Form
    harm: float
    saving: float


@dataclass(frozen=True)
class Change:
    layer: str
    before: Form
    after: Form
    harm: float
    price: float
    """Harm per cost saved. It never falls from one change of a layer to the next."""

    @property
    def prunes(self) -> bool:
        return self.before.sparsity == "dense" != self.after.sparsity

    @property
    def only_narrows(self) -> bool:
        return self.before.sparsity == self.after.sparsity


class Ladder:
    def __init__(
        self,
        options: Mapping[str, Sequence[Option]],
        is_sparse_enough: Callable[[set[str]], bool],
        narrow_all: bool,
    ) -> None:
        """Each layer's options start with its form in the source, and each saves more than the last.

        The rungs from `floor` up prune enough layers and, with `narrow_all`, give every layer its precision.
        """
        self._start = {name: forms[0].form for name, forms in options.items()}
        changes = [change for name, forms in options.items() for change in _changes(name, forms)]
        changes.sort(key=lambda change: change.price)
        pruned = _first_to_prune([change for change in changes if change.prunes], is_sparse_enough)

        def is_required(change: Change) -> bool:
            if change.layer in pruned:
                return change.prunes or change.only_narrows
            return narrow_all and change.only_narrows

        self.changes = sorted(changes, key=lambda change: not is_required(change))
        self.floor = sum(map(is_required, changes))
        self.top = len(changes)
        self.harms = list(accumulate((change.harm for change in self.changes), initial=0.0))
        """For each rung."""

    def forms(self, rung: int) -> dict[str, Form]:
        return self._start | {change.layer: change.after for change in self.changes[:rung]}

    def highest_within(self, harm: float) -> int:
        """Never below the floor."""
        return max(
            (rung for rung in range(self.floor, self.top + 1) if self.harms[rung] <= harm), default=self.floor
        )


def _changes(layer: str, options: Sequence[Option]) -> Iterator[Change]:
    steps = list(pairwise(options))
    harms = [max(after.harm - before.harm, 1e-30) for before, after in steps]
    savings = [max(after.saving - before.saving, 1e-30) for before, after in steps]
    price = 0.0
    for index, (before, after) in enumerate(steps):
        # A dear change that opens the way to a cheap one is priced together with it.
        bundles = zip(accumulate(harms[index:]), accumulate(savings[index:]), strict=True)
        price = max(price, min(harm / saving for harm, saving in bundles))
        yield Change(layer, before.form, after.form, harms[index], price)


def _first_to_prune(prunings: list[Change], is_sparse_enough: Callable[[set[str]], bool]) -> set[str]:
    """The cheapest that are enough, with the last of them chosen for its harm alone."""
    pruned: set[str] = set()
    while prunings and not is_sparse_enough(pruned):
        enough = [change for change in prunings if is_sparse_enough(pruned | {change.layer})]
        pick = min(enough, key=lambda change: change.harm) if enough else prunings[0]
        prunings.remove(pick)
        pruned.add(pick.layer)
    return pruned

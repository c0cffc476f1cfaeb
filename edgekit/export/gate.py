"""Choosing each layer's form: as cheap as the target allows, and within the accuracy budget."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import onnx_ir as ir

from edgekit.errors import BudgetError
from edgekit.export.compressor import Compressor, Recover
from edgekit.export.costs import cost, sparser_patterns
from edgekit.export.ladder import Ladder, Option
from edgekit.export.options import Options
from edgekit.export.search import highest_passing, next_rung
from edgekit.export.solver import Form
from edgekit.export.verdict import AnyJudge, Verdict
from edgekit.graph.layers import Layer, Precision

_LOAD_LEFT_AFTER_SOLVING = 0.6
"""A first guess at how much of the rough solutions' load remains once later layers absorb earlier errors."""
_SPARE_REACH = 2.0
"""A solve also prepares the rungs whose harm is within this factor of its own."""
_WORTH_ANOTHER_SOLVE = 0.8
"""Of the harm that should fit. A plan with less leaves too much of the budget unused."""
_MOST_SOLVES = 3
_TRIALS_PER_SOLVE = 4

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    model: ir.Model
    verdict: Verdict
    ladder: Ladder
    rung: int
    is_recovered: bool = False


class Gate:
    def __init__(
        self,
        compressor: Compressor,
        judge: AnyJudge,
        layers: Mapping[str, Layer],
        options: Options,
        precision: Precision,
        can_prune: bool,
        recovery: Recover | None = None,
        may_keep_float: bool = True,
    ) -> None:
        """`layers` is every weight layer of the source, sized for the usual input."""
        self._compressor = compressor
        self._judge = judge
        self._recovery = recovery
        self._may_keep_float = may_keep_float
        self._layers = layers
        self._options = options
        self._narrowed = {name: Form(precision, f.sparsity) for name, f in compressor.source_forms.items()}
        self._pruned = {
            name: [Form(precision, pattern) for pattern in patterns]
            for name in self._narrowed
            if can_prune and (patterns := sparser_patterns(layers[name], options.target))
        }
        self._narrowing_harms = dict.fromkeys(self._narrowed, 0.0)
        self._pruning_harms: dict[str, list[float]] = {}
        self.last_failure: Verdict | None = None

    def choose(self) -> Outcome:
        """Float layers are far slower than dense ones, so pruning is given up before precision is."""
        self._check_sparsity_is_possible()
        if self._pruned:
            self._rank_for_pruning()
        min_sparse = self._options.min_sparse
        ladder = self._ladder(min_sparse, narrow_all=True)
        outcome = self._climb(ladder)
        if self._recovery is not None:
            outcome = self._recovered(ladder, outcome)
        if outcome is None and self._may_keep_float and self._narrowed != self._compressor.source_forms:
            self._rank_for_precision()
            outcome = self._climb(self._ladder(min_sparse, narrow_all=False))
        if outcome is None:
            raise self._conflict()
        return outcome

    def _recovered(self, ladder: Ladder, solved: Outcome | None) -> Outcome | None:
        """Trains the plan that passed, or else the mildest one, and keeps the better."""
        trained = self._try(ladder, ladder.floor if solved is None else solved.rung, self._recovery)
        is_better = trained.verdict.load <= (1 if solved is None else solved.verdict.load)
        return replace(trained, is_recovered=True) if is_better else solved

    def _rank_for_pruning(self) -> None:
        self._survey()
        self._pruning_harms = self._compressor.pruning_harms(self._pruned)
        each = self._compressor.harm(self._narrowed) / len(self._narrowed)
        self._narrowing_harms = dict.fromkeys(self._narrowed, each)

    def _rank_for_precision(self) -> None:
        # The solutions so far lean on one another, and a layer's own harm needs one that does not.
        self._compressor.forget()
        self._survey()
        self._narrowing_harms = self._compressor.narrowing_harms(self._narrowed)

    def _survey(self) -> None:
        self._compressor.survey({n: [form, *self._pruned.get(n, [])] for n, form in self._narrowed.items()})

    def _ladder(self, min_sparse: float | None, narrow_all: bool) -> Ladder:
        def is_sparse_enough(pruned: set[str]) -> bool:
            share = self._sparse_share(pruned)
            return min_sparse is None or (share > 0 and share >= min_sparse)

        return Ladder({name: self._options_of(name) for name in self._narrowed}, is_sparse_enough, narrow_all)

    def _options_of(self, name: str) -> list[Option]:
        source, base = self._compressor.source_forms[name], self._narrowing_harms[name]
        harms = {self._narrowed[name]: base} | {source: 0.0}
        pruning = zip(self._pruned.get(name, []), self._pruning_harms.get(name, []), strict=True)
        harms |= {form: base + harm for form, harm in pruning}
        target, macs = self._options.target, self._layers[name].macs
        return [
            Option(form, harms[form], macs * (cost(source, target) - cost(form, target)))
            for form in dict.fromkeys([source, *harms])
        ]

    def _climb(self, ladder: Ladder) -> Outcome | None:
        """Solves the network at a likely rung, then moves to nearby ones with the solutions it has."""
        best, rung = self._first_guess(ladder)
        solved_loads: dict[int, float] = {}
        for _ in range(_MOST_SOLVES):
            nearby = self._solve(ladder, rung)
            found, solved_loads[rung] = self._search(ladder, rung)
            if found is not None and (best is None or found.rung >= best.rung):
                best = found
            # Below a solved rung, layers go on undoing errors that are gone, so plans look too harmful.
            if best is not None and solved_loads[rung] > 1 and self._compressor.has_rich_data:
                hope = next_rung(ladder, solved_loads)
                if ladder.harms[best.rung] < _WORTH_ANOTHER_SOLVE * ladder.harms[hope]:
                    rung = hope
                    continue
            if found is None and rung == ladder.floor:
                break
            if found is not None and (found.rung in nearby or not self._compressor.has_rich_data):
                break
            # Nothing is refused before the floor itself has been solved.
            rung = ladder.floor if found is None else found.rung
        return best

    def _first_guess(self, ladder: Ladder) -> tuple[Outcome | None, int]:
        """The highest rung that passed with the rough solutions, to fall back on, and the rung to solve."""
        best, rung = None, ladder.top
        loads: dict[int, float] = {}
        while ladder.floor < ladder.top and rung not in loads and len(loads) < 2:
            outcome = self._try(ladder, rung)
            best = best or (outcome if outcome.verdict.passes else None)
            loads[rung] = _LOAD_LEFT_AFTER_SOLVING * outcome.verdict.load
            rung = next_rung(ladder, loads)
        return best, rung

    def _solve(self, ladder: Ladder, rung: int) -> range:
        harm = ladder.harms[rung]
        lowest, highest = (
            ladder.highest_within(harm * factor) for factor in (1 / _SPARE_REACH, _SPARE_REACH)
        )
        nearby = range(min(lowest, rung), max(highest, rung) + 1)
        plans = [ladder.forms(other) for other in nearby]
        self._compressor.solve(ladder.forms(rung), {n: {plan[n] for plan in plans} for n in self._narrowed})
        return nearby

    def _search(self, ladder: Ladder, start: int) -> tuple[Outcome | None, float]:
        """The highest rung that passed, and the load at the start."""
        best: Outcome | None = None
        loads: list[float] = []

        def load_at(rung: int) -> float:
            nonlocal best
            outcome = self._try(ladder, rung)
            if outcome.verdict.passes:
                best = outcome  # The search only moves up from a rung that passed.
            else:
                self.last_failure = outcome.verdict
            loads.append(outcome.verdict.load)
            return loads[-1]

        highest_passing(ladder, load_at, start, _TRIALS_PER_SOLVE)
        return best, loads[0]

    def _try(self, ladder: Ladder, rung: int, recovery: Recover | None = None) -> Outcome:
        model, stage = self._compressor.assemble(ladder.forms(rung), recovery), "Judging accuracy"
        if self._pruned:
            stage += f" at {self._share_at(ladder, rung):.0%} sparse"
        verdict = self._judge.judge(model, stage)
        _log.info("%s, rung %d of %d: %s", stage, rung, ladder.top, verdict.summary)
        return Outcome(model, verdict, ladder, rung)

    def _sparse_share(self, pruned: set[str]) -> float:
        layers = self._layers.values()
        sparse = sum(
            layer.macs for layer in layers if layer.name in pruned or layer.name in self._born_sparse
        )
        return sparse / max(sum(layer.macs for layer in layers), 1)

    @cached_property
    def _born_sparse(self) -> set[str]:
        return {name for name, layer in self._layers.items() if layer.sparsity != "dense"}

    def _share_at(self, ladder: Ladder, rung: int) -> float:
        return self._sparse_share({name for name, f in ladder.forms(rung).items() if f.sparsity != "dense"})

    def _check_sparsity_is_possible(self) -> None:
        most = self._sparse_share(set(self._pruned))
        if self._options.sparse24 and not most:
            raise BudgetError(
                f"no layer of this model can be 2:4 for the target '{self._options.target}' "
                "(`edgekit inspect` on it says why); export without --sparse24"
            )
        if most < self._options.min_sparse:
            raise BudgetError(
                f"at most {most:.1%} of this model's multiply-adds can be 2:4 here, "
                f"and --min-sparse is {self._options.min_sparse:g}; lower it"
            )

    def _conflict(self) -> BudgetError:
        assert self.last_failure is not None
        failure, cure = self.last_failure.summary, "raise that budget, give more calibration data"
        if not self._options.sparse24:
            return BudgetError(f"even with no layer changed, {failure}; is the model's output random?")
        if not self._options.min_sparse:
            return BudgetError(
                f"with only the least harmful layer pruned, {failure}; {cure}, or export without --sparse24"
            )
        ladder = self._ladder(None, narrow_all=not self._may_keep_float)
        reached, _ = self._search(ladder, ladder.top)
        share = self._share_at(ladder, reached.rung if reached else 0)
        return BudgetError(
            f"with {self._options.min_sparse:.0%} of the multiply-adds 2:4, {failure}; "
            f"about {share:.0%} fits the budget, so lower --min-sparse, {cure.replace(',', ' or')}"
        )

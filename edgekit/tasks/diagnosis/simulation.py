"""Whole dialogues with patients who answer from their cases, many at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.arrays import Array
from edgekit.bundle import Estimate
from edgekit.tasks.classification import accuracy
from edgekit.tasks.diagnosis.cases import Case
from edgekit.tasks.diagnosis.dialogue import Belief, Dialogue, Findings, Limits, as_rows, beliefs
from edgekit.tasks.diagnosis.vocabulary import Vocabulary
from edgekit.tasks.jackknife import subsets, with_interval
from edgekit.tasks.task import Run

BATCH = 64
_DIALOGUES_AT_ONCE = 8192


@dataclass(frozen=True)
class Outcomes:
    """One entry for each case."""

    diagnoses: Array
    is_right: Array
    turns: Array
    found: Array
    hidden: Array
    """The number of implicit symptoms, of which `found` were asked about."""

    def scores(self) -> dict[str, Estimate]:
        """Accuracy and recall in percent, and the mean turns. Recall is left out if nothing was hidden."""
        parts = subsets(len(self.turns))
        scores = {"accuracy": accuracy(self.is_right)}
        if self.hidden.any():
            with np.errstate(invalid="ignore"):
                scores["recall"] = with_interval(
                    [100 * self.found[at].sum() / self.hidden[at].sum() for at in parts]
                )
        return scores | {"turns": with_interval([self.turns[at].mean() for at in parts])}


def simulate(
    run: Run, vocabulary: Vocabulary, cases: Sequence[Case], limits: Limits | None = None, batch: int = BATCH
) -> Outcomes:
    """Every call of `run` has `batch` rows, so that an engine plans for one shape."""
    results: list[tuple[int, int, int]] = []
    for start in range(0, len(cases), _DIALOGUES_AT_ONCE):
        some = cases[start : start + _DIALOGUES_AT_ONCE]
        results += _converse(run, vocabulary, some, limits or Limits(), batch)
    diagnoses, turns, found = np.array(results).T
    is_right = np.array(
        [vocabulary.diseases[at] == case.disease for at, case in zip(diagnoses, cases, strict=True)]
    )
    return Outcomes(diagnoses, is_right, turns, found, np.array([len(case.implicit) for case in cases]))


def _converse(
    run: Run, vocabulary: Vocabulary, cases: Sequence[Case], limits: Limits, batch: int
) -> list[tuple[int, int, int]]:
    dialogues = [Dialogue(vocabulary, case.explicit, limits) for case in cases]
    known: dict[Findings, Belief] = {}
    going = list(zip(dialogues, cases, strict=True))
    while going:
        # Many patients tell the same story, above all at the start.
        new = list(dict.fromkeys(each.findings for each, _ in going if each.findings not in known))
        rows = as_rows(new + new[:1] * (-len(new) % batch), vocabulary.slots)
        for start in range(0, len(new), batch):
            known.update(
                zip(new[start : start + batch], beliefs(run, rows[start : start + batch]), strict=False)
            )
        going = [pair for pair in going if _finds_more(*pair, known[pair[0].findings], vocabulary)]
    return [
        (int(known[each.findings].diseases.argmax()), each.turns, len(each.findings) - len(case.explicit))
        for each, case in zip(dialogues, cases, strict=True)
    ]


def _finds_more(dialogue: Dialogue, case: Case, belief: Belief, vocabulary: Vocabulary) -> bool:
    for symptom in dialogue.questions(belief):
        answer = case.implicit.get(vocabulary.symptoms[symptom])
        dialogue.record(symptom, answer)
        if answer is not None:
            return True
    return False

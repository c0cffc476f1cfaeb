"""Cases as export reads them: inputs for the solver, and dialogues for the gate."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.arrays import Array
from edgekit.errors import DataError, InputError
from edgekit.tasks.diagnosis.cases import Case
from edgekit.tasks.diagnosis.dialogue import Dialogue, Limits, as_rows
from edgekit.tasks.diagnosis.simulation import simulate
from edgekit.tasks.diagnosis.vocabulary import FINDINGS, Vocabulary
from edgekit.tasks.task import Run, Scorer


def check_cases(name: str, cases: Sequence[Case], vocabulary: Vocabulary) -> None:
    """An implicit symptom that the model does not know is no fault: it is never found."""
    for index, case in enumerate(cases):
        try:
            Dialogue(vocabulary, case.explicit, Limits())
        except InputError as error:
            raise DataError(f"case {index} of {name}: {error}") from error
        if case.disease is not None and case.disease not in vocabulary.diseases:
            raise DataError(
                f"case {index} of {name}: the model does not know the disease {case.disease!r}; "
                "leave the case out, or train with it"
            )


class CaseReader:
    """A sample is a case at some point of its dialogue, which the view seeds."""

    has_views = True
    is_ordered = False
    labels: Sequence[int] | None = None

    def __init__(self, name: str, cases: Sequence[Case], vocabulary: Vocabulary, copies: int = 1) -> None:
        self.name, self.cases, self.copies, self._vocabulary = name, cases, copies, vocabulary
        self.sources: Sequence[str] = [f"{name}[{index}]" for index in range(len(cases))]

    def read(self, index: int, view: int) -> dict[str, Array]:
        case, vocabulary, random = self.cases[index], self._vocabulary, np.random.default_rng([index, view])
        known = {name: state for name, state in case.implicit.items() if name in vocabulary.symptoms}
        answers = vocabulary.codes(known, were_asked=True)
        random.shuffle(answers)
        findings = (
            vocabulary.codes(case.explicit, were_asked=False) + answers[: random.integers(len(answers) + 1)]
        )
        return {FINDINGS: as_rows([tuple(findings[: vocabulary.slots])] * self.copies, vocabulary.slots)}

    def check_labels(self, class_count: int) -> None:
        raise DataError(f"{self.name} holds dialogues, and no label for each call of the model")


@dataclass(frozen=True)
class DialogueExam:
    """Each model asks its own questions, so that an early error costs what it will in use."""

    cases: Sequence[Case]
    vocabulary: Vocabulary
    batch: int
    name = "diagnosis accuracy"

    def __len__(self) -> int:
        return len(self.cases)

    def attempt(self, run: Run, case: int) -> bool:
        return bool(simulate(run, self.vocabulary, [self.cases[case]], batch=self.batch).is_right[0])

    def scorer(self, source: Sequence[bool], judged: Sequence[bool]) -> Scorer:
        hits = np.array(judged)
        return lambda positions: 100 * float(hits[list(positions)].mean())

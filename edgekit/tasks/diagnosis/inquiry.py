"""Asking a patient one question at a time."""

from collections.abc import Mapping

import numpy as np
from pydantic import ValidationError

from edgekit.bundle.record import first_problem
from edgekit.errors import InputError
from edgekit.runtime import Engine
from edgekit.tasks.diagnosis.dialogue import Belief, Dialogue, Limits, as_rows, beliefs
from edgekit.tasks.diagnosis.vocabulary import TASK, Vocabulary
from edgekit.tasks.holder import EngineHolder, Model
from edgekit.tasks.task import settings_of


class Inquiry:
    """One patient's dialogue. `Diagnoser.begin` makes it."""

    def __init__(
        self, engine: Engine, vocabulary: Vocabulary, volunteered: Mapping[str, bool], limits: Limits
    ) -> None:
        if not isinstance(volunteered, Mapping) or not all(map(_is_bool, volunteered.values())):
            raise InputError(f'the symptoms are {volunteered!r}; give a dict such as {{"Cough": True}}')
        self.answers: dict[str, bool | None] = {}
        """To the questions so far, in order."""
        self._engine, self._vocabulary = engine, vocabulary
        self._dialogue = Dialogue(vocabulary, volunteered, limits)
        self._belief: Belief | None = None
        self._waiting: list[int] = []
        self._thought()

    @property
    def question(self) -> str | None:
        """The symptom to ask about now, or None when the model has heard enough."""
        self._thought()
        return self._vocabulary.symptoms[self._waiting[0]] if self._waiting else None

    def answer(self, is_present: bool | None) -> None:
        """None means "do not know", which costs a turn and tells the model nothing."""
        if is_present is not None and not _is_bool(is_present):
            raise InputError(f"the answer is {is_present!r}; give True, False, or None for not known")
        if (symptom := self.question) is None:
            raise InputError("there is no question left to answer; read the diagnosis")
        self.answers[symptom] = is_present
        self._dialogue.record(self._waiting.pop(0), is_present)
        if is_present is not None:
            self._belief = None

    @property
    def probabilities(self) -> dict[str, float]:
        """Of each disease, the likeliest first, from what is known so far."""
        chances = self._thought().diseases
        return {
            self._vocabulary.diseases[at]: float(chances[at]) for at in np.argsort(-chances, kind="stable")
        }

    @property
    def diagnosis(self) -> str:
        return self._vocabulary.diseases[self._thought().diseases.argmax()]

    def _thought(self) -> Belief:
        if self._belief is None:
            rows = as_rows([self._dialogue.findings], self._vocabulary.slots)
            self._belief = beliefs(self._engine.run, rows.repeat(self._engine.inputs[0].usual_shape[0], 0))[0]
            self._waiting = self._dialogue.questions(self._belief)
        return self._belief


class Diagnoser(EngineHolder):
    """A research benchmark, not for clinical use. Any number of inquiries may be open at once."""

    def __init__(self, bundle: Model, **limits: float) -> None:
        """Takes the fields of `Limits`."""
        if unknown := sorted(limits.keys() - Limits.model_fields.keys()):
            raise InputError(
                f"there is no limit {unknown[0]!r}; choose from {', '.join(Limits.model_fields)}"
            )
        try:
            self._limits = Limits.model_validate(limits)
        except ValidationError as error:
            raise InputError(first_problem(error)) from error
        with self._opening(bundle) as manifest:
            self._vocabulary = settings_of(manifest, TASK, Vocabulary)
        self.symptoms, self.diseases = self._vocabulary.symptoms, self._vocabulary.diseases

    def begin(self, volunteered: Mapping[str, bool]) -> Inquiry:
        """From what the patient says unasked: each symptom is present (True) or denied (False)."""
        return Inquiry(self.engine, self._vocabulary, volunteered, self._limits)


def _is_bool(value: object) -> bool:
    return isinstance(value, bool | np.bool_)

"""What a diagnosis model says of itself, and the codes that it takes."""

import difflib
from collections.abc import Mapping
from functools import cached_property

from pydantic import Field

from edgekit.bundle.record import Record
from edgekit.errors import InputError

TASK = "diagnosis"
FINDINGS, DISEASES, QUESTIONS = "findings", "diseases", "questions"
"""The graph's input, and its two outputs of logits. The last of `questions` is for asking no more."""

EMPTY = 0
CODES_PER_SYMPTOM = 4


def finding_code(symptom: int, is_present: bool, was_asked: bool) -> int:
    return 1 + CODES_PER_SYMPTOM * symptom + 2 * was_asked + (not is_present)


class Vocabulary(Record):
    diseases: tuple[str, ...]
    symptoms: tuple[str, ...]
    slots: int = Field(ge=1)
    """How many findings the model can hold."""

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.symptoms)}

    def position(self, symptom: str) -> int:
        if symptom not in self._positions:
            near = difflib.get_close_matches(str(symptom), self.symptoms, 1)
            cure = f"did you mean {near[0]!r}?" if near else "leave it out, or train with it"
            raise InputError(f"the model does not know the symptom {symptom!r}; {cure}")
        return self._positions[symptom]

    def codes(self, symptoms: Mapping[str, bool], *, were_asked: bool) -> list[int]:
        return [finding_code(self.position(name), state, were_asked) for name, state in symptoms.items()]

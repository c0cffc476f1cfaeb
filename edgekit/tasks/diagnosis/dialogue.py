"""The rules of one dialogue, apart from whatever runs the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from pydantic import Field

from edgekit.arrays import Array
from edgekit.bundle.record import Record
from edgekit.errors import InputError, ModelError
from edgekit.tasks.diagnosis.vocabulary import DISEASES, EMPTY, FINDINGS, QUESTIONS, Vocabulary, finding_code
from edgekit.tasks.task import Run

Findings: TypeAlias = tuple[int, ...]


class Limits(Record):
    """When questioning stops."""

    max_turns: int = Field(default=20, ge=0)
    end_probability: float = Field(default=0.9, ge=0, le=1)
    """Once the model is surer than this that nothing is left to find."""
    min_probability: float = Field(default=0.01, ge=0, le=1)
    """Once the likeliest symptom that has not been asked about is less likely than this."""


@dataclass(frozen=True)
class Belief:
    """The model's probabilities, given some findings."""

    diseases: Array
    symptoms: Array
    end: float


def as_rows(findings: Sequence[Findings], slots: int) -> Array:
    return np.array([codes + (EMPTY,) * (slots - len(codes)) for codes in findings], np.int32)


def beliefs(run: Run, rows: Array) -> list[Belief]:
    outputs = run({FINDINGS: rows})
    diseases, questions = _softmax(outputs[DISEASES]), _softmax(outputs[QUESTIONS])
    return [Belief(row, asks[:-1], float(asks[-1])) for row, asks in zip(diseases, questions, strict=True)]


def _softmax(logits: Array) -> Array:
    if not np.isfinite(logits).all():
        raise ModelError("the model's scores are NaN or infinite; train or export it again")
    powers: Array = np.exp(logits - logits.max(-1, keepdims=True), dtype=np.float32)
    powers /= powers.sum(-1, keepdims=True)
    return powers


class Dialogue:
    """The model has to run at the start and after each finding; an unknown answer changes no belief."""

    def __init__(self, vocabulary: Vocabulary, volunteered: Mapping[str, bool], limits: Limits) -> None:
        if len(volunteered) > vocabulary.slots:
            raise InputError(
                f"the model holds {vocabulary.slots} findings, and {len(volunteered)} were volunteered; "
                "give the patient's main complaints"
            )
        self.findings: Findings = tuple(vocabulary.codes(volunteered, were_asked=False))
        self.turns = 0
        self._slots, self._limits = vocabulary.slots, limits
        self._covered = set(map(vocabulary.position, volunteered))

    def questions(self, belief: Belief) -> list[int]:
        """The symptoms to ask about, in order, for as long as none is found."""
        limits = self._limits
        if belief.end > limits.end_probability or len(self.findings) == self._slots:
            return []
        likely = np.flatnonzero(belief.symptoms >= limits.min_probability)
        ranked = likely[np.argsort(-belief.symptoms[likely], kind="stable")].tolist()
        fresh = [symptom for symptom in ranked if symptom not in self._covered]
        return fresh[: limits.max_turns - self.turns]

    def record(self, symptom: int, answer: bool | None) -> None:
        self.turns += 1
        self._covered.add(symptom)
        if answer is not None:
            self.findings += (finding_code(symptom, answer, was_asked=True),)

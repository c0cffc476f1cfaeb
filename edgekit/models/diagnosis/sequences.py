"""Cases as training sequences, with the three mechanisms that make their order not matter.

A repeated order sees only the explicit symptoms and itself, and explicit symptoms see only each other. So
each order can be a short sequence with its own copy of them, and those pack into rows with little padding.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from edgekit.models.diagnosis.network import UNSEEN, special_codes
from edgekit.tasks.diagnosis.cases import Case
from edgekit.tasks.diagnosis.vocabulary import EMPTY, Vocabulary

_LEAST_ROW = 16


@dataclass(frozen=True)
class Mechanisms:
    shuffle: bool = True
    """Whether a case's first order is drawn anew each time. Repeated orders always are."""
    synchronous: bool = True
    """Whether every symptom still to come is a right question, and not only the next."""
    repeats: int = 4


class CodedCase(NamedTuple):
    disease: int
    explicit: list[int]
    implicit: list[tuple[int, int]]
    """Each symptom's position, and its code."""

    @classmethod
    def of(cls, case: Case, vocabulary: Vocabulary) -> "CodedCase":
        implicit = map(vocabulary.position, case.implicit), vocabulary.codes(case.implicit, were_asked=True)
        return cls(
            vocabulary.diseases.index(case.disease),
            vocabulary.codes(case.explicit, were_asked=False),
            list(zip(*implicit, strict=True)),
        )


class Batch(NamedTuple):
    codes: Tensor
    mask: Tensor
    diagnosing: Tensor
    """The places of the [D] tokens in the flattened rows."""
    asking: Tensor
    diseases: Tensor
    targets: Tensor
    """For each [S] token, which questions are right."""
    weights: Tensor


@dataclass
class _Sequence:
    """Findings, then [S] tokens, then any [D]. A token sees itself, and the findings up to its own time."""

    codes: list[int]
    times: list[int]
    disease: int | None = None
    targets: list[list[int]] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)


def make_batch(
    cases: Sequence[CodedCase], symptoms: int, mechanisms: Mechanisms, random: np.random.Generator
) -> Batch:
    sequences = []
    for case in cases:
        for repeat in range(1 + mechanisms.repeats * (len(case.implicit) > 1)):
            order = list(case.implicit)
            if repeat or mechanisms.shuffle:
                random.shuffle(order)
            sequences.append(_sequence(case._replace(implicit=order), symptoms, mechanisms, repeat > 0))
    return _packed(sequences, symptoms)


def _sequence(case: CodedCase, symptoms: int, mechanisms: Mechanisms, is_repeat: bool) -> _Sequence:
    """A repeat leaves out the first question, the last and the diagnosis, which no order would change."""
    count, (diagnose, ask) = len(case.implicit), special_codes(symptoms)
    told = [code for _, code in case.implicit[: count - is_repeat]]
    steps = range(1, count) if is_repeat else range(count + 1)
    sequence = _Sequence(
        [*case.explicit, *told, *[ask] * len(steps)],
        [*[0] * len(case.explicit), *range(1, len(told) + 1), *steps],
    )
    positions = [position for position, _ in case.implicit]
    for step in steps:
        sequence.targets.append(positions[step : count if mechanisms.synchronous else step + 1] or [symptoms])
        sequence.weights.append(1 / (mechanisms.repeats + 1) if step else 1)
    if not is_repeat:
        sequence.codes.append(diagnose)
        sequence.times.append(count)
        sequence.disease = case.disease
    return sequence


def _packed(sequences: list[_Sequence], symptoms: int) -> Batch:
    rows, length = _rows(sequences)
    codes, times, owners = [], [], []
    for row in rows:
        for owner, sequence in enumerate(row):
            codes += sequence.codes
            times += sequence.times
            owners += [owner] * len(sequence.codes)
        spare = -len(codes) % length
        codes, times, owners = codes + [EMPTY] * spare, times + [0] * spare, owners + [-1] * spare
    code, time, group = (np.array(values).reshape(-1, length) for values in (codes, times, owners))
    diagnose, ask = special_codes(symptoms)
    sees = (
        (group[:, :, None] == group[:, None])
        & (time[:, :, None] >= time[:, None])
        & (code < diagnose)[:, None]
    )
    mask = np.where(sees | np.eye(length, dtype=bool), np.float32(0), np.float32(UNSEEN))

    placed = [sequence for row in rows for sequence in row]
    right = [questions for sequence in placed for questions in sequence.targets]
    targets = np.zeros((len(right), symptoms + 1), np.float32)
    targets[np.arange(len(right)).repeat(list(map(len, right))), [q for each in right for q in each]] = 1
    diseases = np.array([sequence.disease for sequence in placed if sequence.disease is not None])
    weights = np.array([weight for sequence in placed for weight in sequence.weights], np.float32)
    places = np.flatnonzero(code == diagnose), np.flatnonzero(code == ask)
    return Batch(*map(torch.from_numpy, (code, mask[:, None], *places, diseases, targets, weights)))


def _rows(sequences: list[_Sequence]) -> tuple[list[list[_Sequence]], int]:
    """Each row takes the longest sequence that still fits, until none does."""
    longest = max(len(sequence.codes) for sequence in sequences)
    length = max(longest, _LEAST_ROW)
    by_length: list[list[_Sequence]] = [[] for _ in range(length + 1)]
    for sequence in sequences:
        by_length[len(sequence.codes)].append(sequence)
    rows: list[list[_Sequence]] = []
    while any(by_length):
        rows.append([])
        room = length
        while fitting := next(filter(None, by_length[room::-1]), None):
            rows[-1].append(fitting.pop())
            room -= len(rows[-1][-1].codes)
    return rows, length

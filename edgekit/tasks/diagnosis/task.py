"""A diagnosis model in `edgekit export`, `eval` and `run`."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np

from edgekit.bundle import Manifest
from edgekit.data import Data, Dataset
from edgekit.data.array_files import ARRAY_SUFFIXES
from edgekit.progress import ProgressDisplay
from edgekit.runtime import Engine
from edgekit.runtime.tensorrt.profiles import DEFAULT_BATCH
from edgekit.tasks.diagnosis.cases import Case, read_cases
from edgekit.tasks.diagnosis.dialogue import Limits
from edgekit.tasks.diagnosis.inquiry import Inquiry
from edgekit.tasks.diagnosis.samples import CaseReader, DialogueExam, check_cases
from edgekit.tasks.diagnosis.simulation import BATCH, simulate
from edgekit.tasks.diagnosis.vocabulary import TASK, Vocabulary
from edgekit.tasks.task import Exam, Report, Result, Run, Task, options_of, settings_of

TITLES = {"accuracy": "Accuracy, %", "recall": "Implicit symptoms found, %", "turns": "Questions a case"}
_LEAST_JUDGED, _MOST_JUDGED = 50, 2000
_DISEASES_SHOWN = 5


class DiagnosisTask(Task):
    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        self._vocabulary = settings_of(manifest, TASK, Vocabulary)
        self._rows = manifest.inputs[0].usual_shape[0]

    def samples(self, data: Data, run: Run) -> Dataset:
        if not isinstance(data, str | PathLike) or _holds_arrays(Path(data)):
            return super().samples(data, run)
        return Dataset.of(
            CaseReader(str(data), self._cases(Path(data), "train"), self._vocabulary, self._rows)
        )

    def exam(self, held_out: Dataset) -> Exam | None:
        if not isinstance(held_out.reader, CaseReader) or len(held_out) < _LEAST_JUDGED:
            return None
        cases = [held_out.reader.cases[index] for index, _ in held_out.entries[:_MOST_JUDGED]]
        return (
            DialogueExam(cases, self._vocabulary, self._rows) if all(case.disease for case in cases) else None
        )

    def evaluate(
        self, engine: Engine, data: Path, options: Mapping[str, str], progress: ProgressDisplay
    ) -> Report:
        limits, cases = options_of(options, Limits), self._cases(data, "test", labelled=True)
        most = DEFAULT_BATCH if engine.backend == "tensorrt" else BATCH
        batch = self._rows if engine.inputs[0].is_static else most
        with progress.stage("Holding the dialogues"):
            outcomes = simulate(engine.run, self._vocabulary, cases, limits, batch)
        return Report.of(outcomes.scores(), TITLES, len(cases))

    def results(
        self, engine: Engine, inputs: Sequence[Path], options: Mapping[str, str], progress: ProgressDisplay
    ) -> Iterator[Result] | None:
        if all(map(_holds_arrays, inputs)):
            return None
        limits, files = options_of(options, Limits), {path: self._cases(path, "test") for path in inputs}
        return (
            self._result(f"{path}[{index}]", case, Inquiry(engine, self._vocabulary, case.explicit, limits))
            for path, cases in files.items()
            for index, case in enumerate(cases)
        )

    def _result(self, source: str, case: Case, inquiry: Inquiry) -> Result:
        while (symptom := inquiry.question) is not None:
            inquiry.answer(case.implicit.get(symptom))
        chances, answers, diagnosis = inquiry.probabilities, inquiry.answers, inquiry.diagnosis
        found = [("" if state else "no ") + name for name, state in answers.items() if state is not None]
        arrays = {
            "probabilities": np.array([[chances[name] for name in self._vocabulary.diseases]], np.float32),
            "turns": np.array([len(answers)]),
        }
        text = f"{diagnosis} ({chances[diagnosis]:.0%}); asked {len(answers)}, learnt: "
        text += ", ".join(found) or "nothing"
        best = dict(islice(chances.items(), _DISEASES_SHOWN))
        return Result(
            source, arrays, text, {"diagnosis": diagnosis, "probabilities": best, "answers": answers}
        )

    def _cases(self, path: Path, split: Literal["train", "test"], labelled: bool = False) -> Sequence[Case]:
        cases = read_cases(path, split, labelled=labelled).cases
        check_cases(str(path), cases, self._vocabulary)
        return cases


def _holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in ARRAY_SUFFIXES

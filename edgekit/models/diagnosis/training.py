"""`edgekit train diagnosis`, from a file of cases to the model that a `Diagnoser` loads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike

import numpy as np
import onnx_ir as ir

from edgekit.bundle import Estimate
from edgekit.errors import DataError
from edgekit.export import export_model
from edgekit.export.frontends.tracing import module_to_onnx
from edgekit.graph.simplify import simplify
from edgekit.models.diagnosis.network import Diaformer
from edgekit.models.diagnosis.recipe import fit, preset_named
from edgekit.models.diagnosis.step import Step
from edgekit.progress import ProgressDisplay
from edgekit.tasks.diagnosis.cases import Case, Cases, read_cases
from edgekit.tasks.diagnosis.dialogue import as_rows
from edgekit.tasks.diagnosis.simulation import simulate
from edgekit.tasks.diagnosis.vocabulary import DISEASES, QUESTIONS, TASK, Vocabulary
from edgekit.training import resolve_device
from edgekit.training.outputs import Outputs, Trained, state_task
from edgekit.training.processes import is_leader

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.15, 2000
_LEAST_CASES = 10
_TOKEN_UNIT = 16


@dataclass(frozen=True)
class TrainedDiagnoser(Trained):
    network: Diaformer
    vocabulary: Vocabulary
    held_out: int
    scores: dict[str, Estimate]
    """On the held-out cases, which also chose the weights."""


def train_diagnosis(
    data: str | PathLike[str],
    output: str | PathLike[str],
    *,
    preset: str = "edge",
    steps: int | None = None,
    slots: int | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: bool = False,
) -> TrainedDiagnoser:
    """Writes NAME.onnx, and NAME.edgekit if that is the output. Resumes from the checkpoint beside them."""
    files, found = Outputs.named(output), read_cases(data, "train")
    resolve_device(device)
    vocabulary, (cases, held_out) = vocabulary_of(found, slots), hold_out(found.cases)
    chosen = preset_named(preset, len(cases), steps, seed)
    with ProgressDisplay(shown=progress and is_leader()) as display:
        network, outcome = fit(
            chosen, vocabulary, cases, held_out, files.checkpoint, device=device, progress=display
        )
        scores = simulate(Step(network, vocabulary.slots).run, vocabulary, held_out).scores()
        if is_leader():
            with display.stage("Writing the graph"):
                files.write_graph(step_graph(network, vocabulary))
    report = (
        export_model(files.graph, files.bundle, progress=progress) if files.bundle and is_leader() else None
    )
    return TrainedDiagnoser(
        files.graph, files.checkpoint, outcome, report, network, vocabulary, len(held_out), scores
    )


def vocabulary_of(found: Cases, slots: int | None = None) -> Vocabulary:
    """By default the longest case fits, and with [D] and [S] the tokens fill whole vectors."""
    diseases = sorted({*found.diseases, *(case.disease for case in found.cases if case.disease)})
    symptoms = sorted(
        {*found.symptoms, *(name for case in found.cases for name in (*case.explicit, *case.implicit))}
    )
    if len(found.cases) < _LEAST_CASES or len(diseases) < 2 or not symptoms:
        raise DataError(
            f"training takes at least {_LEAST_CASES} cases, 2 diseases and a symptom, and the data has "
            f"{len(found.cases)}, {len(diseases)} and {len(symptoms)}; give more"
        )
    longest = max(len(case.explicit) + len(case.implicit) for case in found.cases)
    if slots is not None and slots < longest:
        raise DataError(f"--slots is {slots} and a case has {longest} symptoms; raise it, or leave it out")
    slots = slots or _TOKEN_UNIT * math.ceil((longest + 2) / _TOKEN_UNIT) - 2
    return Vocabulary(diseases=tuple(diseases), symptoms=tuple(symptoms), slots=slots)


def hold_out(cases: Sequence[Case]) -> tuple[list[Case], list[Case]]:
    """The same for every seed and preset, so that their scores compare."""
    shuffled = [cases[at] for at in np.random.default_rng(0).permutation(len(cases))]
    count = min(round(_HELD_OUT_SHARE * len(cases)), _MOST_HELD_OUT)
    return shuffled[count:], shuffled[:count]


def step_graph(network: Diaformer, vocabulary: Vocabulary) -> ir.Model:
    model = module_to_onnx(
        Step(network, vocabulary.slots), [as_rows([(1, 3)[: vocabulary.slots]], vocabulary.slots)]
    )
    for output, name in zip(model.graph.outputs, (DISEASES, QUESTIONS), strict=True):
        output.name = name
    state_task(model, TASK, vocabulary)
    return simplify(model)

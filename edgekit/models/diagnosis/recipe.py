"""The presets, and training one on cases."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from edgekit.models.diagnosis.loss import batch_loss
from edgekit.models.diagnosis.network import Diaformer, Size
from edgekit.models.diagnosis.sequences import Batch, CodedCase, Mechanisms, make_batch
from edgekit.models.diagnosis.step import Step
from edgekit.progress import ProgressDisplay
from edgekit.tasks.diagnosis.cases import Case
from edgekit.tasks.diagnosis.simulation import simulate
from edgekit.tasks.diagnosis.vocabulary import Vocabulary
from edgekit.training import Outcome, Schedule, Task, train


@dataclass(frozen=True)
class Preset:
    size: Size
    schedule: Schedule
    """Its steps are the fewest that a run takes by default."""
    passes: int
    batch_size: int
    is_sparse: bool
    mechanisms: Mechanisms = Mechanisms()


_EDGE = Preset(
    Size(layers=2, width=64, heads=4, hidden=128, dropout=0),
    Schedule(200, 3e-3, "soap", 0.1, sparse_from=0.4, paired_masks=True),
    10,
    128,
    True,
)
PRESETS = {
    "edge": _EDGE,
}


def fit(
    preset: Preset,
    vocabulary: Vocabulary,
    cases: Sequence[Case],
    held_out: Sequence[Case],
    checkpoint: Path | None = None,
    *,
    device: str = "cpu",
    progress: ProgressDisplay | None = None,
) -> tuple[Diaformer, Outcome]:
    """Returns the network on the CPU, with the weights that diagnosed the most of `held_out`."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(preset.schedule.seed)
        network = Diaformer(preset.size, len(vocabulary.symptoms), len(vocabulary.diseases))
    coded = [CodedCase.of(case, vocabulary) for case in cases]

    def batch(random: np.random.Generator) -> Batch:
        chosen = random.choice(len(coded), min(preset.batch_size, len(coded)), replace=False)
        return make_batch([coded[at] for at in chosen], len(vocabulary.symptoms), preset.mechanisms, random)

    def score() -> float:
        return 100 * float(
            simulate(Step(network, vocabulary.slots).run, vocabulary, held_out).is_right.mean()
        )

    task = Task(
        network,
        batch,
        partial(batch_loss, network),
        score,
        sparse_weights=network.sparse_weights() if preset.is_sparse else (),
    )
    outcome = train(task, preset.schedule, checkpoint, device=device, progress=progress)
    return network.cpu(), outcome

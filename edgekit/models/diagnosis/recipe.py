"""The presets, and training one on cases."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from edgekit.models.diagnosis.loss import batch_loss
from edgekit.models.diagnosis.network import Diaformer, Size
from edgekit.models.diagnosis.sequences import Batch, CodedCase, Mechanisms, make_batch
from edgekit.models.diagnosis.step import Step
from edgekit.models.presets import find_preset
from edgekit.progress import ProgressDisplay
from edgekit.tasks.diagnosis.cases import Case
from edgekit.tasks.diagnosis.simulation import simulate
from edgekit.tasks.diagnosis.vocabulary import Vocabulary
from edgekit.training import Outcome, Schedule, Task, train
from edgekit.training.processes import process_count
from edgekit.training.seeding import seeded


@dataclass(frozen=True)
class Preset:
    size: Size
    schedule: Schedule
    """Its steps are the fewest that a run takes by default."""
    passes: int
    batch_size: int
    is_sparse: bool
    mechanisms: Mechanisms = field(default_factory=Mechanisms)


_EDGE = Preset(
    Size(layers=2, width=64, heads=4, hidden=128, dropout=0),
    Schedule(100, 8e-3, "soap", 0.1, sparse_from=0.4),
    passes=10,
    batch_size=128,
    is_sparse=True,
)
PRESETS = {
    "edge": _EDGE,
    "edge-no-shuffle": replace(_EDGE, mechanisms=Mechanisms(shuffle=False)),
    "edge-no-synchronous": replace(_EDGE, mechanisms=Mechanisms(synchronous=False)),
    "edge-no-repeats": replace(_EDGE, mechanisms=Mechanisms(repeats=0)),
    "reference": Preset(
        Size(layers=5, width=512, heads=4, hidden=3072, dropout=0.1),
        Schedule(1, 5e-5, warm_up=0.01, cool_down=0.99, scorings=50),
        passes=150,
        batch_size=16,
        is_sparse=False,
    ),
}


def preset_named(name: str, cases: int, steps: int | None = None, seed: int = 0) -> Preset:
    preset = find_preset(PRESETS, name)
    if steps is None:
        steps = max(preset.schedule.steps, preset.passes * cases // (preset.batch_size * process_count()))
    return replace(preset, schedule=replace(preset.schedule, steps=steps, seed=seed))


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
    with seeded(preset.schedule.seed):
        network = Diaformer(preset.size, len(vocabulary.symptoms), len(vocabulary.diseases))
    coded = [CodedCase.of(case, vocabulary) for case in cases]

    def batch(random: np.random.Generator) -> Batch:
        chosen = random.choice(len(coded), min(preset.batch_size, len(coded)), replace=False)
        return make_batch([coded[at] for at in chosen], len(vocabulary.symptoms), preset.mechanisms, random)

    def score() -> float:
        return 100 * float(
            simulate(Step(network, vocabulary.slots).run, vocabulary, held_out).is_right.mean()
        )

    digest = hashlib.sha256(repr((vocabulary, coded, held_out)).encode()).hexdigest()[:16]
    task = Task(
        network,
        batch,
        partial(batch_loss, network),
        score,
        sparse_weights=network.sparse_weights() if preset.is_sparse else (),
        settings={"the data's digest": digest, **asdict(preset.size), **asdict(preset.mechanisms)},
    )
    outcome = train(task, preset.schedule, checkpoint, device=device, progress=progress)
    return network.cpu(), outcome

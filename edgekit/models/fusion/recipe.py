"""Training a fusion network: the autoencoders that give its targets, the network, then a finish."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from edgekit.arrays import Array
from edgekit.models.fusion.edge import EdgeNetwork
from edgekit.models.fusion.network import FusionNetwork, pack
from edgekit.models.fusion.pairs import Pair, fingerprint
from edgekit.models.fusion.prior import dice_loss, edge_map
from edgekit.models.fusion.protocol import darken, psnr
from edgekit.models.fusion.reference import ReferenceNetwork
from edgekit.models.fusion.simulation import Sample, draw_sample
from edgekit.models.presets import find_preset
from edgekit.progress import ProgressDisplay
from edgekit.training import Outcome, Schedule, Task, train
from edgekit.training.checkpoints import later_checkpoints
from edgekit.training.seeding import seeded

_SCORED_SIDE = 384
_SCORED_NOISE = 4
_FINISH_SIDE, _FINISH_BATCH_SIZE = 256, 2


@dataclass(frozen=True)
class Preset:
    network: Callable[[], FusionNetwork]
    schedule: Schedule
    side: int
    """Of a training crop."""
    batch_size: int
    autoencoder_share: float
    """The autoencoders' steps, against the network's."""
    finish_share: float = 0.0
    """Further steps on large crops. In a small one every pixel is within reach of a border, and a network
    that has seen nothing else drifts in brightness in the middle of a whole frame."""


_EDGE = Preset(
    EdgeNetwork, Schedule(18_000, 3e-3, "soap", 0.02, sparse_from=0.35, paired_masks=True), 96, 6, 0.015, 0.04
)
PRESETS = {
    "edge": _EDGE,
    "edge-no-nir": replace(_EDGE, network=lambda: EdgeNetwork("none")),
    "edge-concatenation": replace(_EDGE, network=lambda: EdgeNetwork("concatenation")),
    "reference": Preset(
        ReferenceNetwork, Schedule(80_000, 2e-4, warm_up=0.04, cool_down=0.96), 128, 16, 0.05
    ),
}


def preset_named(name: str, steps: int | None = None, seed: int = 0) -> Preset:
    preset = find_preset(PRESETS, name)
    steps = preset.schedule.steps if steps is None else steps
    return replace(preset, schedule=replace(preset.schedule, steps=steps, seed=seed))


def fit(
    preset: Preset,
    pairs: Sequence[Pair],
    held_out: Sequence[Pair],
    checkpoint: Path | None = None,
    *,
    device: str = "cpu",
    progress: ProgressDisplay | None = None,
) -> tuple[FusionNetwork, Outcome]:
    """Returns the network on the CPU."""
    schedule = preset.schedule
    with seeded(schedule.seed):
        network = preset.network()
        teachers = nn.ModuleList(network.autoencoders() or ())
    # The teachers travel in the checkpoint, so a resumed run has the same targets.
    model = nn.ModuleDict({"network": network, "teachers": teachers})
    model.to(memory_format=torch.channels_last)

    batch = partial(_batch, pairs, preset.side, preset.batch_size)

    def redrawing_loss(colour: Tensor, nir: Tensor, truth: Tensor) -> Tensor:
        return torch.stack([teachers[0](truth)[0], teachers[1](nir)[0]]).sum()

    def loss(colour: Tensor, nir: Tensor, truth: Tensor) -> Tensor:
        prediction = network.predict(colour, nir)
        total = network.restoration_loss(prediction, truth, nir)
        structures = prediction.colour_structure, prediction.nir_structure
        lessons = zip(teachers, (truth, nir), structures, network.structure_weights, strict=False)
        for teacher, clean, structure, weight in lessons:
            total = total + weight * _structure_loss(teacher, clean, structure)
        return total

    is_resumed = checkpoint is not None and checkpoint.exists()
    finish_checkpoint = checkpoint and later_checkpoints(checkpoint, "finish")[0]
    if teachers and not is_resumed:
        brief = replace(schedule, steps=max(round(preset.autoencoder_share * schedule.steps), 1))
        lesson = Task(teachers, batch, redrawing_loss)
        train(lesson, brief, device=device, progress=progress, title="Training the autoencoders")
    teachers.requires_grad_(False)
    tests = [_scored_sample(pair, network.stride) for pair in held_out]
    task = Task(
        model,
        batch,
        loss,
        score=lambda: float(np.mean([_score(network, test) for test in tests])),
        keeps_last=preset.finish_share > 0,
        sparse_weights=[f"network.{name}" for name in network.sparse_weights()],
        settings={
            "the data's digest": fingerprint([*pairs, *held_out]),
            "the number of weights": sum(weight.numel() for weight in network.parameters()),
        },
    )
    outcome = train(task, schedule, checkpoint, device=device, progress=progress)
    if preset.finish_share:
        side = min(_FINISH_SIDE, *(min(pair.nir.shape) // network.stride * network.stride for pair in pairs))
        finish = train(
            replace(task, batch=partial(_batch, pairs, side, _FINISH_BATCH_SIZE), keeps_last=False),
            _finishing(schedule, preset.finish_share),
            finish_checkpoint,
            device=device,
            progress=progress,
            title="Finishing on large crops",
        )
        outcome = outcome.followed_by(finish, schedule.steps)
    return network.cpu(), outcome


def _finishing(schedule: Schedule, share: float) -> Schedule:
    return replace(
        schedule,
        steps=math.ceil(share * schedule.steps),
        learning_rate=schedule.learning_rate / 10,
        warm_up=0.1,
        cool_down=0.9,
        sparse_from=0,
        scorings=3,
        seed=schedule.seed + 1,
    )


def _batch(pairs: Sequence[Pair], side: int, count: int, random: np.random.Generator) -> list[Tensor]:
    samples = [draw_sample(pairs, side, random) for _ in range(count)]
    return list(map(_packed, zip(*samples, strict=True)))


def _packed(pictures: Sequence[Array]) -> Tensor:
    return pack(torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2))


def _structure_loss(teacher: nn.Module, clean: Tensor, structure: Sequence[Tensor]) -> Tensor:
    with torch.no_grad():
        edges = [edge_map(features) for features in teacher(clean)[1]]
    return torch.stack([dice_loss(*scale) for scale in zip(structure, edges, strict=True)]).sum()


def _scored_sample(pair: Pair, stride: int) -> Sample:
    """The middle of the picture, darkened by the protocol."""
    sides = [min(_SCORED_SIDE, length // stride * stride) for length in pair.nir.shape]
    starts = [(length - side) // 2 for length, side in zip(pair.nir.shape, sides, strict=True)]
    middle = tuple(slice(start, start + side) for start, side in zip(starts, sides, strict=True))
    dark, gain = darken(pair.colour, _SCORED_NOISE, np.random.default_rng(0))
    parts = dark[middle] * gain, pair.nir[middle][..., None], pair.colour[middle]
    return Sample(*(part.astype(np.float32) / 255 for part in parts))


def _score(network: FusionNetwork, sample: Sample) -> float:
    colour, nir, truth = (_packed([part]) for part in sample)
    device = next(network.parameters()).device
    fused = network(colour.to(device), nir.to(device)).clamp(0, 1).cpu()
    return psnr(255 * fused.numpy(), 255 * truth.numpy())

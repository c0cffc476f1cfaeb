"""Training a fusion network: first the autoencoders that give its structure targets, then the network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from edgekit.arrays import Array
from edgekit.errors import EdgekitError
from edgekit.models.fusion.edge import EdgeNetwork
from edgekit.models.fusion.network import Autoencoder, FusionNetwork, pack
from edgekit.models.fusion.pairs import Pair, fingerprint
from edgekit.models.fusion.prior import dice_loss, edge_map
from edgekit.models.fusion.protocol import darken, psnr
from edgekit.models.fusion.reference import ReferenceNetwork
from edgekit.models.fusion.simulation import Sample, draw_sample
from edgekit.progress import ProgressDisplay
from edgekit.training import Outcome, Schedule, Task, train

_SCORED_SIDE = 384
_SCORED_NOISE = 4


@dataclass(frozen=True)
class Preset:
    network: Callable[[], FusionNetwork]
    schedule: Schedule
    side: int
    """Of a training crop."""
    batch_size: int
    autoencoder_share: float
    """The autoencoders' steps, against the network's."""


_EDGE = Preset(EdgeNetwork, Schedule(20_000, 4e-3, "soap", 0.02, paired_masks=True), 96, 6, 0.015)
PRESETS = {
    "edge": _EDGE,
    "edge-no-nir": replace(_EDGE, network=lambda: EdgeNetwork("none")),
    "edge-concatenation": replace(_EDGE, network=lambda: EdgeNetwork("concatenation")),
    "reference": Preset(
        ReferenceNetwork, Schedule(80_000, 2e-4, warm_up=0.04, cool_down=0.96), 128, 16, 0.05
    ),
}


def preset_named(name: str, steps: int | None = None, seed: int = 0) -> Preset:
    if name not in PRESETS:
        raise EdgekitError(f"there is no preset {name!r}; choose from {', '.join(PRESETS)}")
    preset = PRESETS[name]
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
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(schedule.seed)
        network = preset.network()
        teachers = nn.ModuleList(network.autoencoders() or ())
    # The teachers travel in the checkpoint, so a resumed run has the same targets.
    model = nn.ModuleDict({"network": network, "teachers": teachers})
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def batch(random: np.random.Generator) -> list[Tensor]:
        samples = [draw_sample(pairs, preset.side, random) for _ in range(preset.batch_size)]
        return list(map(_packed, zip(*samples, strict=True)))

    def redrawing_loss(colour: Tensor, nir: Tensor, truth: Tensor) -> Tensor:
        return torch.stack([teachers[0](truth)[0], teachers[1](nir)[0]]).sum()

    def loss(colour: Tensor, nir: Tensor, truth: Tensor) -> Tensor:
        prediction = network.predict(colour, nir)
        total = network.restoration_loss(prediction, truth, nir)
        structures = prediction.colour_structure, prediction.nir_structure
        for teacher, *taught in zip(
            teachers, (truth, nir), structures, network.structure_weights, strict=False
        ):
            total = total + _structure_loss(teacher, *taught)
        return total

    if teachers and not (checkpoint is not None and checkpoint.exists()):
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
        sparse_weights=[f"network.{name}" for name in network.sparse_weights()],
        settings={
            "the data's digest": fingerprint([*pairs, *held_out]),
            "the number of weights": sum(weight.numel() for weight in network.parameters()),
        },
    )
    outcome = train(task, schedule, checkpoint, device=device, progress=progress)
    return network.cpu(), outcome


def _packed(pictures: Sequence[Array]) -> Tensor:
    return pack(torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2))


def _structure_loss(
    teacher: Autoencoder, clean: Tensor, structure: Sequence[Tensor], weight: float
) -> Tensor:
    with torch.no_grad():
        edges = map(edge_map, teacher(clean)[1])
        targets = list(zip(structure, edges, strict=True))
    return weight * torch.stack([dice_loss(*target) for target in targets]).sum()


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

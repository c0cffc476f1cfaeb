"""Training a counter: two equal stages, between which InVA finds its own domains, and one that prunes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from edgekit.arrays import Array
from edgekit.bundle import TensorSpec
from edgekit.data import preprocess
from edgekit.models.crowd.attention import LATENT, MixturePrior, VariationalAttention
from edgekit.models.crowd.domains import discover
from edgekit.models.crowd.network import CrowdNetwork
from edgekit.models.crowd.presets import Preset
from edgekit.models.crowd.samples import Example, draw_crop, fingerprint
from edgekit.progress import ProgressDisplay
from edgekit.tasks.crowd.scores import Counts
from edgekit.tasks.crowd.tiling import find_crowd
from edgekit.training import Outcome, Task, resolve_device, train
from edgekit.training.checkpoints import later_checkpoints
from edgekit.training.loop import has_bfloat16
from edgekit.training.seeding import seeded

_IMAGE = TensorSpec(name="image", dtype="float32", shape=None)
_SEPARATION_WEIGHT = 10
_MOST_FOR_GAIN = 128
_SEEDS = 2**32
"""Beyond any seed of the command, so that no stage repeats the batches of another run."""


@dataclass(frozen=True)
class Fitted:
    network: CrowdNetwork
    """On the CPU."""
    outcome: Outcome
    groups: Array
    """Of each training picture, after the first stage."""
    held_out: Counts


def fit(
    preset: Preset,
    backbone: nn.Module,
    examples: Sequence[Example],
    held_out: Sequence[Example],
    checkpoint: Path,
    *,
    device: str = "cpu",
    progress: ProgressDisplay,
    settings: Mapping[str, str] | None = None,
) -> Fitted:
    """`settings` are whatever else must be the same for the run to be resumed."""
    schedule, half = preset.schedule, preset.schedule.steps // 2
    schedule = replace(schedule, autocast=schedule.autocast and has_bfloat16(resolve_device(device)))
    trainer = _Trainer(preset, backbone, examples, held_out, schedule.autocast)
    second_checkpoint, sparse_checkpoint = later_checkpoints(checkpoint, "second", "sparse")
    run = partial(train, device=device, progress=progress)

    # VA and InVA do not differ yet, so either may go on from this stage's checkpoint.
    first = replace(schedule, steps=half, cool_down=0)
    outcome = run(trainer.task(**(settings or {})), first, checkpoint, title="First stage")
    if preset.method == "inva":
        trainer.regroup(progress)
    task = trainer.task(method=preset.method, groups=preset.groups, subdomains=preset.subdomains)
    task = replace(task, score=lambda: 100 - trainer.count(held_out).relative_error())
    second = replace(schedule, steps=schedule.steps - half, seed=schedule.seed + _SEEDS)
    outcome = outcome.followed_by(run(task, second, second_checkpoint, title="Second stage"), half)
    if steps := math.ceil(preset.sparse_share * schedule.steps):
        names = [f"network.{name}" for name in trainer.network.prunable_weights()]
        for name in names:  # A frozen layer could not make up for what it loses.
            task.model.get_parameter(name).requires_grad_()
        last = replace(second, steps=steps, seed=second.seed + _SEEDS, sparse_from=0, paired_masks=True)
        pruned = run(replace(task, sparse_weights=names), last, sparse_checkpoint, title="2:4 stage")
        outcome = outcome.followed_by(pruned, schedule.steps)
    # Clipped gradients give dense crops less than their due, which leaves counts low by up to a tenth.
    few = examples[:: math.ceil(len(examples) / _MOST_FOR_GAIN)]
    trainer.network.gain = trainer.count(few).unbiasing_gain()
    counts = trainer.count(held_out)
    return Fitted(trainer.network.cpu(), outcome, trainer.groups, counts)


class _Trainer:
    def __init__(
        self,
        preset: Preset,
        backbone: nn.Module,
        examples: Sequence[Example],
        held_out: Sequence[Example],
        autocast: bool,
    ) -> None:
        self._preset, self._examples, self._autocast = preset, examples, autocast
        self._steps, self._digest = preset.preprocessing, fingerprint([*examples, *held_out])
        self.groups: Array = np.unique([each.scene.domain for each in examples], return_inverse=True)[1]
        with seeded(preset.schedule.seed):
            self.network = preset.network(backbone)
            self._model = nn.ModuleDict({"network": self.network})
            if preset.method != "joint":
                self.network.attention = VariationalAttention(self.network.channels, self._steps)
                self._model["prior"] = MixturePrior(torch.randn(int(self.groups.max()) + 1, 1, LATENT))
        self._model.to(memory_format=torch.channels_last)

    def task(self, **settings: str | int) -> Task:
        preset = self._preset
        settings |= {
            "the backbone": preset.backbone,
            "the data's digest": self._digest,
            "attention": preset.method != "joint",
            "the batch size": preset.batch_size,
        }
        return Task(self._model, self._batch, self._loss, settings=settings)

    @torch.no_grad()
    def regroup(self, progress: ProgressDisplay) -> None:
        attention, preset, codes = self.network.attention, self._preset, []
        assert attention is not None
        for example in progress.track("Finding the domains", self._examples, len(self._examples)):
            image = self._placed(preprocess(example.image, self._steps))
            with self._precision():
                features = self.network.features(image)
            codes.append(attention.encode(features.float(), image))
        gates = torch.cat([attention.attention(code) for code in codes]).cpu().numpy()
        means = torch.cat([code.mean for code in codes]).cpu().numpy()
        self.groups, centres = discover(gates, means, preset.groups, preset.subdomains, preset.schedule.seed)
        self._model["prior"] = MixturePrior(torch.from_numpy(centres))

    @torch.no_grad()
    def count(self, examples: Sequence[Example]) -> Counts:
        def run(inputs: dict[str, Array]) -> dict[str, Array]:
            with self._precision():
                return {"density": self.network(self._placed(inputs[_IMAGE.name])).float().cpu().numpy()}

        found = [find_crowd(run, example.image, _IMAGE, self._steps).count for example in examples]
        return Counts.of([example.scene for example in examples], found)

    def _batch(self, random: np.random.Generator) -> list[Tensor]:
        chosen = random.integers(len(self._examples), size=self._preset.batch_size)
        stride = self.network.stride
        crops = [
            draw_crop(self._examples[at], self._preset.side, stride, self._steps, random) for at in chosen
        ]
        images, maps = map(np.stack, zip(*crops, strict=True))
        return [self._placed(images), torch.from_numpy(maps), torch.from_numpy(self.groups[chosen])]

    def _loss(self, images: Tensor, truth: Tensor, groups: Tensor) -> Tensor:
        density, code = self.network.predict(images)
        loss = self.network.misfit(density.float(), truth).sum() / len(images)
        if code is None:
            return loss
        divergence, separation, volume = self._model["prior"](code, groups)
        prior: Tensor = divergence + _SEPARATION_WEIGHT * separation + volume
        return loss + self._preset.prior_weight * prior

    def _placed(self, images: Array) -> Tensor:
        return torch.from_numpy(images).to(self._device, memory_format=torch.channels_last)

    def _precision(self) -> torch.autocast:
        return torch.autocast(self._device.type, torch.bfloat16, enabled=self._autocast)

    @property
    def _device(self) -> torch.device:
        return next(self.network.parameters()).device

"""Training a counter in two equal stages. Between them, InVA replaces the domains with its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
from edgekit.training.loop import has_bfloat16

_IMAGE = TensorSpec(name="image", dtype="float32", shape=None)
_SEPARATION_WEIGHT = 10


@dataclass(frozen=True)
class Fitted:
    network: CrowdNetwork
    """On the CPU."""
    outcome: Outcome
    groups: Array
    """Of each training picture, in the second stage."""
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
) -> Fitted:
    schedule, half = preset.schedule, preset.schedule.steps // 2
    schedule = replace(schedule, autocast=schedule.autocast and has_bfloat16(resolve_device(device)))
    trainer = _Trainer(preset, backbone, examples, held_out, schedule.autocast)
    second_checkpoint = checkpoint.with_suffix(".second.ckpt")
    if not checkpoint.exists():
        second_checkpoint.unlink(missing_ok=True)  # It would put an earlier run's weights in place of these.

    # VA and InVA do not differ yet, so either may go on from this stage's checkpoint.
    steady = replace(schedule, steps=half, cool_down=0)
    first = train(trainer.task(), steady, checkpoint, device=device, progress=progress, title="First stage")
    if preset.method == "inva":
        trainer.regroup(progress)
    task = trainer.task(method=preset.method, groups=preset.groups, subdomains=preset.subdomains)
    second = train(
        replace(task, score=lambda: 100 - trainer.count_held_out().relative_error()),
        replace(schedule, steps=schedule.steps - half, seed=schedule.seed + 2**32),
        second_checkpoint,
        device=device,
        progress=progress,
        title="Second stage",
    )
    scores = {half + step: score for step, score in second.scores.items()}
    outcome = Outcome(scores, half + second.kept_step, first.resumed_from + second.resumed_from)
    counts = trainer.count_held_out()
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
        self._preset, self._examples, self._held_out, self._autocast = preset, examples, held_out, autocast
        self._steps, self._digest = preset.preprocessing, fingerprint([*examples, *held_out])
        self.groups: Array = np.unique([each.scene.domain for each in examples], return_inverse=True)[1]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(preset.schedule.seed)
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
    def count_held_out(self) -> Counts:
        def run(inputs: dict[str, Array]) -> dict[str, Array]:
            with self._precision():
                return {"density": self.network(self._placed(inputs[_IMAGE.name])).float().cpu().numpy()}

        found = [find_crowd(run, example.image, _IMAGE, self._steps).count for example in self._held_out]
        return Counts.of([example.scene for example in self._held_out], found)

    def _batch(self, random: np.random.Generator) -> list[Tensor]:
        chosen, stride = (
            random.integers(len(self._examples), size=self._preset.batch_size),
            self.network.stride,
        )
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

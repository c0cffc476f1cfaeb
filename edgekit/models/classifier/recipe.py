"""Training a classifier: from nothing, from a pretrained backbone, or back to its dense accuracy."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.arrays import Array
from edgekit.errors import EdgekitError
from edgekit.models.classifier.network import Network
from edgekit.models.classifier.samples import Samples
from edgekit.models.classifier.teacher import Teacher
from edgekit.progress import ProgressDisplay
from edgekit.training import Conversion, Outcome, Schedule, Task, finish, resolve_device, sparsify, train
from edgekit.training.checkpoints import weights_digest
from edgekit.training.loop import has_bfloat16
from edgekit.training.processes import process_count
from edgekit.training.sparse import Method

_LEAST_STEPS = 200
_MOST_CALIBRATION_SAMPLES = 1024
_MOST_CALIBRATION_BYTES = 512 << 20
_SCORED_AT_ONCE = 32
_SMOOTHING = 0.1
_LABEL_WEIGHT_WITH_A_TEACHER = 0.1


@dataclass(frozen=True)
class Recipe:
    """What is None depends on whether the model is pretrained."""

    method: Method | None = None
    steps: int | None = None
    batch_size: int = 64
    learning_rate: float | None = None
    keep_dense: tuple[str, ...] = ()
    paired: bool = False
    quantise: bool = False
    shift: float = 1.0
    distil: bool = True
    flip: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        if self.batch_size < 2 or not (self.learning_rate is None or 0 < self.learning_rate < math.inf):
            raise EdgekitError("training needs at least 2 samples in a batch, and a learning rate above 0")

    def schedule(self, is_pretrained: bool, samples: int, device: torch.device) -> Schedule:
        optimiser: Literal["adamw", "sgd"] = "adamw" if is_pretrained else "sgd"
        passes, rate, weight_decay = (15, 3e-4, 0.0) if is_pretrained else (30, 0.2, 1e-3)
        usual_steps = max(passes * samples // (self.batch_size * process_count()), _LEAST_STEPS)
        return Schedule(
            usual_steps if self.steps is None else self.steps,
            self.learning_rate or rate,
            optimiser,
            weight_decay,
            warm_up=0.05,
            cool_down=0.7,
            most_gradient_norm=10,
            scorings=5,
            seed=self.seed,
            autocast=has_bfloat16(device),
        )


def fit(
    network: Network,
    recipe: Recipe,
    samples: Samples,
    held_out: Samples | None = None,
    checkpoint: Path | None = None,
    *,
    device: str = "cpu",
    progress: ProgressDisplay | None = None,
) -> tuple[Outcome, Conversion]:
    """Leaves the module plain, on the CPU, with its last weights. `held_out` is only reported on."""
    module, method = network.module, recipe.method or ("fixed" if network.is_pretrained else "srste")
    schedule = recipe.schedule(network.is_pretrained, len(samples), resolve_device(device))
    settings = {name: str(value) for name, value in vars(recipe).items() if not hasattr(schedule, name)}
    settings |= {
        "method": method,
        "the data's digest": samples.digest,
        "the model's digest": weights_digest(module),
    }
    if samples.steps is not None:
        module.to(memory_format=torch.channels_last)
    teacher = Teacher(module) if network.knows_classes and recipe.distil else None
    is_solved = network.is_pretrained and not (checkpoint and checkpoint.exists())
    conversion = sparsify(
        module,
        None,
        method,
        keep_dense=recipe.keep_dense,
        shift=recipe.shift,
        paired=recipe.paired,
        quantise=recipe.quantise,
        calib=first_inputs(samples)[0] if is_solved else None,
        progress=progress,
    )

    def loss(values: Tensor, labels: Tensor) -> Tensor:
        inputs = samples.as_input(values)
        if teacher is None:
            return functional.cross_entropy(module(inputs), labels, label_smoothing=_SMOOTHING)
        scores, difference = teacher.lesson(module, conversion.sparse, inputs)
        return difference + _LABEL_WEIGHT_WITH_A_TEACHER * functional.cross_entropy(scores, labels)

    task = Task(
        module,
        partial(samples.draw, recipe.batch_size, recipe.flip),
        loss,
        score=None if held_out is None else lambda: 100 * float(hits(module, held_out).mean()),
        keeps_last=True,
        settings=settings,
    )
    outcome = train(task, schedule, checkpoint, device=device, progress=progress)
    finish(module)
    module.cpu()
    return outcome, conversion


@torch.no_grad()
def hits(module: nn.Module, samples: Samples) -> Array:
    """For each sample, whether its class gets the highest score."""
    device = next(module.eval().parameters()).device
    parts = (samples.part(start, _SCORED_AT_ONCE) for start in range(0, len(samples), _SCORED_AT_ONCE))
    return np.concatenate([(module(x.to(device)).argmax(1).cpu() == labels).numpy() for x, labels in parts])


def first_inputs(samples: Samples) -> tuple[Array, Array]:
    """As many as export needs, and their labels."""
    count = min(_MOST_CALIBRATION_SAMPLES, max(_MOST_CALIBRATION_BYTES // (4 * samples.values[0].size), 2))
    inputs, labels = samples.shuffled().part(0, count)
    return inputs.contiguous().numpy(), labels.numpy()

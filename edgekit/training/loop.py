"""The one training loop."""

import copy
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from edgekit.errors import EdgekitError
from edgekit.progress import ProgressDisplay
from edgekit.training import processes
from edgekit.training.checkpoints import another_run, load_checkpoint, save_checkpoint
from edgekit.training.masks import FixedMasks, check_prunable
from edgekit.training.soap import Soap
from edgekit.training.sparse import decay_pruned_weights, freeze_masks

_SECONDS_PER_CHECKPOINT = 60


def _sgd(weights: Sequence[Tensor], lr: float, weight_decay: float) -> torch.optim.Optimizer:
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in weights if weight.ndim > 1], "weight_decay": weight_decay},
        {"params": [weight for weight in weights if weight.ndim <= 1]},
    ]
    return torch.optim.SGD(groups, lr, momentum=0.9, nesterov=True)


_OPTIMISERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": torch.optim.AdamW,
    "soap": Soap,
    "sgd": _sgd,
}


@dataclass(frozen=True)
class Task:
    model: nn.Module
    batch: Callable[[np.random.Generator], Sequence[Tensor]]
    """Draws all its randomness from the generator, which depends only on the seed and the step."""
    loss: Callable[..., Tensor]
    """Takes the tensors of a batch, on the model's device."""
    score: Callable[[], float] | None = None
    """On held-out data; higher is better. Without one, the last weights are kept."""
    keeps_last: bool = False
    """Whether to keep the last weights whatever the scores, as when another stage follows."""
    sparse_weights: Sequence[str] = ()
    """The names of the parameters that become 2:4."""
    settings: Mapping[str, str | int | float] = field(default_factory=dict)
    """Whatever else must be the same for a checkpoint to be resumed."""


@dataclass(frozen=True)
class Schedule:
    """The rate rises for `warm_up` of the steps, holds, and falls to zero over the last `cool_down`."""

    steps: int
    learning_rate: float
    optimiser: Literal["adamw", "soap", "sgd"] = "adamw"
    weight_decay: float = 0.0
    warm_up: float = 0.02
    cool_down: float = 0.6
    most_gradient_norm: float = 1.0
    sparse_from: float = 0.5
    """The share of the steps that are dense."""
    paired_masks: bool = False
    scorings: int = 10
    seed: int = 0
    autocast: bool = False
    """Whether the loss is worked out in bfloat16."""
    frozen_from: float = 0.9
    """The share of the steps in which the masks of `sparsify` move."""

    def __post_init__(self) -> None:
        if self.steps < 1 or self.seed < 0:
            raise EdgekitError("training needs at least one step, and a seed that is not negative")
        if self.optimiser not in _OPTIMISERS:
            raise EdgekitError(f"the optimiser is {self.optimiser!r}; choose from {', '.join(_OPTIMISERS)}")
        if not 0 < self.learning_rate < math.inf or self.scorings < 1:
            raise EdgekitError("training needs a learning rate above 0, and at least one scoring")
        if not 0 <= self.sparse_from < 1:
            raise EdgekitError(f"sparse_from is {self.sparse_from}; give a share of the steps, below 1")

    def rate(self, step: int) -> float:
        rising = (step + 1) / max(self.warm_up * self.steps, 1)
        falling = (self.steps - step) / max(self.cool_down * self.steps, 1)
        return self.learning_rate * min(rising, 1, falling)


@dataclass(frozen=True)
class Outcome:
    scores: dict[int, float]
    """By the number of steps done."""
    kept_step: int
    resumed_from: int

    def followed_by(self, later: "Outcome", after_steps: int) -> "Outcome":
        """Two stages as one run, with the later one's steps counted on from the end of this one."""
        scores = self.scores | {after_steps + step: score for step, score in later.scores.items()}
        return Outcome(scores, after_steps + later.kept_step, self.resumed_from + later.resumed_from)


def train(
    task: Task,
    schedule: Schedule,
    checkpoint: Path | None = None,
    *,
    device: str = "cpu",
    progress: ProgressDisplay | None = None,
    title: str = "Training",
) -> Outcome:
    """Leaves the model on `device`, in evaluation mode, with the weights that are kept.

    If the checkpoint exists the run goes on from it, and on a CPU ends just as an unbroken one would.
    Under `torchrun` each process draws batches of its own, and all end with the same weights.
    """
    run = _Run(task, schedule, resolve_device(device))
    if checkpoint is not None and checkpoint.exists():
        run.resume(checkpoint)
    run.synchronise()
    resumed_from, saved_at = run.done, time.monotonic()
    while run.done < schedule.steps:
        run.step()
        is_last = run.done == schedule.steps
        if is_last or run.done % math.ceil(schedule.steps / schedule.scorings) == 0:
            run.judge()
        is_due = is_last or time.monotonic() - saved_at > _SECONDS_PER_CHECKPOINT
        if checkpoint is not None and is_due and processes.is_leader():
            run.save(checkpoint)
            saved_at = time.monotonic()
        if progress is not None:
            latest = [f" (step {step} scored {score:.2f})" for step, score in run.scores.items()][-1:]
            progress(title + "".join(latest), run.done, schedule.steps)
    freeze_masks(task.model.eval())
    if task.keeps_last:
        return Outcome(run.scores, run.done, resumed_from)
    task.model.load_state_dict(run.kept_weights)
    return Outcome(run.scores, run.kept_step, resumed_from)


def resolve_device(name: str) -> torch.device:
    """The name "auto" means CUDA where torch has it. Under `torchrun`, "cuda" is the process's own GPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and "LOCAL_RANK" in os.environ:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    known = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if (name if name != "cuda" else "cuda:0") not in known:
        raise EdgekitError(f"torch has no device {name!r} here; choose from auto, {', '.join(known)}")
    return torch.device(name)


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()


class _Loss(nn.Module):
    """DistributedDataParallel averages the gradients of what it calls itself."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.model, self._task = task.model, task

    def forward(self, *batch: Tensor) -> Tensor:
        return self._task.loss(*batch)


class _Run:
    def __init__(self, task: Task, schedule: Schedule, device: torch.device) -> None:
        check_prunable(task.model, task.sparse_weights, schedule.paired_masks)
        self._task, self._schedule, self._device = task, schedule, device
        self._settings = {**asdict(schedule), **task.settings, "processes": processes.process_count()}
        self._loss: Callable[..., Tensor] = task.loss
        self._model = task.model.to(device)
        self._weights = [weight for weight in self._model.parameters() if weight.requires_grad]
        self._optimiser = _OPTIMISERS[schedule.optimiser](
            self._weights, lr=schedule.learning_rate, weight_decay=schedule.weight_decay
        )
        decay_pruned_weights(self._model, self._optimiser)
        self._dense_steps = int(schedule.sparse_from * schedule.steps) if task.sparse_weights else 0
        self._masks: FixedMasks | None = None
        self.done = self.kept_step = 0
        self.scores: dict[int, float] = {}
        self.kept_weights: dict[str, Tensor] = {}

    def synchronise(self) -> None:
        if processes.process_count() == 1:
            return
        processes.join(self._device)
        if processes.leaders(self.done, self._device) != self.done:
            raise EdgekitError("the processes see different checkpoints; put the output in a shared folder")
        self._loss = nn.parallel.DistributedDataParallel(_Loss(self._task), find_unused_parameters=True)

    def step(self) -> None:
        schedule = self._schedule
        if self._masks is None and self.done >= self._dense_steps:
            self._masks = FixedMasks(self._model, self._task.sparse_weights, schedule.paired_masks)
        if self.done >= schedule.frozen_from * schedule.steps:
            freeze_masks(self._model)
        random = np.random.default_rng([schedule.seed, self.done, processes.rank()])
        self._seed_torch(int(random.integers(2**63)))
        if not self._model.training:
            self._model.train()
        self._optimiser.zero_grad()
        batch = [part.to(self._device) for part in self._task.batch(random)]
        with torch.autocast(self._device.type, torch.bfloat16) if schedule.autocast else nullcontext():
            loss = self._loss(*batch)
        torch.autograd.backward(loss)
        if self._masks:
            self._masks.mask_gradients()
        if not nn.utils.clip_grad_norm_(self._weights, schedule.most_gradient_norm, foreach=True).isfinite():
            raise EdgekitError(
                f"training diverged at step {self.done + 1}; check the data, or lower the learning rate"
            )
        for group in self._optimiser.param_groups:
            group["lr"] = schedule.rate(self.done)
        self._optimiser.step()
        if self._masks:
            self._masks.mask_weights()
        self.done += 1

    def _seed_torch(self, seed: int) -> None:
        """For dropout. `torch.manual_seed` would queue a call for every absent accelerator at each step."""
        torch.default_generator.manual_seed(seed)
        if self._device.type == "cuda":
            torch.cuda.manual_seed_all(seed)

    def judge(self) -> None:
        """Weights from before the pruning are scored, but never kept."""
        is_best = True
        processes.follow_leader(self._model.buffers())  # Each has its own batch norm statistics.
        if self._task.score is not None:
            self._model.eval()
            with torch.no_grad():
                self.scores[self.done] = processes.leaders(float(self._task.score()), self._device)
            best = self.scores.get(self.kept_step, math.nan)
            is_best = math.isnan(best) or self.scores[self.done] > best
        if is_best and self._masks:
            self.kept_step, self.kept_weights = self.done, copy.deepcopy(self._model.state_dict())

    def save(self, path: Path) -> None:
        state = {
            "model": self._model.state_dict(),
            "optimiser": self._optimiser.state_dict(),
            "record": (self.done, self.scores, self.kept_step, self.kept_weights),
        }
        save_checkpoint(path, self._settings, state)

    def resume(self, path: Path) -> None:
        state = load_checkpoint(path, self._settings)
        try:
            self._model.load_state_dict(state["model"])
            self._optimiser.load_state_dict(state["optimiser"])
        except (RuntimeError, ValueError) as error:
            raise another_run(path, "its model has other weights") from error
        self.done, self.scores, self.kept_step, self.kept_weights = state["record"]

"""Winning back accuracy without labels: the compressed network is trained to give the source's results.

The solver fits one layer at a time, so no layer learns what those after it can make use of. Masks and
activation scales stay as they are.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np
import onnx_ir as ir
import torch
from torch import nn

from edgekit.calibration.ranges import channel_moments
from edgekit.calibration.running import Values, in_parallel
from edgekit.data import Dataset
from edgekit.export.assembly import Draft
from edgekit.export.correction import Correction
from edgekit.export.solver import Weights
from edgekit.export.units import Unit, find_units
from edgekit.graph.nodes import attribute, name_of, operand
from edgekit.graph.slicing import nodes_between
from edgekit.progress import ProgressDisplay
from edgekit.runtime.threads import default_threads
from edgekit.torchgraph import GraphModule

_BATCH = 8
_STEP = 7e-4
"""How far one step moves a channel, in its standard deviations. Ten times more undoes the solver's work."""
_WARM_UP_STEPS = 10
_MOST_PASSES = 100
_STATISTICS_SAMPLES = 32
_FEATURE_WEIGHT = 4.0
"""A feature map has far more values than the outputs, so its gradient is the less noisy."""
_STAGE = "Recovering accuracy"


@dataclass(frozen=True)
class Recovery:
    source: ir.Model
    data: Dataset
    seconds: float
    progress: ProgressDisplay

    def __post_init__(self) -> None:
        """Fails now, and not after the solver has run, if the model cannot be trained."""
        GraphModule(self.source, _targets(self.source.graph))(
            {k: torch.tensor(v) for k, v in self.data[0].inputs.items()}
        )

    def __call__(self, weights: Mapping[str, Weights], scales: Mapping[str, float]) -> dict[str, Weights]:
        draft = Draft(
            self.source, [name for name in weights if weights[name].form.precision == "int8"], scales
        )
        graph, units = draft.model.graph, find_units(self.source.graph)
        for name, solved in weights.items():
            draft.install(name, replace(solved, matrix=solved.real, scales=None), always_biased=True)
        corrections = self._corrections(units, weights)
        slots = {name: _slots(unit) for name, unit in find_units(graph).items() if name in corrections}
        threads = torch.get_num_threads()
        torch.set_num_threads(default_threads())
        try:
            self._train(draft.model, {slots[name]: correction for name, correction in corrections.items()})
        finally:
            torch.set_num_threads(threads)
        return {**weights, **{name: correction.applied() for name, correction in corrections.items()}}

    def _corrections(
        self, units: Mapping[str, Unit], weights: Mapping[str, Weights]
    ) -> dict[str, Correction]:
        trained = [units[name] for name in weights if not attribute(units[name].layer.node, "transA", 0)]
        axes = {name_of(value): unit.channel_axis for unit in trained for value in (unit.source, unit.biased)}
        moments = channel_moments(
            self.source, axes, self.data.select(range(min(len(self.data), _STATISTICS_SAMPLES)))
        )
        return {
            unit.name: Correction(
                unit.layer,
                weights[unit.name],
                moments[name_of(unit.source)],
                np.sqrt(moments[name_of(unit.biased)][1]),
            )
            for unit in trained
        }

    def _train(self, draft: ir.Model, corrections: Mapping[tuple[str, str], Correction]) -> None:
        device, targets = "cuda" if torch.cuda.is_available() else "cpu", _targets(self.source.graph)
        teacher, student = (GraphModule(model, targets).to(device) for model in (self.source, draft))
        optimiser = torch.optim.Adam(
            nn.ModuleList(corrections.values()).to(device).parameters(), eps=1e-12, fused=True
        )
        started, most_steps = time.monotonic(), _MOST_PASSES * len(self.data) // _BATCH + _WARM_UP_STEPS
        totals = dict.fromkeys(targets, 1e-30)
        for step, calls in enumerate(self._batches(most_steps), 1):
            done = max((time.monotonic() - started) / self.seconds, step / most_steps)
            self.progress(_STAGE, min(int(100 * done), 100), 100)
            if done >= 1:
                break
            optimiser.param_groups[0]["lr"] = _STEP * min(step / _WARM_UP_STEPS, 1 - done)
            fed = {
                name: tensor
                for names, c in corrections.items()
                for name, tensor in zip(names, c(), strict=True)
            }
            loss = torch.zeros((), device=device)
            for call in calls:
                inputs = {name: torch.tensor(array, device=device) for name, array in call.items()}
                wanted, found = teacher(inputs), student(inputs | fed)
                for name, weight in targets.items():
                    error = (found[name] - wanted[name]).square().sum()
                    # Each error counts against its own running mean, since they come at any scale.
                    totals[name] += error.item()
                    loss = loss + weight * error * step / totals[name]
            torch.autograd.backward(loss)
            optimiser.step()
            optimiser.zero_grad()

    def _batches(self, count: int) -> Iterator[list[Values]]:
        """Each as one call if the model takes it, or else as a call for each sample."""
        views = self.data.with_crops(count * _BATCH)
        order = islice(cycle(range(len(views))), count * _BATCH)
        samples = in_parallel(lambda position: views[position].inputs, order)
        first_axes = {value.shape[0] if value.shape else 1 for value in self.source.graph.inputs}
        is_batched = len(first_axes) == 1 and not isinstance(first_axes.pop(), int)
        while calls := list(islice(samples, _BATCH)):
            is_even = len({tuple(array.shape for array in call.values()) for call in calls}) == 1
            yield [_joined(calls)] if is_batched and is_even else calls


def _joined(calls: Sequence[Values]) -> Values:
    return {name: np.concatenate([call[name] for call in calls]) for name in calls[0]}


def _slots(unit: Unit) -> tuple[str, str]:
    """The names of its weight and its bias."""
    node, add = unit.layer.node, unit.bias_add
    bias = operand(node, 2) if add is None else operand(add, 1 - add.inputs.index(node.outputs[0]))
    return name_of(operand(node, 1)), name_of(bias)


def _targets(graph: ir.Graph) -> dict[str, float]:
    """The values to match, with their weights: what the last layers write, and the feature map before them.

    What follows those layers, such as decoding boxes, has no weights to learn and often no gradient.
    """
    units = find_units(graph).values()
    earlier = nodes_between(graph, (), [unit.source for unit in units])
    last = [unit for unit in units if unit.layer.node not in earlier]
    maps = [
        value
        for node in earlier
        for value in node.outputs
        if value.dtype == ir.DataType.FLOAT and value.shape and any(size != 1 for size in value.shape[2:])
    ]
    return {name_of(unit.result): 1 / len(last) for unit in last} | {
        name_of(m): _FEATURE_WEIGHT for m in maps[-1:]
    }

"""Teaching a pruned network to do what it did when it was dense."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from edgekit.training.sparse.layer import MaskedLayer

_TEMPERATURE = 2.0
_FEATURE_WEIGHT = 10.0
_MOST_FEATURES = 6


class Teacher:
    """A copy of the network. Its answers carry what it learnt from data that is no longer at hand."""

    def __init__(self, network: nn.Module) -> None:
        self._network = copy.deepcopy(network).eval().requires_grad_(False)

    def lesson(self, student: nn.Module, layers: Sequence[str], inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The student's scores, and how far they and a few layers' inputs are from the teacher's."""
        for module in student.modules():  # Dropout and a batch's own statistics would only add noise.
            module.training = isinstance(module, MaskedLayer)
        layers = layers[:: -math.ceil(len(layers) / _MOST_FEATURES) or 1]
        with _inputs_of(self._network, layers) as wanted, _inputs_of(student, layers) as found:
            if next(self._network.parameters()).device != inputs.device:
                self._network.to(inputs.device)
            answers, scores = self._network(inputs), student(inputs)
        given, taught = ((each.float() / _TEMPERATURE).log_softmax(1) for each in (scores, answers))
        loss = _TEMPERATURE**2 * functional.kl_div(given, taught, reduction="batchmean", log_target=True)
        for name in filter(wanted.__contains__, found):
            error, size = (found[name] - wanted[name]).square().mean(), wanted[name].square().mean()
            loss = loss + _FEATURE_WEIGHT / len(found) * error / (size + 1e-12)
        return scores, loss


@contextmanager
def _inputs_of(network: nn.Module, layers: Sequence[str]) -> Iterator[dict[str, Tensor]]:
    inputs: dict[str, Tensor] = {}
    with ExitStack() as hooks:
        for name in layers:

            def keep(_: nn.Module, arguments: tuple[Any, ...], name: str = name) -> None:
                inputs.update(zip([name], arguments, strict=False))

            hooks.enter_context(network.get_submodule(name).register_forward_pre_hook(keep))
        yield inputs

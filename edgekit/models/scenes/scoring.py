"""A torch network's recall, by the same calls as an engine's."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch

from edgekit.arrays import Array
from edgekit.models.scenes.batches import View
from edgekit.models.scenes.network import SceneNetwork
from edgekit.tasks.scenes.annotations import Scene
from edgekit.tasks.scenes.decoding import OUTPUTS
from edgekit.tasks.scenes.interface import Mode
from edgekit.tasks.scenes.recall import Hits, find_hits


@torch.no_grad()
def run_network(
    network: SceneNetwork, inputs: dict[str, Array], view: View | None = None
) -> dict[str, Array]:
    """Like `Engine.run`. A `view` of the scene saves running the detector."""
    device = next(network.parameters()).device
    tensors = {name: torch.from_numpy(array).to(device) for name, array in inputs.items()}
    if view is None or view.pyramid is None or view.detected is None:
        outputs = network(**tensors)
    else:
        pyramid = replace(view.pyramid, table=view.pyramid.table.to(device))
        detected = view.detected[0].to(device), view.detected[1].to(device)
        outputs = network.relate(pyramid, detected, tensors.get("boxes"), tensors.get("labels"))
    return {name: output.cpu().numpy() for name, output in zip(OUTPUTS, outputs, strict=False)}


def network_hits(
    network: SceneNetwork, scenes: Sequence[Scene], mode: Mode, views: Callable[[Scene], View] | None = None
) -> list[Hits]:
    interface = network.interface
    return [
        find_hits(
            interface.find(
                partial(run_network, network, view=views(scene) if views else None),
                *interface.given(scene, mode),
            ),
            scene,
        )
        for scene in scenes
        if len(scene.relations)
    ]

"""Crowds of red squares, and counters for them."""

import json

import numpy as np
from PIL import Image

from edgekit.bundle import Preprocessing
from edgekit.bundle.manifest import StatedTask
from tests.support.bundles import save_bundle
from tests.support.graphs import GraphBuilder

HEAD = 4
"""A square's side."""
INPUTS = np.random.default_rng(0).standard_normal((4, 3, 64, 64), np.float32)


def crowd(height, width, count, seed=0):
    """A BGR frame in which no two squares touch, and their centres."""
    across = width // (2 * HEAD)
    places = np.random.default_rng(seed).choice(across * (height // (2 * HEAD)), count, replace=False)
    corners = 2 * HEAD * np.stack([places % across, places // across], 1)
    frame = np.full((height, width, 3), 40, np.uint8)
    for x, y in corners:
        frame[y : y + HEAD, x : x + HEAD] = 0, 0, 255
    return frame, corners + HEAD / 2


def save_crowds(folder, counts, size=(64, 96), missed=0):
    """`missed` more heads are labelled than drawn."""
    (folder / "images").mkdir(parents=True)
    table = {}
    for number, count in enumerate(counts):
        frame, heads = crowd(*size, count, seed=1000 * count + number)
        Image.fromarray(frame[..., ::-1]).save(folder / "images" / f"{number}.png")
        table[f"{number}.png"] = heads.tolist() + [[1, 1]] * missed
    (folder / "points.json").write_text(json.dumps(table))
    return folder


def red_counter(path, **changes):
    """An exact counter at a scale of one: red less green, added up over each cell."""
    graph, weight = GraphBuilder(), np.zeros((1, 3, 8, 8), np.float32)
    weight[0, 0], weight[0, 1] = 1 / HEAD**2, -1 / HEAD**2
    graph.node("Conv", graph.input("image", [1, 3, 64, 96]), weight, strides=[8, 8], name="density")
    steps = Preprocessing(height=64, width=96, fit="letterbox", color="rgb", scale=1 / 255)
    fields = {"preprocessing": steps.model_copy(update=changes), "task": StatedTask(name="crowd")}
    return save_bundle(path, graph.model({"density": [1, 1, 8, 12]}), **fields)


def edge_network():
    """Untrained, but with an attention that depends on the picture."""
    import timm
    import torch

    from edgekit.models.crowd.attention import VariationalAttention
    from edgekit.models.crowd.edge import EdgeNetwork
    from edgekit.models.crowd.presets import PRESETS

    torch.manual_seed(0)
    network = EdgeNetwork(timm.create_model("resnet18", channels=(64, 128, 8, 8), zero_init_last=False))
    network.attention = VariationalAttention(network.channels, PRESETS["edge"].preprocessing)
    torch.nn.init.normal_(network.attention.gates.weight)
    return network.eval()


def edge_graph():
    """With its convolutions already 2:4, which spares the solver's time."""
    import onnx_ir as ir

    from edgekit.models.crowd.presets import preset_named
    from edgekit.models.crowd.training import crowd_graph
    from edgekit.training.masks import FixedMasks

    network, steps = edge_network(), preset_named("edge", size=(64, 64)).preprocessing
    wide = [name for name, weight in network.named_parameters() if weight.ndim == 4 and weight.shape[1] > 3]
    FixedMasks(network, wide, paired=False)
    return ir.serde.serialize_model(crowd_graph(network, steps))

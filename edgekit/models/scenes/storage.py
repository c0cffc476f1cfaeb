"""A network as its weights file, and as its ONNX graph."""

import json
from pathlib import Path

import numpy as np
import onnx_ir as ir
import safetensors
import safetensors.torch
import torch
from pydantic import TypeAdapter

from edgekit.arrays import Array
from edgekit.bundle.plain import CLASS_NAMES_KEY, PREPROCESSING_KEY
from edgekit.errors import EdgekitError, ModelError
from edgekit.export.frontends.foreign import first_line, quietly
from edgekit.export.frontends.tracing import confirm_graph, program_to_onnx
from edgekit.graph.simplify import simplify
from edgekit.models.scenes.detector import Detector
from edgekit.models.scenes.network import SceneNetwork, make_head
from edgekit.models.scenes.prior import count_triplets
from edgekit.models.scenes.recipe import Recipe
from edgekit.tasks.scenes.annotations import Vocabulary
from edgekit.tasks.scenes.decoding import OUTPUTS
from edgekit.tasks.scenes.interface import TASK
from edgekit.training.outputs import state_task


def weights_metadata(network: SceneNetwork) -> dict[str, str]:
    """All that `load_network` needs besides the weights."""
    recipe = TypeAdapter(Recipe).dump_json(network.recipe).decode()
    return {"recipe": recipe, "names": network.interface.vocabulary.model_dump_json()}


def load_network(path: Path) -> SceneNetwork:
    """The torch model of a NAME.safetensors that training wrote, in evaluation mode."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            stated = file.metadata() or {}
        recipe = TypeAdapter(Recipe).validate_json(stated["recipe"])
        vocabulary, state = Vocabulary.model_validate_json(stated["names"]), safetensors.torch.load_file(path)
        has_pictures = any(name.startswith("detector.") for name in state)
        detector = (
            Detector(recipe.sizes.detector, len(vocabulary.objects), pretrained=False)
            if has_pictures
            else None
        )
        head = make_head(recipe, count_triplets([], vocabulary), has_pictures)
        network = SceneNetwork(recipe, vocabulary, detector, head)
        network.load_state_dict(state)
    except (OSError, KeyError, ValueError, RuntimeError, EdgekitError, safetensors.SafetensorError) as error:
        raise ModelError(
            f"cannot read {path} as a scene graph model ({first_line(error)}); "
            "give the .safetensors file that `edgekit train` wrote"
        ) from error
    return network.eval()


def onnx_graph(network: SceneNetwork) -> ir.Model:
    """For one scene, with every shape static, and checked against torch. The network moves to the CPU."""
    interface = network.interface
    random, slots = np.random.default_rng(0), interface.slots
    arrays: dict[str, Array] = {
        "image": random.standard_normal(network.recipe.preprocessing.shape, np.float32),
        "boxes": np.sort(random.random((1, slots, 2, 2), np.float32), 2).reshape(1, slots, 4),
        "labels": random.integers(len(interface.vocabulary.objects), size=(1, slots), dtype=np.int32),
    }
    example = {name: arrays[name] for name in interface.inputs}
    network.to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
    with quietly(), torch.no_grad():
        tensors = {name: torch.from_numpy(array) for name, array in example.items()}
        model = program_to_onnx(torch.export.export(network, (), tensors))
        expected = [output.numpy() for output in network(**tensors)]
    for value, name in zip(model.graph.outputs, (*OUTPUTS, "proposals"), strict=False):
        value.name = name
    with quietly():  # Learned queries make the first stage constant, which the optimiser remarks on.
        model = simplify(model)
    confirm_graph(model, example, expected)
    model.graph.name = network.recipe.model
    state_task(model, TASK, interface.vocabulary)
    model.metadata_props[CLASS_NAMES_KEY] = json.dumps(interface.vocabulary.objects)
    if interface.steps:
        model.metadata_props[PREPROCESSING_KEY] = interface.steps.model_dump_json()
    return model

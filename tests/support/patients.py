"""Made-up patients, whose disease shows only in what they are asked."""

import numpy as np
import onnx

FINDINGS = np.random.default_rng(0).integers(41, size=(32, 14), dtype=np.int32)
"""Inputs for `untrained_graph`."""
SIGNS = {
    "Cold": ["Sneezing", "Sore throat", "Runny nose"],
    "Flu": ["Fever", "Chills", "Aches"],
    "Asthma": ["Wheezing", "Tight chest", "Short breath"],
}


def patients(count, seed=0):
    random, cases = np.random.default_rng(seed), []
    for disease in random.choice(list(SIGNS), count).tolist():
        signs = random.permutation(SIGNS[disease])[: random.integers(2, 4)].tolist()
        implicit = ({"Rash": False} if random.random() < 0.3 else {}) | dict.fromkeys(signs, True)
        cases.append({"disease": disease, "explicit": {"Cough": True}, "implicit": implicit})
    return cases


def untrained_graph():
    import torch

    from edgekit.graph.io import serialize
    from edgekit.models.diagnosis.network import Diaformer
    from edgekit.models.diagnosis.recipe import PRESETS
    from edgekit.models.diagnosis.training import step_graph
    from edgekit.tasks.diagnosis.vocabulary import Vocabulary

    torch.manual_seed(0)
    vocabulary = Vocabulary(diseases=tuple(SIGNS), symptoms=tuple("abcdefghij"), slots=14)
    network = Diaformer(PRESETS["edge"].size, len(vocabulary.symptoms), len(vocabulary.diseases))
    return onnx.load_from_string(serialize(step_graph(network, vocabulary)))

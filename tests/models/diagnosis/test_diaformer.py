"""Diaformer against a plain reading of the method: torch's own encoder layer, run once for each prefix."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from edgekit.errors import DataError
from edgekit.models.diagnosis.loss import batch_loss, synchronous_loss
from edgekit.models.diagnosis.network import Diaformer, Size
from edgekit.models.diagnosis.recipe import PRESETS, fit, preset_named
from edgekit.models.diagnosis.sequences import CodedCase, Mechanisms, make_batch
from edgekit.models.diagnosis.step import Step
from edgekit.models.diagnosis.training import hold_out, vocabulary_of
from edgekit.tasks.diagnosis.cases import Case, Cases
from edgekit.tasks.diagnosis.dialogue import as_rows
from edgekit.tasks.diagnosis.vocabulary import Vocabulary

WORDS = Vocabulary(diseases=("x", "y", "z"), symptoms=tuple("abcdefghijkl"), slots=14)
END = len(WORDS.symptoms)
CASES = [
    Case(disease="y", explicit={"a": True, "c": False}, implicit={"b": True, "e": False, "g": True}),
    Case(disease="x", explicit={"d": True}),
    Case(disease="z", explicit={}),
    Case(disease="z", explicit={"f": False}, implicit={"a": True}),
    Case(disease="x", explicit={"l": True}, implicit=dict.fromkeys("abcdefghi", True)),
]


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    made = Diaformer(Size(2, 16, 2, 24, 0), END, 3).eval().requires_grad_(False)
    for weight in made.parameters():
        weight.add_(0.2 * torch.randn_like(weight))
    return made


def plain_layer(block):
    layer = nn.TransformerEncoderLayer(16, 2, 24, 0, "gelu")
    layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias = block.project.weight, block.project.bias
    layer.self_attn.out_proj, layer.linear1, layer.linear2 = block.mix, block.widen, block.narrow
    layer.norm1, layer.norm2 = block.first_norm, block.second_norm
    return layer


def plain_logits(network, explicit, answers):
    """Of the diseases and of the questions, after these (symptom, state) pairs."""
    rows = [
        (network.questions if state else network.denied)[WORDS.symptoms.index(name)]
        + network.states[int(not state)]
        + network.types[int(place >= len(explicit))]
        for place, (name, state) in enumerate([*explicit.items(), *answers])
    ]
    tokens, count = network.norm(torch.stack([*rows, *network.specials])), len(rows)
    places = range(count + 2)
    sees = [[k == q or k < len(explicit) or k < min(q, count) for k in places] for q in places]
    for block in network.blocks:
        tokens = plain_layer(block)(tokens, ~torch.tensor(sees))
    return network.diagnose(tokens[-2]), network.questions @ network.ask(tokens[-1]) + network.ask_bias


def plain_loss(network, case, mechanisms, random):
    def question(order, step):
        powers = plain_logits(network, case.explicit, order[:step])[1].double().exp()
        coming = order[step:] if mechanisms.synchronous else order[step : step + 1]
        right = [WORDS.symptoms.index(name) for name, _ in coming] or [END]
        rest = powers.sum() - powers[right].sum()
        return -np.mean([math.log(powers[at] / (powers[at] + rest)) for at in right])

    count = len(case.implicit)
    orders = [list(case.implicit.items()) for _ in range(1 + mechanisms.repeats if count > 1 else 1)]
    for order in orders[not mechanisms.shuffle :]:
        random.shuffle(order)
    later = sum(question(order, step) for order in orders for step in range(1, count))
    later += question(orders[0], count) if count else 0
    disease = plain_logits(network, case.explicit, orders[0])[0].log_softmax(0)[
        WORDS.diseases.index(case.disease)
    ]
    return -float(disease) + (question(orders[0], 0) + later / (mechanisms.repeats + 1)) / 3


@pytest.mark.parametrize("name", [name for name in PRESETS if name.startswith("edge")])
def test_the_packed_loss_is_that_of_each_prefix_run_alone(network, name):
    mechanisms, random = PRESETS[name].mechanisms, np.random.default_rng(1)
    expected = np.mean([plain_loss(network, case, mechanisms, random) for case in CASES])
    batch = make_batch(
        [CodedCase.of(case, WORDS) for case in CASES], END, mechanisms, np.random.default_rng(1)
    )
    assert float(batch_loss(network, *batch)) == pytest.approx(expected, rel=1e-5)


def test_the_exported_step_sees_what_training_saw(network):
    findings = [
        (*WORDS.codes(case.explicit, were_asked=False), *WORDS.codes(case.implicit, were_asked=True))
        for case in CASES
    ]
    outputs = Step(network, WORDS.slots).run({"findings": as_rows(findings, WORDS.slots)})
    for at, case in enumerate(CASES):
        diseases, questions = plain_logits(network, case.explicit, list(case.implicit.items()))
        np.testing.assert_allclose(outputs["diseases"][at], diseases, atol=1e-4)
        np.testing.assert_allclose(outputs["questions"][at], questions, atol=1e-4)


def test_right_questions_do_not_compete():
    losses = synchronous_loss(torch.tensor([[6.0, 2, 1, 1]]).log(), torch.tensor([[1.0, 1, 0, 0]]))
    assert float(losses) == pytest.approx(-(math.log(6 / 8) + math.log(2 / 4)) / 2)


@pytest.mark.parametrize(("shuffle", "orders"), [(True, 6), (False, 1)])
def test_shuffling_draws_every_order(shuffle, orders):
    case = CodedCase.of(CASES[0], WORDS)
    mechanisms = Mechanisms(shuffle, repeats=0)
    random = np.random.default_rng(0)
    assert len({str(make_batch([case], END, mechanisms, random).codes) for _ in range(60)}) == orders


def test_the_reference_has_the_published_size_and_takes_a_step():
    preset = preset_named("reference", 24_000)
    assert (preset.schedule.steps, preset.batch_size) == (225_000, 16)
    preset = replace(preset, schedule=replace(preset.schedule, steps=1))
    trained, outcome = fit(preset, WORDS, CASES[:2], CASES[1:2])
    assert sum(weight.numel() for weight in trained.parameters()) == pytest.approx(21e6, rel=0.02)
    assert outcome.kept_step == 1


def test_held_out_cases_are_not_trained_on():
    cases, held_out = hold_out(range(100))
    assert (len(held_out), sorted(cases + held_out)) == (15, list(range(100)))


def test_the_vocabulary_holds_listed_names_and_the_longest_case():
    found = Cases(tuple(CASES * 2), ("w",), ("m",))
    assert vocabulary_of(found) == Vocabulary(diseases=tuple("wxyz"), symptoms=tuple("abcdefghilm"), slots=14)
    assert vocabulary_of(found, 10).slots == 10
    with pytest.raises(DataError, match="a case has 10 symptoms"):
        vocabulary_of(found, 9)

"""The gate's search, on a made-up network whose loss is known for every plan."""

from types import SimpleNamespace

import pytest

from edgekit.export.gate import Gate
from edgekit.export.solver import Form

NAMES = [f"layer{index}" for index in range(20)]


class Network:
    """Compressor and judge. Up to `fits` layers may be pruned, if they were solved for that very plan."""

    has_rich_data = True
    source_forms = dict.fromkeys(NAMES, Form("fp32", "dense"))

    def __init__(self, fits):
        self.fits, self.solved = fits, []

    def survey(self, forms):
        pass

    def pruning_harms(self, forms):
        return {name: [1.0] for name in forms}

    def harm(self, forms):
        return 1e-3

    def solve(self, chosen, spares):
        self.solved.append(self.assemble(chosen))

    def assemble(self, forms, recovery=None):
        return sum(form.sparsity != "dense" for form in forms.values())

    def judge(self, pruned, stage):
        load = (pruned + 0.6 * abs(self.solved[-1] - pruned)) / self.fits if self.solved else pruned / 10
        return SimpleNamespace(load=load, passes=load <= 1, summary="")


@pytest.fixture(autouse=True)
def every_layer_can_be_pruned(monkeypatch):
    monkeypatch.setattr("edgekit.export.gate.sparser_patterns", lambda *_: ["2:4"])


def chosen(network):
    layers = {name: SimpleNamespace(name=name, macs=10**6, sparsity="dense") for name in NAMES}
    options = SimpleNamespace(target="any", sparse24=True, min_sparse=0.0)
    return Gate(network, network, layers, options, "int8", can_prune=True).choose().model


def test_a_solve_that_fails_is_followed_by_one_that_fits():
    network = Network(fits=13)
    assert chosen(network) == 12
    assert network.solved == [16, 12]


def test_a_solve_that_passes_is_the_only_one():
    network = Network(fits=17)
    assert chosen(network) == 16
    assert network.solved == [16]

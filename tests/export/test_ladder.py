import pytest

from edgekit.export.ladder import Ladder, Option
from edgekit.export.search import highest_passing
from edgekit.export.solver import Form

FLOAT, DENSE, SPARSE = Form("fp32", "dense"), Form("int8", "dense"), Form("int8", "2:4")


def options(macs, narrowing, pruning):
    return [
        Option(FLOAT, 0, 0),
        Option(DENSE, narrowing, 7 * macs),
        Option(SPARSE, narrowing + pruning, 7.25 * macs),
    ]


LAYERS = {"large": options(100, 0.1, 4), "small": options(1, 0.1, 1), "touchy": options(10, 900, 2)}


def test_pruning_goes_by_harm_per_saving_and_is_undone_before_precision():
    ladder = Ladder(LAYERS, lambda pruned: True, narrow_all=True)
    assert set(ladder.forms(ladder.floor).values()) == {DENSE}
    assert [change.layer for change in ladder.changes[ladder.floor :]] == ["large", "small", "touchy"]


def test_a_layer_that_int8_ruins_can_stay_in_float_while_others_are_pruned():
    ladder = Ladder(LAYERS, lambda pruned: True, narrow_all=False)
    assert ladder.forms(ladder.top - 2) == {"large": SPARSE, "small": SPARSE, "touchy": FLOAT}


def test_the_floor_prunes_the_least_harmful_layer_that_is_enough():
    ladder = Ladder(LAYERS, bool, narrow_all=False)
    assert ladder.forms(ladder.floor) == {"large": FLOAT, "small": SPARSE, "touchy": FLOAT}


@pytest.mark.parametrize("load_of", [lambda h: h / 500, lambda h: 0.5 + h / 900, lambda h: (h / 300) ** 3])
def test_the_search_ends_close_under_the_budget_in_few_trials(load_of):
    ladder = Ladder({str(n): options(1, 0, n) for n in range(1, 60)}, lambda pruned: True, narrow_all=True)
    tried = []

    def load_at(rung):
        tried.append(rung)
        return load_of(ladder.harms[rung])

    rung = highest_passing(ladder, load_at, ladder.top, trials=8)
    assert 0.7 < load_of(ladder.harms[rung]) <= 1
    assert len(tried) <= 8


@pytest.mark.parametrize("load", [1.01, float("inf")])
def test_the_search_gives_up_only_at_the_floor(load):
    ladder, tried = Ladder(LAYERS, bool, narrow_all=False), []
    assert highest_passing(ladder, lambda rung: tried.append(rung) or load, ladder.top, trials=2) is None
    assert tried[-1] == ladder.floor

from dataclasses import replace

import pytest

from edgekit.models.fusion.pairs import Pair
from tests.support.scenes import scene

torch = pytest.importorskip("torch")
pytest.importorskip("cv2")

from edgekit.models.fusion.recipe import fit, preset_named  # noqa: E402
from edgekit.models.fusion.reference import ReferenceNetwork  # noqa: E402

PAIRS = [Pair("", *scene(64, 64, seed), green_mean=0.2) for seed in range(4)]


def small(name, steps):
    preset = replace(preset_named(name, steps), side=32, batch_size=2)
    if name == "reference":
        schedule = replace(preset.schedule, learning_rate=3e-3)
        return replace(preset, network=lambda: ReferenceNetwork((8, 8, 8)), schedule=schedule)
    return preset


@pytest.mark.parametrize("name", ["edge", "reference"])
def test_training_moves_every_weight_and_raises_the_score(name):
    preset = small(name, 30)
    torch.manual_seed(0)
    untrained = preset.network()
    network, outcome = fit(preset, PAIRS[1:], PAIRS[:1])
    scores = list(outcome.scores.values())
    assert max(scores) > scores[0] + 0.1
    unmoved = [
        name
        for (name, before), after in zip(untrained.named_parameters(), network.parameters(), strict=True)
        if torch.equal(before, after)
        and "squeeze" not in name
        and "excite" not in name  # A ReLU may be dead.
    ]
    assert not unmoved


def test_a_finished_run_resumes_and_a_fresh_one_ignores_what_is_left_of_it(tmp_path):
    def run(steps):
        return fit(small("edge-no-nir", steps), PAIRS[1:], PAIRS[:1], tmp_path / "run.ckpt")

    (first, _), (again, outcome) = run(2), run(2)
    assert outcome.resumed_from == 3
    assert torch.equal(first.head.weight, again.head.weight)
    (tmp_path / "run.ckpt").unlink()
    fresh, outcome = run(3)
    assert outcome.resumed_from == 0
    assert not torch.equal(first.head.weight, fresh.head.weight)

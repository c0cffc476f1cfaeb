from dataclasses import replace

import numpy as np
import pytest
import torch

pytest.importorskip("gymnasium")

from edgekit.errors import EdgekitError
from edgekit.models.control import learning
from edgekit.models.control.learning import fit
from edgekit.models.control.recipe import recipe_named
from edgekit.models.control.replay import Replay
from edgekit.tasks.control.simulator import Step
from tests.support.policies import linear_controller
from tests.support.worlds import PENDULUM, TOY

BRIEF = replace(recipe_named("edge", steps=60), width=8, batch=8, replay=40, scorings=3, scored_episodes=1)


def test_it_learns_the_known_best_policy():
    recipe = replace(
        recipe_named("edge", steps=700), random_steps=200, width=32, batch=64, learning_rate=5e-3
    )
    controller, outcome = fit(TOY, recipe)
    pushes = [controller.act(np.float32([500 + 100 * place, 7]))[0] for place in (-0.6, 0, 0.6)]
    assert pushes == pytest.approx([13.2, 12, 10.8], abs=0.3)
    assert outcome.scores[outcome.kept_step] == max(outcome.scores.values())
    assert controller.spread[1] == 1


def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path, monkeypatch):
    pytest.importorskip("mujoco")

    def interrupt(stage, done, total):
        if 42 < done < total:
            raise KeyboardInterrupt

    monkeypatch.setattr(learning, "_SECONDS_PER_CHECKPOINT", -1)
    with pytest.raises(KeyboardInterrupt):
        fit(PENDULUM, BRIEF, tmp_path / "broken.ckpt", progress=interrupt)
    resumed, unbroken = (fit(PENDULUM, BRIEF, tmp_path / f"{name}.ckpt")[1] for name in ("broken", "whole"))
    assert resumed.resumed_from > 42
    assert replace(resumed, resumed_from=0) == unbroken
    ends = [torch.load(tmp_path / f"{name}.ckpt")["parts"][:2] for name in ("broken", "whole")]
    torch.testing.assert_close(*ends, atol=0, rtol=0)
    with pytest.raises(EdgekitError, match=r"epsilon was 0\.005 and is now 0"):
        fit(PENDULUM, replace(BRIEF, epsilon=0), tmp_path / "whole.ckpt")


def test_divergence_is_an_error():
    with pytest.raises(EdgekitError, match="diverged at step"):
        fit(TOY, replace(BRIEF, epsilon=1e38, learning_rate=1e10))


def test_the_replay_keeps_the_newest_steps_and_gives_them_in_the_networks_units():
    replay, units = Replay(2, 1, 1), linear_controller([1.0], 10, 14, mean=100.0)
    for number in range(3):
        replay.add(Step([100 + number], [11 + number], -number, [101 + number], has_failed=number == 2))
    batch = replay.draw(20, np.random.default_rng(0), units)
    assert torch.column_stack(batch).unique(dim=0).tolist() == [[1, 0, -1, 2, 1], [2, 0.5, -2, 3, 0]]

import re
from importlib.resources import files

import numpy as np
import onnx
import pytest

pytest.importorskip("gymnasium")
pytest.importorskip("torch")
pytest.importorskip("mujoco")

import gymnasium
import mujoco

import edgekit
from edgekit.errors import DataError, InputError, ModelError
from edgekit.tasks.control import Policy
from edgekit.tasks.control.grid import Grid, GridOptions, Robustness, measure_robustness
from edgekit.tasks.control.heat_map import draw_heat_map
from edgekit.tasks.control.rollouts import ClosedLoopExam
from edgekit.tasks.control.simulator import Simulator
from tests.support.graphs import channel_means
from tests.support.policies import balancer, graph_of, random_controller
from tests.support.worlds import PENDULUM, TOY

LOW, HIGH = [-0.1, 10.1], [0.7, 14.3]


@pytest.fixture
def saved(tmp_path):
    def save(model):
        onnx.save(model, tmp_path / "policy.onnx")
        return tmp_path / "policy.onnx"

    return save


def trajectory(simulator, steps=8):
    episode = simulator.episode(lambda _: simulator.high / 30, seed=0)
    return np.array([step.following for step, _ in zip(episode, range(steps), strict=False)])


@pytest.mark.parametrize("backend", ["cpu", "onnxruntime"])
def test_the_policy_acts_as_torch_does_and_stays_in_range(saved, backend):
    controller = random_controller(5, LOW, HIGH)
    observations = np.random.default_rng(1).normal(size=(40, 5)) * np.geomspace(1, 1e6, 40)[:, None]
    with Policy(edgekit.load(saved(graph_of(controller)), backend, threads=1)) as policy:
        actions = np.array([policy(row) for row in observations])
        assert policy([1, 2, 3, 4, 5]).dtype == np.float32
    np.testing.assert_allclose(actions, controller.act(np.float32(observations)), atol=1e-5)
    assert ((actions >= np.float32(LOW)) & (actions <= np.float32(HIGH))).all()


def test_the_policy_refuses_what_is_not_an_observation(saved):
    with Policy(saved(graph_of(balancer()))) as policy:
        for value in (np.nan, -np.inf, 1e300):
            with pytest.raises(InputError, match="check the sensors"):
                policy([0, value, 0, 0])
        for wrong in (np.zeros(5), np.zeros((1, 4)), list("abcd"), None):
            with pytest.raises(InputError, match="expected 4 numbers"):
                policy(wrong)


def test_another_kind_of_model_is_no_policy(saved):
    model = channel_means()
    with pytest.raises(ModelError, match="not a control model"):
        Policy(saved(model))
    model.metadata_props.extend(graph_of(balancer()).metadata_props)
    with pytest.raises(ModelError, match="a policy takes one float32 row"):
        Policy(saved(model))


def test_the_exported_policy_balances_as_long_as_torch(saved):
    controller = balancer()
    with Policy(saved(graph_of(controller))) as policy, Simulator(PENDULUM) as simulator:
        for mass, is_solved in ((1, True), (12, False)):
            simulator.perturb(mass, 1, "joints")
            expected = simulator.episode_return(controller.act, 0)
            assert simulator.episode_return(policy, 0) == pytest.approx(expected, rel=0.02)
            assert (expected == 1000) == is_solved


def test_a_perturbed_pendulum_moves_as_one_that_was_built_so(tmp_path, monkeypatch):
    text = (files("gymnasium") / "envs/mujoco/assets/inverted_pendulum.xml").read_text()
    nominal, spec = mujoco.MjModel.from_xml_string(text), mujoco.MjSpec.from_string(text)
    spec.compiler.inertiafromgeom = False
    for name in ("cart", "pole"):
        body, was = spec.body(name), nominal.body(name)
        body.explicitinertial, body.mass = True, 2.5 * was.mass[0]
        body.inertia, body.ipos, body.iquat = was.inertia, was.ipos, was.iquat
    spec.compile()
    (tmp_path / "heavy.xml").write_text(re.sub('damping="1"', 'damping="3"', spec.to_xml()))
    heavy = gymnasium.envs.registration.EnvSpec(
        "Heavy-v0", gymnasium.spec(PENDULUM).entry_point, kwargs={"xml_file": str(tmp_path / "heavy.xml")}
    )
    monkeypatch.setitem(gymnasium.registry, heavy.id, heavy)
    with Simulator(PENDULUM) as simulator, Simulator(heavy.id) as built:
        before = trajectory(simulator)
        simulator.perturb(7, 7, "joints")
        simulator.perturb(2.5, 3, simulator.usual_friction)
        np.testing.assert_allclose(trajectory(simulator), trajectory(built), atol=1e-5)
        assert not np.allclose(trajectory(simulator), before, atol=1e-2)
        simulator.perturb(1, 9, "contacts")
        np.testing.assert_array_equal(trajectory(simulator), before)


def test_contact_friction_alone_moves_a_hopper():
    with Simulator("Hopper-v5") as simulator:
        before = trajectory(simulator, 40)
        simulator.perturb(1, 0.01, simulator.usual_friction)
        assert simulator.usual_friction == "contacts"
        assert not np.allclose(trajectory(simulator, len(before))[-1], before[-1], atol=1e-2)


def test_running_out_of_time_is_not_failing():
    with Simulator(TOY) as toy, Simulator(PENDULUM) as pendulum:
        assert [step.has_failed for step in toy.episode(lambda _: toy.high, 0)] == [False] * 10
        assert list(pendulum.episode(lambda _: pendulum.high, 0))[-1].has_failed
        with pytest.raises(DataError, match="not a MuJoCo task"):
            toy.perturb(2, 1, "joints")


def test_each_return_lands_in_its_own_cell(monkeypatch):
    with Simulator(PENDULUM) as simulator:
        cells, seeds = [], []
        monkeypatch.setattr(
            simulator, "perturb", lambda mass, friction, _: cells.append(10 * mass + friction)
        )
        monkeypatch.setattr(simulator, "episode_return", lambda _, seed: seeds.append(seed) or cells[-1])
        found = measure_robustness(None, simulator, GridOptions(mass="3:2", friction="0:4", cells=2))
    assert (found.cell_means.tolist(), found.nominal.value) == ([[20, 24], [30, 34]], 11)
    assert len(set(seeds)) == len(seeds)


def test_the_figures_and_the_picture_of_a_hand_worked_grid():
    returns = np.array([[[0, 20], [30, 50]], [[90, 110], [80, 100]]], float)
    found = Robustness(Grid([1, 2], [1, 2], "joints"), np.array([99.0, 101]), returns, solved_at=95)
    assert (found.mean.value, found.worst_decile, found.solved_percent) == (60, 10, 25)
    assert found.mean.high - 60 == pytest.approx(1.96 * 5, abs=1e-3)  # The root of 200 / 8.
    grey = draw_heat_map(found, "title").convert("L")
    corners = [grey.getpixel(place) for place in ((92, 102), (152, 102), (152, 66), (92, 66))]
    assert corners == sorted(set(corners))


def test_the_exam_counts_a_loss_whatever_the_sign_of_the_return():
    with Simulator(TOY) as simulator:
        scorer = ClosedLoopExam(TOY, simulator).scorer
    assert (scorer([100, 300], [90, 290])([0, 1]), scorer([-200], [-210])([0])) == (95, 95)

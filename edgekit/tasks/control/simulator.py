"""A Gymnasium environment, whose masses and friction can be scaled if it is one of MuJoCo's."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from edgekit.arrays import Array
from edgekit.errors import DataError, EdgekitError, install_line

Act: TypeAlias = Callable[[Array], Array]
FrictionOf: TypeAlias = Literal["contacts", "joints"]

_STEPS_IF_UNLIMITED = 1000


class Step(NamedTuple):
    observation: Array
    action: Array
    reward: float
    following: Array
    has_failed: bool
    """Whether the task itself ended. Running out of time does not count."""


class Simulator:
    def __init__(self, name: str) -> None:
        """`name` is a Gymnasium id, or `module:id` for one that importing the module registers."""
        self._environment = environment = _make(name)
        self.name: str = environment.spec.id
        self.family: str = environment.spec.name
        self.solved_at: float | None = environment.spec.reward_threshold
        self.most_steps: int = environment.spec.max_episode_steps or _STEPS_IF_UNLIMITED
        (self.observation_size,) = environment.observation_space.shape
        self.low: Array = environment.action_space.low.astype(np.float32)
        self.high: Array = environment.action_space.high.astype(np.float32)
        model = getattr(environment.unwrapped, "model", None)
        self.is_mujoco = hasattr(model, "geom_friction")
        self._model: Any = model
        self._nominal = {
            field: getattr(model, field).copy()
            for field in ("body_mass", "geom_friction", "pair_friction", "dof_damping", "dof_frictionloss")
            if self.is_mujoco
        }

    @property
    def usual_friction(self) -> FrictionOf:
        """Where nothing can touch, as in the pendulums, contact friction would change nothing."""
        can_touch = self.is_mujoco and (self._model.geom_contype.any() or self._model.npair)
        return "contacts" if can_touch else "joints"

    def perturb(self, mass: float, friction: float, friction_of: FrictionOf) -> None:
        """Multiplies the nominal values, whatever was set before. Inertias stay as they are."""
        if not self.is_mujoco:
            if (mass, friction) != (1, 1):
                raise DataError(f"{self.name} is not a MuJoCo task, so its mass and friction must stay 1")
            return
        import mujoco

        rubbing = {
            "contacts": ("geom_friction", "pair_friction"),
            "joints": ("dof_damping", "dof_frictionloss"),
        }
        factors = {"body_mass": mass} | dict.fromkeys(rubbing[friction_of], friction)
        for field, nominal in self._nominal.items():
            getattr(self._model, field)[:] = factors.get(field, 1) * nominal
        mujoco.mj_setConst(self._model, self._environment.unwrapped.data)  # Subtree masses and the like.

    def episode(self, act: Act, seed: int) -> Iterator[Step]:
        return islice(self._steps(act, seed), self.most_steps)

    def episode_return(self, act: Act, seed: int) -> float:
        return sum(step.reward for step in self.episode(act, seed))

    def check_fits(self, observation_size: int, action_size: int) -> None:
        if (observation_size, action_size) != (self.observation_size, len(self.low)):
            raise DataError(
                f"{self.name} has observations of {self.observation_size} and actions of {len(self.low)}, "
                f"and the policy has {observation_size} and {action_size}; name its own environment"
            )

    def __enter__(self) -> "Simulator":
        return self

    def __exit__(self, *_: object) -> None:
        self._environment.close()

    def _steps(self, act: Act, seed: int) -> Iterator[Step]:
        observation, is_over = np.array(self._environment.reset(seed=seed)[0], np.float32), False
        while not is_over:
            action = act(observation)
            following, reward, has_failed, is_late, _ = self._environment.step(action)
            following = np.array(following, np.float32)
            if not np.isfinite(following.sum() + reward):
                raise DataError(f"{self.name} gave an observation or a reward that is NaN or infinite")
            yield Step(observation, action, float(reward), following, bool(has_failed))
            observation, is_over = following, has_failed or is_late


def _make(name: str) -> Any:
    try:
        import gymnasium
    except ImportError as error:
        raise EdgekitError(
            f"simulating needs gymnasium, which is not installed; {install_line('control')}"
        ) from error
    try:
        environment: Any = gymnasium.make(name, disable_env_checker=True)
    except gymnasium.error.DependencyNotInstalled as error:
        raise EdgekitError(
            f"{name} needs a missing package ({error}); for MuJoCo, {install_line('control')}"
        ) from error
    except (gymnasium.error.Error, ImportError, ValueError) as error:
        raise DataError(
            f"cannot make the Gymnasium environment {name!r} ({error}); "
            "give an id such as InvertedPendulum-v5"
        ) from error
    observations, actions = spaces = environment.observation_space, environment.action_space
    are_flat = all(isinstance(space, gymnasium.spaces.Box) and len(space.shape) == 1 for space in spaces)
    if not (are_flat and actions.dtype.kind == "f" and actions.is_bounded()):
        environment.close()
        raise DataError(
            f"{name} observes {observations} and takes {actions}; "
            "choose an environment with flat Box spaces, and continuous actions within bounds"
        )
    return environment

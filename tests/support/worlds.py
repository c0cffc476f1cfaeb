"""A toy environment whose best policy is known."""

import gymnasium
import numpy as np

TOY = "Centring-v0"
PENDULUM = "InvertedPendulum-v5"


class Centring(gymnasium.Env):
    """Push a point to 0. A push shows in the reward only a step later, and the units are awkward."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Box(10, 14, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1)
        return self.observation(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = -10 * abs(self.place)
        self.place = np.clip(self.place + (action[0] - 12) / 2, -2, 2)
        return self.observation(), reward, False, False, {}

    def observation(self):
        return np.array([500 + 100 * self.place, 7])


gymnasium.register(TOY, Centring, max_episode_steps=10)

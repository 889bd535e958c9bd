"""Small envs whose observations say exactly what happened."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Counter(gym.Env):
    """Observes (tag, step of the episode, a random number fixed at reset) and ends after `length` steps."""

    def __init__(self, tag=0.0, length=5, jitter=0):
        self.observation_space = spaces.Box(-1e6, 1e6, (3,))
        self.action_space = spaces.Discrete(2)
        self.reconfigure(tag, length, jitter)

    def reconfigure(self, tag=0.0, length=5, jitter=0):
        self.tag, self.length, self.jitter = tag, length, jitter

    def _seen(self):
        return np.array([self.tag, self.clock, self.draw], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock, self.draw = 0, self.np_random.random()
        return self._seen(), {}

    def step(self, action):
        self.clock += 1
        return self._seen(), 1.0, self.clock >= self.length + int(self.draw * self.jitter), False, {}


class Nested(gym.Env):
    """Dict and Tuple spaces on both sides. The reward is the sum of the action that arrived."""

    def __init__(self, reach=1.0, width=2, choices=3):
        pair = spaces.Tuple((spaces.Discrete(4), spaces.MultiBinary(2)))
        self.observation_space = spaces.Dict(position=spaces.Box(-reach, reach, (width,)), pair=pair)
        self.action_space = spaces.Tuple((spaces.Discrete(choices), spaces.Box(-reach, reach, (width,))))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        return (
            self.observation_space.sample(),
            float(action[0] + action[1].sum()),
            self.np_random.random() < 0.2,
            False,
            {},
        )

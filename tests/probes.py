"""An env and agents that show exactly what the runner did."""

import gymnasium as gym
import numpy as np

from crl_envs import ContinualRLAgent
from crl_envs.curriculum import AbstractCurriculum

EVENTS = ("block_start", "task_start", "task_variant_start", "task_variant_end", "task_end", "block_end")


class Counting(gym.Env):
    """Observes [seed, resets, t] and pays t. An episode lasts `lengths[seed % len(lengths)]` steps."""

    observation_space = gym.spaces.Box(0, 2**62, (3,), np.int64)
    action_space = gym.spaces.Discrete(2)
    steps = opened = 0

    def __init__(self, lengths, times_out=False):
        self.lengths, self.times_out, self.resets = lengths, times_out, -1
        Counting.opened += 1

    def reset(self, *, seed=None, options=None):
        self.own_seed = self.own_seed if seed is None else seed % 2**62
        self.resets, self.t = self.resets + 1, 0
        return np.array([self.own_seed, self.resets, 0]), {}

    def step(self, action):
        Counting.steps += 1
        self.t += 1
        over = self.t >= self.lengths[self.own_seed % len(self.lengths)]
        seen = np.array([self.own_seed, self.resets, self.t])
        return seen, float(self.t), over and not self.times_out, over and self.times_out, {}

    def close(self):
        Counting.opened -= 1


def plain(value):
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


class Recorder(ContinualRLAgent):
    """Always plays 1, and keeps every call. `made` holds the instances, the newest last."""

    made = []

    def __init__(self, *args):
        super().__init__(*args)
        self.events, self.batches = [], []
        Recorder.made.append(self)

    def choose_actions(self, observations):
        self.events.append(["choose_actions", plain(observations)])
        return [None if item is None else 1 for item in observations]

    def receive_transitions(self, transitions):
        self.events.append(["receive_transitions", plain(transitions)])
        self.batches.append(transitions)

    @property
    def announcements(self):
        return [event for event in self.events if event[0] in EVENTS]

    @property
    def transitions(self):
        return [item for batch in self.batches for item in batch if item is not None]


for _name in EVENTS:
    setattr(Recorder, _name, lambda self, *args, _name=_name: self.events.append([_name, *args]))


def curriculum_of(*blocks):
    class Listed(AbstractCurriculum):
        def learn_blocks_and_eval_blocks(self):
            return blocks

    return Listed

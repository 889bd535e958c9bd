"""The floor of every comparison: uniformly random actions."""

import copy
from typing import TYPE_CHECKING, Any

from gymnasium import Space, spaces
from gymnasium.vector.utils import batch_space

from crl_envs.agent import ContinualRLAgent
from crl_envs.batches import Batch, arrays_in
from crl_envs.seeding import derive_seed

if TYPE_CHECKING:
    from crl_envs.runner.metered_env import MeteredEnv

_AHEAD = 1 << 16


class _Sampler:
    """Batches of random actions from a generator of its own."""

    def __init__(self, space: Space[Any], count: int, seed: int) -> None:
        self._space, self._count = copy.deepcopy(space), count
        self._batched = batch_space(space, count)
        self._batched.seed(seed)
        self._ahead: list[Any] = []

    def __call__(self) -> Batch:
        space, rng = self._space, self._batched.np_random
        shape = (max(1, min(256, _AHEAD // self._count)), self._count, *(space.shape or ()))
        if not self._ahead:
            if isinstance(space, spaces.Discrete):
                self._ahead = list(space.start + rng.integers(space.n, size=shape))
            elif isinstance(space, spaces.Box) and space.dtype.kind == "f" and space.is_bounded():
                self._ahead = list(rng.uniform(space.low, space.high, shape).astype(space.dtype))
            else:
                return self._batched.sample()
        return self._ahead.pop()


class RandomAgent(ContinualRLAgent):
    def __init__(self, rng_seed: int, *args: Any) -> None:
        super().__init__(rng_seed, *args)
        self._evaluating: dict[int, _Sampler] = {}
        self._lessons = 0

    def learn(self, envs: "MeteredEnv") -> None:
        self._lessons += 1
        sample = _Sampler(self.action_space, envs.num_envs, derive_seed(self.rng_seed, "learn", self._lessons))
        while not envs.finished:
            envs.tick(sample())

    def act(self, observations: Batch, task_id: int) -> Batch:
        count = len(arrays_in(observations)[0])
        if count not in self._evaluating:
            self._evaluating[count] = _Sampler(self.action_space, count, derive_seed(self.rng_seed, "act"))
        return self._evaluating[count]()

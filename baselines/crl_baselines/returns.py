"""Advantages and returns of a rollout, and the scaling of its rewards."""

from typing import Any, NamedTuple

import numpy as np

from crl_baselines import kernels
from crl_baselines.kernels import Array
from crl_baselines.networks.autograd import Network, take
from crl_baselines.rollout import Rollout
from crl_envs.batches import Batch


class RewardScale:
    """Divides rewards by the running deviation of the discounted return, and clips them at 10."""

    def __init__(self, num_envs: int, gamma: float) -> None:
        # A prior variance of 1, worth a single step, keeps the first rewards from being blown up.
        self._gamma, self._returns, self._moments = gamma, np.zeros(num_envs), np.array([1.0, 0.0, 1.0])

    def __call__(self, rewards: Array, terminated: Array, truncated: Array, live: Array) -> Array:
        """All have the axes tick and copy."""
        return kernels.scale_rewards(rewards, terminated, truncated, live, self._gamma, self._returns, self._moments)

    def state_dict(self) -> dict[str, Any]:
        return {"returns": self._returns, "moments": self._moments}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._returns[:], self._moments[:] = state["returns"], state["moments"]


class Targets(NamedTuple):
    """What a policy gradient needs of each real step. An action is a row of floats."""

    observations: Batch
    actions: Array
    log_probs: Array
    advantages: Array
    returns: Array


def targets_of(rollout: Rollout, rewards: Array, network: Network, gamma: float, gae_lambda: float) -> Targets:
    """Evaluate a whole rollout in one pass. Only a termination ends the return: a timeout, a boundary and the end of
    the rollout are followed by the value of what the step observed."""
    steps, rows, task = rollout.steps, rollout.rows, rollout.task_id
    policy, values, log_std = network.predict(rows.observations, task)
    ends = kernels.open_ends(steps.terminated, steps.truncated, steps.live)
    open_rows = ends.ravel().nonzero()[0]
    end_values = network.values(take(rows.next_observations, open_rows), task) if len(open_rows) else values[:0]
    advantages = kernels.generalized_advantages(
        rewards, values.reshape(ends.shape), end_values, ends, steps.terminated, steps.live, gamma, gae_lambda
    ).ravel()
    actions = rows.actions.astype(np.float32).reshape(len(values), -1)
    log_probs = kernels.log_probabilities(policy, log_std, actions)
    targets = Targets(rows.observations, actions, log_probs, advantages, advantages + values)
    return targets if rollout.all_live else Targets(*take(targets, steps.live.ravel()))

"""The losses in torch, each paired with its closed form."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution, Independent, Normal, kl_divergence
from torch.nn import functional

from crl_baselines import kernels


class Outputs(NamedTuple):
    """What a model says about a batch. A part that the model lacks is empty."""

    policy: Tensor
    """Logits, the means of continuous actions, or Q-values, with a row for each observation."""
    values: Tensor
    log_std: Tensor
    """One number for each dimension of a continuous action, or a row of them for each observation."""

    @property
    def distribution(self) -> Distribution:
        if self.log_std.numel() == 0:
            return Categorical(logits=self.policy, validate_args=False)
        return Independent(Normal(self.policy, self.log_std.exp(), validate_args=False), 1, validate_args=False)


class Objective(NamedTuple):
    """`loss` takes `Outputs` and further arguments. `closed_form` takes them all as arrays, and gives the same value
    with its gradient for each output."""

    loss: Callable[..., Tensor]
    closed_form: Callable[..., tuple[Any, ...]]


def policy_gradient(
    outputs: Outputs,
    actions: Tensor,
    old_log_probs: Tensor,
    advantages: Tensor,
    returns: Tensor,
    clip_range: float,
    normalize: bool,
    ent_coef: float,
    vf_coef: float,
) -> Tensor:
    """PPO's clipped loss (Schulman et al., 2017) or, with a `clip_range` of 0, A2C's (Mnih et al., 2016)."""
    distribution = outputs.distribution
    log_probs = distribution.log_prob(actions if outputs.log_std.numel() else actions[:, 0])
    if normalize and len(advantages) > 1:
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    if clip_range:
        ratios = (log_probs - old_log_probs).exp()
        gains = torch.min(advantages * ratios, advantages * ratios.clamp(1 - clip_range, 1 + clip_range))
    else:
        gains = advantages * log_probs
    bonus: Tensor = ent_coef * distribution.entropy()
    return vf_coef * functional.mse_loss(outputs.values, returns) - (gains + bonus).mean()


def temporal_difference(outputs: Outputs, actions: Tensor, targets: Tensor) -> Tensor:
    """DQN's Huber loss (Mnih et al., 2015)."""
    return functional.smooth_l1_loss(outputs.policy.gather(1, actions[:, None])[:, 0], targets)


def cloning(
    outputs: Outputs, policy: Tensor, values: Tensor, log_std: Tensor, policy_coef: float, value_coef: float
) -> Tensor:
    """CLEAR's terms (Rolnick et al., 2019): the divergence from a stored policy, and the error from stored values."""
    if log_std.numel():
        divergence = kl_divergence(Outputs(policy, values, log_std).distribution, outputs.distribution).mean()
    else:
        logs, old_logs = outputs.policy.log_softmax(1), policy.log_softmax(1)
        divergence = functional.kl_div(logs, old_logs, reduction="batchmean", log_target=True)
    if outputs.values.numel() == 0:
        return policy_coef * divergence
    return policy_coef * divergence + value_coef * functional.mse_loss(outputs.values, values)


POLICY_GRADIENT = Objective(policy_gradient, kernels.policy_gradient)
TEMPORAL_DIFFERENCE = Objective(temporal_difference, kernels.temporal_difference)
CLONING = Objective(cloning, kernels.cloning)

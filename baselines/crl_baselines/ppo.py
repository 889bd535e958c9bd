"""Proximal policy optimisation (Schulman et al., 2017) for vector observations and discrete actions."""

from dataclasses import dataclass
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from crl_envs.agent import ContinualRLAgent
from crl_envs.batches import Batch
from crl_envs.errors import AgentError
from crl_envs.runner.metered_env import MeteredEnv


@dataclass(frozen=True)
class PPOSettings:
    n_steps: int = 64
    n_epochs: int = 4
    batch_size: int = 256
    learning_rate: float = 2e-3
    gamma: float = 0.98
    gae_lambda: float = 0.9
    clip_range: float = 0.2
    ent_coef: float = 0.01
    vf_coef: float = 0.5
    max_grad_norm: float = 0.5


def _network(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs))


class PPOAgent(ContinualRLAgent):
    def __init__(self, *args: Any, settings: PPOSettings) -> None:
        super().__init__(*args)
        if not isinstance(self.action_space, spaces.Discrete) or len(self.observation_space.shape or ()) != 1:
            raise AgentError("ppo needs vector observations and discrete actions")
        torch.set_num_threads(1)
        inputs = spaces.flatdim(self.observation_space)
        self.settings, self.actor, self.critic = (
            settings,
            _network(inputs, int(self.action_space.n)),
            _network(inputs, 1),
        )
        self.weights = [*self.actor.parameters(), *self.critic.parameters()]
        self.optimizer = torch.optim.Adam(self.weights, settings.learning_rate, eps=1e-5, fused=True)

    @torch.no_grad()
    def act(self, observations: Batch, task_id: int) -> Batch:
        return self.actor(torch.from_numpy(observations)).argmax(1).numpy()

    def learn(self, envs: MeteredEnv) -> None:
        while not envs.finished:
            self._update(*self._rollout(envs))

    @torch.no_grad()
    def _rollout(self, envs: MeteredEnv) -> list[Tensor]:
        steps: list[tuple[Tensor, ...]] = []
        while len(steps) < self.settings.n_steps and not envs.finished:
            seen = torch.from_numpy(envs.observations)
            actions = self.actor(seen).softmax(1).multinomial(1)[:, 0]
            tick = envs.tick(actions.numpy())
            live = torch.ones(envs.num_envs, dtype=torch.bool) if tick.live is None else torch.from_numpy(tick.live)
            steps.append((seen, actions, live, *map(torch.from_numpy, tick[1:5])))
        seen, actions, live, rewards, terminated, truncated, reached = map(torch.stack, zip(*steps, strict=True))
        values, gamma = self.critic(seen)[..., 0], self.settings.gamma
        advantages = (rewards.float() + gamma * self.critic(reached)[..., 0] * ~terminated - values) * live
        decay = gamma * self.settings.gae_lambda * ~(terminated | truncated)
        for index in reversed(range(len(steps) - 1)):
            advantages[index] += decay[index] * advantages[index + 1]
        chances = self.actor(seen).log_softmax(2).gather(2, actions[..., None])[..., 0]
        return [item[live] for item in (seen, actions, chances, advantages, advantages + values)]

    def _update(self, seen: Tensor, actions: Tensor, chances: Tensor, advantages: Tensor, targets: Tensor) -> None:
        s = self.settings
        for _ in range(s.n_epochs):
            for rows in torch.randperm(len(seen)).split(s.batch_size):
                logs, gains = self.actor(seen[rows]).log_softmax(1), advantages[rows]
                gains = (gains - gains.mean()) / (gains.std() + 1e-8) if len(rows) > 1 else gains
                ratios = (logs.gather(1, actions[rows, None])[:, 0] - chances[rows]).exp()
                loss = -torch.min(gains * ratios, gains * ratios.clamp(1 - s.clip_range, 1 + s.clip_range)).mean()
                loss += s.ent_coef * (logs.exp() * logs).sum(1).mean()
                loss += s.vf_coef * (self.critic(seen[rows])[:, 0] - targets[rows]).square().mean()
                self.optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(self.weights, s.max_grad_norm)
                self.optimizer.step()

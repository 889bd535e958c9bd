"""A lifetime as a value that can be sent to another process and played there."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crl_envs.agent import AgentFactory, ContinualRLAgent
from crl_envs.errors import AgentError
from crl_envs.record.writer import LifetimeLog
from crl_envs.runner.global_random import seed_globals
from crl_envs.runner.lifetime import Lifetime
from crl_envs.runner.naming import agent_factory, agent_name
from crl_envs.scenario.model import Scenario
from crl_envs.stream.layout import layout_of


@dataclass(frozen=True)
class Job:
    """`folder` is the lifetime's own. `seed` goes to the agent, and the envs' seeds derive from it."""

    scenario: Scenario
    agent: str | AgentFactory
    settings: Mapping[str, Any]
    seed: int
    num_envs: int
    folder: Path

    def make_agent(self) -> ContinualRLAgent:
        factory = agent_factory(self.agent, self.settings)
        seed_globals(self.seed)
        observation_space, action_space = copy.deepcopy(layout_of(self.scenario).spaces)
        agent = factory(self.seed, observation_space, action_space, self.num_envs, None)
        if not isinstance(agent, ContinualRLAgent):
            raise AgentError(f"{agent_name(self.agent)} gave {type(agent).__name__}, not a crl_envs.ContinualRLAgent")
        return agent

    def play(self) -> None:
        agent = self.make_agent()
        with LifetimeLog(self.folder) as log:
            Lifetime(self.scenario, agent, log, seed=self.seed, num_envs=self.num_envs).play()

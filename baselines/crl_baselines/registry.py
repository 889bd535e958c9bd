"""The baselines by name."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

from crl_baselines.ppo import PPOAgent, PPOSettings
from crl_envs.agent import AgentFactory
from crl_envs.errors import AgentError, unknown
from crl_envs.scenario.values import as_fields


def agent_factory(name: str, settings: Mapping[str, Any]) -> AgentFactory:
    if name != "ppo":
        raise AgentError(unknown("agent", name, ["ppo", "random"]))
    return partial(PPOAgent, settings=PPOSettings(**as_fields(settings, asdict(PPOSettings()), place="--set")))

"""Find an agent from its name: `random`, a baseline with `+plugins`, or `module:Class`."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

from crl_envs.agent import AgentFactory
from crl_envs.errors import AgentError, require, unknown
from crl_envs.importing import users_object
from crl_envs.random_agent import RandomAgent


def is_built_in(agent: str | AgentFactory) -> bool:
    """Whether the name starts with one of ours. Its plugins may still be the user's, as in `ppo+module:Plugin`."""
    return isinstance(agent, str) and ":" not in agent.partition("+")[0]


def agent_factory(agent: str | AgentFactory, settings: Mapping[str, Any]) -> AgentFactory:
    """The user's own factory gets `settings` as keyword arguments."""
    if is_built_in(agent) and agent != "random":
        factory: AgentFactory = require("crl_baselines.registry", "baselines").agent_factory(agent, settings)
        return factory
    if isinstance(agent, str):
        factory = RandomAgent if agent == "random" else users_object(agent, "agent", AgentError)
    else:
        factory = agent
    if not callable(factory):
        raise AgentError(f"expected an agent's name, class or factory, got {factory!r:.80}")
    parameters = list(inspect.signature(factory).parameters.values())
    known = [item.name for index, item in enumerate(parameters) if index >= 5 or item.kind is item.KEYWORD_ONLY]
    for name in settings:
        if name not in known and not any(item.kind is item.VAR_KEYWORD for item in parameters):
            raise AgentError(unknown("setting", name, known))
    try:
        inspect.signature(factory).bind(*range(5), **settings)
    except TypeError as error:
        arguments = "rng_seed, observation_space, action_space, num_envs, config_file"
        raise AgentError(f"{agent_name(agent)} must take ({arguments}) and its settings: {error}") from None
    return partial(factory, **settings)


def agent_name(agent: str | AgentFactory) -> str:
    if isinstance(agent, partial):
        return agent_name(agent.func)
    return agent if isinstance(agent, str) else getattr(agent, "__name__", type(agent).__name__)

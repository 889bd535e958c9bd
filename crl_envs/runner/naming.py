"""Find an agent from its name: `random`, a baseline with `+plugins`, or `module:Class`."""

import importlib
import inspect
import os
import sys
from collections.abc import Mapping
from functools import partial, reduce
from typing import Any

from crl_envs.agent import AgentFactory
from crl_envs.errors import AgentError, require, unknown
from crl_envs.random_agent import RandomAgent


def _imported(name: str) -> Any:
    module, _, attribute = name.partition(":")
    # `python -m` and scripts find modules beside them; the `crl` command should too.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return reduce(getattr, attribute.split("."), importlib.import_module(module))
    except (ModuleNotFoundError, AttributeError, ValueError) as error:
        raise AgentError(f"cannot import the agent {name!r}: {error}") from None


def agent_factory(agent: str | AgentFactory, settings: Mapping[str, Any]) -> AgentFactory:
    """The user's own factory gets `settings` as keyword arguments."""
    if isinstance(agent, str) and ":" not in agent and agent != "random":
        factory: AgentFactory = require("crl_baselines.registry", "baselines").agent_factory(agent, settings)
        return factory
    factory = RandomAgent if agent == "random" else _imported(agent) if isinstance(agent, str) else agent
    parameters = list(inspect.signature(factory).parameters.values())
    known = [item.name for index, item in enumerate(parameters) if index >= 5 or item.kind is item.KEYWORD_ONLY]
    for name in settings:
        if name not in known and not any(item.kind is item.VAR_KEYWORD for item in parameters):
            raise AgentError(unknown("setting", name, known))
    return partial(factory, **settings)


def agent_name(agent: str | AgentFactory) -> str:
    return agent if isinstance(agent, str) else getattr(agent, "__name__", type(agent).__name__)

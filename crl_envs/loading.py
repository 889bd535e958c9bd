"""Turn whatever a user passes as a scenario into a validated Scenario."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from crl_envs.backends.routing import backend_for
from crl_envs.builtin import catalogue
from crl_envs.errors import ScenarioError, located, unknown
from crl_envs.scenario.files import read_file, resolve_references
from crl_envs.scenario.model import Scenario
from crl_envs.scenario.stored import from_data
from crl_envs.scenario.written import TEXT_KEYS, from_written
from crl_envs.stream.layout import layout_of


@runtime_checkable
class ScenarioMaker(Protocol):
    """A curriculum, or anything else that can state itself as a scenario."""

    def to_scenario(self) -> Scenario: ...


ScenarioSource = Scenario | ScenarioMaker | Mapping[str, Any] | str | os.PathLike[str]


def _from_data(data: Any, default_name: str) -> Scenario:
    if isinstance(data, Mapping) and "blocks" in data:
        return from_data(data)
    return from_written(resolve_references(data), default_name, lambda task: backend_for(task).tidy(task))


def _from_mapping(source: Mapping[str, Any]) -> Scenario:
    if type(source).__module__.startswith("omegaconf"):
        from omegaconf import OmegaConf

        return _from_data(OmegaConf.to_container(source, resolve=False), "scenario")
    return _from_data(dict(source), "scenario")


def _checked(scenario: Scenario, changes: dict[str, Any]) -> Scenario:
    scenario = replace(scenario, **changes) if changes else scenario
    layout_of(scenario)
    return scenario


def _from_name(source: str | os.PathLike[str], changes: dict[str, Any]) -> Scenario:
    if isinstance(source, str) and source in catalogue():
        return _checked(catalogue()[source].build(), changes)
    path = Path(source).expanduser()
    if isinstance(source, str) and not (path.suffix or os.sep in source or path.exists()):
        raise ScenarioError(unknown("scenario", source, catalogue()))
    with located(source=str(path)):
        return _checked(_from_data(read_file(path, TEXT_KEYS), path.stem), changes)


def load_scenario(source: ScenarioSource, **changes: Any) -> Scenario:
    """A Scenario, a curriculum, a built-in name, a dict, or the path of a YAML or JSON file.

    `changes` replace fields such as `track` or `pad`. Every task's parameters, and the spaces that the tasks must
    share, are checked before this returns.
    """
    if isinstance(source, Scenario):
        return _checked(source, changes)
    if isinstance(source, str | os.PathLike):
        return _from_name(source, changes)
    if isinstance(source, Mapping):
        return _checked(_from_mapping(source), changes)
    if isinstance(source, ScenarioMaker):
        return _checked(source.to_scenario(), changes)
    raise ScenarioError(f"expected a Scenario, a curriculum, a name, a dict or a path, got {source!r:.80}")

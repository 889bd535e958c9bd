"""The versioned benchmark suite: which scenarios belong to it, their seeds, and the settings tuned for them."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from crl_envs.builtin import catalogue
from crl_envs.scenario.model import Scenario

OFFICIAL_SEEDS = tuple(range(10))
TUNING_SEEDS = tuple(range(1000, 1010))
HEADLINES = {"cartpole-5": "final_performance"}
"""Each benchmark's name, with the metric that ranks its entries."""


def is_benchmark(scenario: Scenario) -> bool:
    return scenario.name in HEADLINES and scenario.digest == catalogue()[scenario.name].build().digest


def default_lifetimes(scenario: Scenario) -> int:
    return len(OFFICIAL_SEEDS) if is_benchmark(scenario) else 1


@cache
def _tuned() -> dict[str, dict[str, dict[str, Any]]]:
    return dict(json.loads(Path(__file__).with_name("tuned.json").read_text()))


def tuned_settings(scenario: Scenario, agent: str) -> dict[str, Any]:
    """The settings chosen for a built-in agent on a benchmark's tuning seeds, if any."""
    return dict(_tuned().get(scenario.name, {}).get(agent, {})) if is_benchmark(scenario) else {}

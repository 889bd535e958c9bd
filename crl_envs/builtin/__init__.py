"""The built-in scenarios. Each module here lists its own in `SCENARIOS` and stays light to import."""

import importlib
import pkgutil
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from crl_envs.scenario.model import Scenario


class Builtin(NamedTuple):
    description: str
    build: Callable[[], Scenario]


@cache
def catalogue() -> dict[str, Builtin]:
    modules = (importlib.import_module(f"{__name__}.{item.name}") for item in pkgutil.iter_modules(__path__))
    return {name: entry for module in modules for name, entry in module.SCENARIOS.items()}

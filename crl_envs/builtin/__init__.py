"""The built-in scenarios. Each module here lists its own in `SCENARIOS`, and stays light to import."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from crl_envs.cards.card import shipped_card
from crl_envs.scenario.model import Scenario


class Builtin(NamedTuple):
    description: str
    make: Callable[[], Scenario]

    def build(self) -> Scenario:
        """The scenario with its description and, if it has none of its own, the references of its shipped card."""
        scenario = self.make()
        card = shipped_card(scenario.name)
        measured = card.references if card and card.digest == scenario.digest else {}
        return replace(scenario, description=self.description, references=scenario.references or measured)


@cache
def catalogue() -> dict[str, Builtin]:
    modules = (importlib.import_module(f"{__name__}.{item.name}") for item in pkgutil.iter_modules(__path__))
    return {name: entry for module in modules for name, entry in module.SCENARIOS.items()}

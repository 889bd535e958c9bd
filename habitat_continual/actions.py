"""What an agent can do. A task's action space is a list of these, and an action is an index into it."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from habitat_continual.options import Registry, check_positive
from habitat_continual.simulator import Simulator

DEFAULT_ACTIONS = ("move_forward", "turn_left", "turn_right")


class Action(ABC):
    ends_episode = False

    @abstractmethod
    def apply(self, sim: Simulator) -> None: ...


ACTIONS: Registry[Action] = Registry("action", Action)  # type: ignore[type-abstract]
register_action = ACTIONS.register


@register_action("move_forward")
@dataclass
class MoveForward(Action):
    metres: float = 0.25

    def __post_init__(self) -> None:
        check_positive(self, "metres")

    def apply(self, sim: Simulator) -> None:
        sim.move(self.metres)


@dataclass
class _Turn(Action):
    degrees: float = 10.0

    def __post_init__(self) -> None:
        check_positive(self, "degrees")


@register_action("turn_left")
class TurnLeft(_Turn):
    def apply(self, sim: Simulator) -> None:
        sim.turn(math.radians(self.degrees))


@register_action("turn_right")
class TurnRight(_Turn):
    def apply(self, sim: Simulator) -> None:
        sim.turn(-math.radians(self.degrees))


@register_action("stop")
class Stop(Action):
    """Ends the episode. Where a task has this action, it succeeds only if the agent stops at the goal."""

    ends_episode = True

    def apply(self, sim: Simulator) -> None:
        """The agent stays where it is."""

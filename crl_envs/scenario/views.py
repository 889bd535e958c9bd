"""Avalanche RL's view of an experience."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from crl_envs.scenario.model import Experience, Scenario


@dataclass(frozen=True)
class RLExperience:
    """An experience that knows its scenario, and its place in `train_stream` or `eval_stream`."""

    scenario: "Scenario" = field(repr=False, compare=False)
    current_experience: int
    experience: "Experience"
    is_learning_allowed: bool

    @property
    def task_label(self) -> int:
        """The task's id, which is what Avalanche calls a label."""
        return self.scenario.task_ids[self.experience.task]

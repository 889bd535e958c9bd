"""A card as data, and the cards that ship with the suite."""

import json
import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from crl_envs.errors import RecordError
from crl_envs.scenario.model import Reference

FORMAT = 1
SHIPPED = Path(__file__).with_name("shipped")


@dataclass(frozen=True)
class TaskCard:
    """Mean raw returns over the card's seeds. What was not measured is None or empty."""

    name: str
    random: float
    expert: float | None = None
    """After learning this task alone from scratch, for its first budget."""
    expert_range: list[float] = field(default_factory=list)
    """The worst and the best seed."""
    expert_curve: list[float | None] = field(default_factory=list)
    """The return while learning, in equal parts of that budget."""
    expert_auc: float | None = None
    on_others: dict[str, float] = field(default_factory=dict)
    """The expert's return on tasks by name: a row of the cross-task matrix."""
    joint: float | None = None
    """The return of one agent that learned all tasks mixed."""

    @property
    def reference(self) -> Reference | None:
        """None where there is no expert, or it is no better than random play."""
        if self.expert is None or self.expert <= self.random:
            return None
        return Reference(self.random, self.expert, self.expert_auc)

    def scaled(self, value: float | None) -> float | None:
        reference = self.reference
        return None if value is None or reference is None else (value - self.random) / (reference.expert - self.random)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


@dataclass(frozen=True)
class Card:
    scenario: str
    digest: str
    command: str
    agent: str | None
    settings: dict[str, Any]
    seeds: list[int]
    tasks: list[TaskCard]
    sequence: list[tuple[str, float | None, float | None]] = field(default_factory=list)
    """The plain agent in the stream. For each experience: its task, and the return on it just after and at the end."""
    joint_sees_identity: bool = False
    """Whether joint training added a task id that the scenario's own agents do not get."""

    @property
    def references(self) -> dict[str, Reference]:
        return {task.name: reference for task in self.tasks if (reference := task.reference)}

    @property
    def by_name(self) -> dict[str, TaskCard]:
        return {task.name: task for task in self.tasks}

    @property
    def conflict(self) -> float | None:
        """The mean normalised return of an expert on the other tasks. Near 1, one task's solution serves them all."""
        tasks = self.by_name
        pairs = [pair for task in self.tasks for pair in task.on_others.items() if pair[0] != task.name]
        return _mean(tasks[name].scaled(value) for name, value in pairs)

    @property
    def joint(self) -> float | None:
        return _mean(task.scaled(task.joint) for task in self.tasks)

    def learned(self, part: slice = slice(None)) -> float | None:
        """The plain agent's mean normalised return on a task just after learning it, over some experiences."""
        tasks = self.by_name
        return _mean(tasks[name].scaled(value) for name, value, _ in self.sequence[part])

    @property
    def retained(self) -> float | None:
        """The plain agent's mean normalised return at the end, if every task was evaluated then."""
        tasks = self.by_name
        final = [tasks[name].scaled(value) for name, value in {name: end for name, _, end in self.sequence}.items()]
        return None if None in final else _mean(final)

    def data(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        given = dict(data)
        if (version := given.pop("format", None)) != FORMAT:
            raise RecordError(f"this release reads cards of format {FORMAT}, not {version!r}")
        given["tasks"] = [TaskCard(**task) for task in given["tasks"]]
        given["sequence"] = [tuple(row) for row in given["sequence"]]
        return cls(**given)


def shipped_card(name: str) -> Card | None:
    path = SHIPPED / f"{name}.json"
    return Card.from_data(json.loads(path.read_text(encoding="utf-8"))) if path.is_file() else None

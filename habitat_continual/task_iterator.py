"""The order and the durations of a stream's tasks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from crl_envs.errors import ScenarioError, located
from crl_envs.generators.benchmark import DEFAULT_STEPS
from crl_envs.generators.draws import RandomDuration, durations, ordered
from crl_envs.scenario.model import MAX_EXPERIENCES
from crl_envs.scenario.values import as_count, as_fields, as_list


def budget_of(steps: Any, episodes: Any) -> tuple[str, Any]:
    """The unit and the value of the one that is given, if either is."""
    if steps is not None and episodes is not None:
        raise ScenarioError("give either `steps` or `episodes`; it has both")
    return ("steps", steps) if episodes is None else ("episodes", episodes)


class Turn(NamedTuple):
    task: Any
    unit: str
    budget: int


@dataclass(frozen=True)
class TaskIterator:
    """Iterates over each task's turns. All is settled by `seed`, and it keeps no clock.

    Attributes:
        tasks: registered names, mappings of `type` and options, or instances of registered classes.
        order: sequential, shuffled, reshuffled or random.
        steps, episodes: a turn's budget: a number, a list with one for each turn, or `{low: ..., high: ...}` to draw.
        turns, cycles: how many turns there are, or how many rounds of the tasks; one round by default.
        mid_episode: whether episodes carry on into the next task, where they would be truncated.
    """

    tasks: Sequence[Any] = ("point_nav",)
    _: KW_ONLY
    order: str = "sequential"
    steps: Any = None
    episodes: Any = None
    turns: int | None = None
    cycles: int | None = None
    mid_episode: bool = False
    seed: int | None = None

    def __post_init__(self) -> None:
        if self.turns is not None and self.cycles is not None:
            raise ScenarioError("give either `turns` or `cycles`; it has both")
        if budget_of(self.steps, self.episodes)[0] == "episodes" and self.mid_episode:
            raise ScenarioError("needs a budget in `steps`", "mid_episode")

    def __len__(self) -> int:
        if self.turns is not None:
            return as_count(self.turns, "turns", maximum=MAX_EXPERIENCES)
        count = len(as_list(self.tasks, "tasks"))
        return count * as_count(1 if self.cycles is None else self.cycles, "cycles", maximum=MAX_EXPERIENCES // count)

    def __iter__(self) -> Iterator[Turn]:
        (unit, duration), seed = budget_of(self.steps, self.episodes), self.seed or 0
        if isinstance(duration, Mapping):
            with located(unit):
                duration = RandomDuration(**as_fields(duration, ("low", "high"), ("low", "high")))
        tasks = ordered(self.tasks, len(self) if self.tasks else None, self.order, seed)
        budgets = durations(DEFAULT_STEPS if duration is None else duration, len(tasks), seed, unit)
        return (Turn(task, unit, budget) for task, budget in zip(tasks, budgets, strict=True))

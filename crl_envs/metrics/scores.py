"""Every score of one finished lifetime."""

import math
from collections.abc import Callable
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from crl_envs.metrics import transfer
from crl_envs.metrics.adaptation import forward_transfer_terms, mean_area, recoveries
from crl_envs.metrics.curves import binned_returns
from crl_envs.metrics.returns import (
    Cells,
    Floats,
    Ints,
    cell_means,
    cell_returns,
    grouped_means,
    mean_of_defined,
    scale_of,
    scored_tasks,
)
from crl_envs.metrics.timeline import Evaluations, Timeline
from crl_envs.record.reader import Table
from crl_envs.scenario.model import Block, Scenario


class Score(NamedTuple):
    title: str
    higher_is_better: bool = True


SCORES = {
    "final_performance": Score("Final performance"),
    "average_performance": Score("Average performance"),
    "learned_performance": Score("Learned performance"),
    "held_out_performance": Score("Held-out performance"),
    "forgetting": Score("Forgetting", False),
    "backward_transfer": Score("Backward transfer"),
    "forward_transfer": Score("Forward transfer"),
    "gem_forward_transfer": Score("Forward transfer (GEM)"),
    "isolated_forgetting": Score("Isolated forgetting", False),
    "zero_shot_transfer": Score("Zero-shot transfer"),
    "area_under_curve": Score("Area under curve"),
    "recovery_time": Score("Recovery time (steps)", False),
    "recovered_share": Score("Changes recovered from"),
    "plasticity": Score("Plasticity"),
    "plasticity_loss": Score("Plasticity loss", False),
}
Terms = Callable[[Timeline, Evaluations], Floats]


def _mean(terms: Floats) -> float:
    return float(terms.mean()) if terms.size else math.nan


class Scoring:
    """The scores of a lifetime, and what they are made from.

    A term that the scenario never measures is left out of its score. One that it measures but that has no value,
    because a budget cut every episode or the evaluation was skipped, makes the score NaN: leaving it out would bias it.
    """

    def __init__(self, scenario: Scenario, episodes: Table, checkpoints: Table, binned: Floats | None = None) -> None:
        self._binned = binned
        self.scenario, self.episodes, self.checkpoints = scenario, episodes, checkpoints
        self.scale, self.timeline = scale_of(scenario), Timeline.of(scenario, episodes)
        self.scored, self._num_tasks = np.flatnonzero(scored_tasks(scenario)), len(scenario.tasks)
        self.cells = cell_returns(episodes, len(checkpoints))

    @cached_property
    def skipped(self) -> list[tuple[int, Block]]:
        """The scenario's evaluations that a hand-written loop left out, each with its learning step."""
        blocks, played, edges = self.scenario.blocks, set(self.checkpoints["block"].tolist()), self.timeline.edges
        done = accumulate(len(block.experiences) * block.is_learning_allowed for block in blocks)
        due = zip(range(len(blocks)), blocks, done, strict=True)
        return [(edges[k], block) for index, block, k in due if not block.is_learning_allowed and index not in played]

    def _evaluations(self, cells: Cells, if_skipped: float = math.nan) -> Evaluations:
        missing = [(step, self.scenario.task_ids[e.task]) for step, block in self.skipped for e in block.experiences]
        steps, tasks = np.array(missing, np.int64).reshape(-1, 2).T
        return Evaluations.of(
            np.append(self.checkpoints["step"][cells.rows], steps),
            np.append(cells.tasks, tasks),
            np.append(cells.values, np.full(len(tasks), if_skipped)),
        )

    @cached_property
    def evaluations(self) -> Evaluations:
        return self._evaluations(self.cells._replace(values=self.scale.of(self.cells.values, self.cells.tasks)))

    @cached_property
    def measured(self) -> Evaluations:
        """0 for each task that an evaluation played, or should have."""
        return self._evaluations(self.cells._replace(values=np.zeros(len(self.cells.values))), if_skipped=0)

    @property
    def returns(self) -> Floats:
        """The mean raw return by checkpoint and task."""
        return self.cells.matrix(len(self.checkpoints), np.arange(self._num_tasks))

    @property
    def evaluated_tasks(self) -> Ints:
        """Those that have a return at some checkpoint."""
        return np.unique(self.cells.tasks[~np.isnan(self.cells.values)])

    def _over(self, terms: Terms) -> float:
        values = terms(self.timeline, self.evaluations)
        return _mean(values[~np.isnan(terms(self.timeline, self.measured))])

    def _final_by_task(self, evaluations: Evaluations) -> Floats:
        return evaluations.at(self.timeline.edges[-1:], self.scored)

    def _held_out_by_task(self, timeline: Timeline, evaluations: Evaluations) -> Floats:
        return evaluations.at(timeline.edges[-1:], np.arange(timeline.num_learned, self._num_tasks))

    def _average_performance(self) -> float:
        timeline, cells = self.timeline, self.evaluations.cells
        begun = np.zeros(self._num_tasks, np.int64)
        begun[: timeline.num_learned] = timeline.visit_edges[timeline.first_visits]
        counted = (self.evaluations.cell_steps > begun[cells.tasks]) & np.isin(cells.tasks, self.scored)
        rows, groups = np.unique(cells.rows[counted], return_inverse=True)
        return _mean(grouped_means(groups, cells.values[counted], len(rows)))

    def outcome(self, values: Floats) -> dict[str, float]:
        """The means of a measure with a value for each episode: at the end, over tasks, and in learning."""
        evaluations = self._evaluations(cell_means(self.episodes, values, len(self.checkpoints)))
        return {
            "final": float(mean_of_defined(self._final_by_task(evaluations))),
            "held_out": float(mean_of_defined(self._held_out_by_task(self.timeline, evaluations))),
            "learning": float(mean_of_defined(values[self.episodes["checkpoint"] < 0])),
        }

    @cached_property
    def curves(self) -> Floats:
        """The scaled learning curve, by experience and bin."""
        binned = binned_returns(self.scenario, self.episodes) if self._binned is None else self._binned
        return self.scale.of(binned.T, self.timeline.tasks).T

    @cached_property
    def areas(self) -> Floats:
        """Of each experience."""
        return mean_of_defined(self.curves, axis=1)

    @cached_property
    def forward_transfers(self) -> Floats:
        return forward_transfer_terms(self.scenario, self.timeline, self.scale, self.areas)

    @cached_property
    def scores(self) -> dict[str, float]:
        timeline, areas, fifth = self.timeline, self.areas, len(self.areas) // 5
        early, late = (mean_area(timeline, areas, part) for part in (slice(fifth), slice(len(areas) - fifth, None)))
        steps, recovered = recoveries(timeline, self.scale, self.curves)
        return {
            "final_performance": _mean(self._final_by_task(self.evaluations)),
            "average_performance": self._average_performance(),
            "learned_performance": self._over(transfer.learned_by_experience),
            "held_out_performance": self._over(self._held_out_by_task),
            "forgetting": self._over(transfer.forgetting_by_task),
            "backward_transfer": self._over(transfer.backward_transfer_by_task),
            "forward_transfer": _mean(self.forward_transfers),
            "gem_forward_transfer": self._over(transfer.gem_forward_transfer_by_task),
            "isolated_forgetting": self._over(transfer.isolated_forgetting_by_pair),
            "zero_shot_transfer": self._over(transfer.zero_shot_transfer_by_pair),
            "area_under_curve": mean_area(timeline, areas),
            "recovery_time": _mean(steps),
            "recovered_share": _mean(recovered),
            "plasticity": late,
            "plasticity_loss": early - late,
        }


def lifetime_scores(
    scenario: Scenario, episodes: Table, checkpoints: Table, binned: Floats | None = None
) -> dict[str, float]:
    """A value for each of `SCORES`, NaN where it is undefined. The lifetime must have finished.

    Given its `binned_returns`, `episodes` needs only the evaluations, and the last row of each experience whose
    budget is in episodes.
    """
    return Scoring(scenario, episodes, checkpoints, binned).scores

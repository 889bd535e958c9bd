"""What learning one task does to the others, from evaluations.

Each function gives the terms whose mean is the score, with NaN for a term that lacks one of its evaluations.
"""

import numpy as np

from crl_envs.metrics.returns import Floats, Ints
from crl_envs.metrics.timeline import Evaluations, Timeline


def learned_by_experience(timeline: Timeline, evaluations: Evaluations) -> Floats:
    """The value of each experience's own task at its end."""
    return evaluations.at(timeline.edges[1:], timeline.tasks)


def forgetting_by_task(timeline: Timeline, evaluations: Evaluations) -> Floats:
    """Continual World (Wolczyk et al., 2021): the value at the end of a task's last visit, less its final value.

    The task learned last counts as 0, unless there is no other term: that would claim that nothing was forgotten.
    """
    tasks = np.arange(timeline.num_learned)
    drops = evaluations.at(timeline.visit_edges[timeline.last_visits + 1], tasks)
    drops -= evaluations.at(timeline.edges[-1:], tasks)
    return np.full(len(tasks), np.nan) if np.isnan(np.delete(drops, timeline.tasks[-1:])).all() else drops


def backward_transfer_by_task(timeline: Timeline, evaluations: Evaluations) -> Floats:
    """GEM (Lopez-Paz and Ranzato, 2017): minus the forgetting, without the task learned last."""
    gains = 0.0 - forgetting_by_task(timeline, evaluations)
    gains[timeline.tasks[-1:]] = np.nan
    return gains


def gem_forward_transfer_by_task(timeline: Timeline, evaluations: Evaluations) -> Floats:
    """GEM: the value just before a task's first visit, less its value before any learning, without the first task."""
    tasks = np.arange(timeline.num_learned)
    gains = evaluations.at(timeline.visit_edges[timeline.first_visits], tasks)
    gains -= evaluations.at(timeline.edges[:1], tasks)
    gains[:1] = np.nan
    return gains


def _changes(timeline: Timeline, evaluations: Evaluations) -> tuple[Floats, Ints]:
    """The change in each learned task that is evaluated at the end of a first visit, over that visit, and by how many
    places that task is learned later than the one visited."""
    before, after = timeline.visit_edges[timeline.first_visits], timeline.visit_edges[timeline.first_visits + 1]
    cells, steps = evaluations.cells, evaluations.cell_steps
    kept = np.isin(steps, after) & (cells.tasks < timeline.num_learned)
    visited, tasks = np.searchsorted(after, steps[kept]), cells.tasks[kept]
    return cells.values[kept] - evaluations.at(before[visited], tasks), tasks - visited


def isolated_forgetting_by_pair(timeline: Timeline, evaluations: Evaluations) -> Floats:
    """CORA (Powers et al., 2022): what each earlier task loses over the first visit of a later one."""
    changes, later = _changes(timeline, evaluations)
    return 0.0 - changes[later < 0]


def zero_shot_transfer_by_pair(timeline: Timeline, evaluations: Evaluations) -> Floats:
    """CORA: what each later task gains over the first visit of an earlier one."""
    changes, later = _changes(timeline, evaluations)
    return changes[later > 0]

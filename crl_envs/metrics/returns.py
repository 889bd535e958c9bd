"""The checkpoint-by-task matrix of a lifetime, and the scores that follow from it. Undefined is NaN, never 0."""

import numpy as np
from numpy.typing import NDArray

from crl_envs.record.reader import Table
from crl_envs.scenario.model import Scenario

Floats = NDArray[np.float64]


def returns_matrix(episodes: Table, num_checkpoints: int, num_tasks: int) -> Floats:
    """Mean evaluation return by checkpoint and task, without the episodes that a budget cut."""
    rows = episodes[(episodes["checkpoint"] >= 0) & (episodes["checkpoint"] < num_checkpoints) & (episodes["cut"] == 0)]
    cells, size = rows["checkpoint"] * num_tasks + rows["task"], num_checkpoints * num_tasks
    with np.errstate(invalid="ignore"):
        means = np.bincount(cells, rows["reward"], size) / np.bincount(cells, minlength=size)
    return means.reshape(num_checkpoints, num_tasks)


def forgetting_by_task(returns: Floats, checkpoints: Table, scenario: Scenario) -> Floats:
    """Each task's return just after it was last learned, less its final return."""
    drops = np.full(len(scenario.tasks), np.nan)
    last = {scenario.task_ids[item.task]: index for index, item in enumerate(scenario.experiences)}
    for task, index in last.items():
        after = np.flatnonzero(checkpoints["experiences"] == index + 1)
        if len(after):
            drops[task] = returns[after[0], task] - returns[-1, task]
    return drops

"""A scenario and record inferred from l2logger's rows, so that tella's logs get our scores too."""

from functools import cache
from itertools import pairwise

import numpy as np

from crl_envs.metrics.l2.log import Log, regime_starts, run_starts
from crl_envs.record import layout
from crl_envs.record.reader import Table, empty_table
from crl_envs.scenario.model import Block, Experience, Scenario, Task


def inferred_record(log: Log, name: str) -> tuple[Scenario, Table, Table]:
    """Each regime is an experience, played on one copy. An episode whose length was not logged counts as one step."""
    rows, tasks = log.rows, [Task("unknown", label=label) for label in log.names]
    starts = regime_starts(rows)
    sizes, regimes = np.diff(starts, append=len(rows)), rows[starts]
    experience = cache(lambda task, size: Experience(tasks[task], episodes=size))
    experiences = list(map(experience, regimes["task"].tolist(), sizes.tolist()))
    marks = np.append(run_starts(regimes["block"], regimes["train"]), len(starts))
    learning = regimes["train"][marks[:-1]]
    spans = zip(learning, pairwise(marks), strict=True)
    scenario = Scenario(name, [Block("learn" if train else "eval", experiences[a:b]) for train, (a, b) in spans])

    blocks, learned = np.repeat(np.arange(len(learning)), np.diff(marks)), np.cumsum(regimes["train"])
    within = np.arange(len(starts)) - marks[blocks]
    episodes = empty_table(layout.EPISODES, len(rows))
    episodes["block"] = np.repeat(blocks, sizes)
    episodes["experience"] = np.repeat(np.where(regimes["train"], learned - 1, within), sizes)
    episodes["checkpoint"] = np.where(learning, layout.LEARNING, np.cumsum(~learning) - 1)[episodes["block"]]
    episodes["task"] = np.array([scenario.task_ids[task] for task in tasks])[rows["task"]]
    episodes["length"], episodes["reward"] = np.maximum(rows["length"], 1), rows["reward"]
    episodes["step"] = np.cumsum(episodes["length"] * rows["train"])
    episodes["cut"] = ~rows["complete"] | np.isnan(rows["reward"])

    firsts = marks[:-1][~learning]
    checkpoints = empty_table(layout.CHECKPOINTS, len(firsts))
    checkpoints["checkpoint"], checkpoints["block"] = np.arange(len(firsts)), blocks[firsts]
    checkpoints["experiences"], checkpoints["step"] = learned[firsts], episodes["step"][starts[firsts]]
    return scenario, episodes, checkpoints

"""Tell an agent where it is in a block, as far as the track allows."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from crl_envs.agent import ContinualRLAgent
from crl_envs.runner.meter import Visit


def announced(agent: ContinualRLAgent, visits: Sequence[Visit], learning: bool, track: str) -> Iterator[Visit]:
    """Yield each visit of a block between its start and end events.

    Consecutive visits with one label form one task. Where labels are hidden, that grouping is hidden too.
    """
    labelled = track == "labels"
    agent.is_learning_allowed = learning
    agent.block_start(learning)
    for _, group in groupby(visits, lambda visit: visit.experience.task.label if labelled else visit.position):
        members = list(group)
        label = members[0].experience.task.label if labelled else ""
        agent.task_start(label)
        for visit in members:
            variant = visit.experience.task.variant if labelled else ""
            agent.task_variant_start(label, variant)
            yield visit
            agent.task_variant_end(label, variant)
        agent.task_end(label)
    agent.block_end(learning)

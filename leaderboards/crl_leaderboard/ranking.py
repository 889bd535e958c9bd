"""Order a benchmark's entries by its headline score, and find the statistical ties."""

from collections.abc import Iterable
from typing import NamedTuple

from crl_envs.metrics import probability_of_improvement
from crl_leaderboard.verification import Verified


class Standing(NamedTuple):
    rank: int
    tied: bool
    verified: Verified


def standings(entries: Iterable[Verified], headline: str) -> list[Standing]:
    """Best mean first.

    An entry shares the rank of its group's best unless the whole 95% interval of the probability that a lifetime of
    that best entry beats one of its own lies above one half. Then it starts the next group.
    """
    groups: list[list[Verified]] = []
    for item in sorted(entries, key=lambda item: (-item.results.values(headline).mean(), item.entry.name)):
        scores = item.results.values(headline)
        if not groups or probability_of_improvement(groups[-1][0].results.values(headline), scores).low > 0.5:
            groups.append([])
        groups[-1].append(item)
    found: list[Standing] = []
    for group in groups:
        rank = len(found) + 1
        found += [Standing(rank, len(group) > 1, item) for item in group]
    return found

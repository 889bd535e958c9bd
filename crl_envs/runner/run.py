"""Run an agent through a scenario, for one lifetime or several, into a new run folder."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from crl_envs.agent import AgentFactory
from crl_envs.loading import ScenarioSource, load_scenario
from crl_envs.record.layout import lifetime_folder
from crl_envs.record.reader import Run, load_run
from crl_envs.record.writer import create_run
from crl_envs.runner.dispatch import play_jobs
from crl_envs.runner.job import Job
from crl_envs.runner.naming import agent_name
from crl_envs.runner.progress import showing_progress
from crl_envs.scenario.model import MAX_COPIES
from crl_envs.scenario.values import as_count, as_seed
from crl_envs.suite import default_lifetimes, tuned_settings

DEFAULT_COPIES = 8


def run_scenario(
    scenario: ScenarioSource,
    agent: str | AgentFactory,
    out: str | os.PathLike[str],
    *,
    lifetimes: int | None = None,
    num_envs: int | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Run:
    """Lifetime `k` has the seed `seed + k`. Everything is checked before `out` is created."""
    scenario, folder = load_scenario(scenario), Path(out)
    lifetimes = default_lifetimes(scenario) if lifetimes is None else lifetimes
    settings = {**tuned_settings(scenario, agent_name(agent)), **(settings or {})}
    copies = (
        scenario.num_envs or DEFAULT_COPIES if num_envs is None else as_count(num_envs, "num_envs", maximum=MAX_COPIES)
    )
    seeds = [as_seed(seed) + index for index in range(as_count(lifetimes, "lifetimes", maximum=100_000))]
    jobs = [Job(scenario, agent, settings, own, copies, lifetime_folder(folder, k)) for k, own in enumerate(seeds)]
    jobs[0].make_agent()
    create_run(folder, scenario, {"agent": agent_name(agent), "settings": settings, "seeds": seeds, "num_envs": copies})
    with showing_progress(scenario, [job.folder for job in jobs]) if progress else nullcontext():
        play_jobs(jobs)
    return load_run(folder)

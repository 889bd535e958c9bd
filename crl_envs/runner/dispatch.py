"""Decide where lifetimes run."""

from collections.abc import Sequence

from crl_envs.runner.job import Job


def play_jobs(jobs: Sequence[Job]) -> None:
    for job in jobs:
        job.play()

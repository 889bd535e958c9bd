"""`crl metrics`."""

import argparse

import numpy as np
from rich.console import Console
from rich.table import Table

from crl_envs.metrics.returns import returns_matrix
from crl_envs.record.reader import Run, load_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a run folder")


def print_metrics(run: Run) -> None:
    scenario, finished = run.scenario, [lifetime for lifetime in run.lifetimes if lifetime.is_finished]
    console = Console(markup=False, highlight=False)
    if not finished or not len(checkpoints := finished[0].checkpoints):
        console.print(f"{run.folder} has no finished lifetime with an evaluation")
        return
    returns = np.mean([returns_matrix(item.episodes, len(checkpoints), len(scenario.tasks)) for item in finished], 0)
    table = Table("task", *map(str, checkpoints["step"]), title="Mean return by learning steps")
    for name, values in zip(scenario.task_names, returns.T, strict=True):
        table.add_row(name, *(f"{value:.1f}" for value in values))
    console.print(table)


def execute(arguments: argparse.Namespace) -> None:
    print_metrics(load_run(arguments.folder))

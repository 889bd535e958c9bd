"""`crl run`."""

import argparse
import sys
from typing import Any

from crl_envs.cli.metrics import print_metrics
from crl_envs.cli.scenario_argument import add_scenario, scenario_from
from crl_envs.errors import ScenarioError
from crl_envs.runner.run import run_scenario
from crl_envs.scenario.files import scalar_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scenario(parser)
    parser.add_argument("--agent", required=True, help="random, a baseline such as ppo, or module:Class")
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder for the record")
    parser.add_argument("--lifetimes", metavar="N", help="default: 10 for a benchmark of the suite, otherwise 1")
    parser.add_argument("--num-envs", metavar="N", help="copies of the env (default: the scenario's, or 8)")
    parser.add_argument("--seed", default=0, metavar="S", help="lifetime k has the seed S + k")
    parser.add_argument("--set", nargs="+", action="extend", default=[], metavar="NAME=VALUE", help="agent settings")


def _settings(assignments: list[str]) -> dict[str, Any]:
    settings = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals or name in settings:
            raise ScenarioError(f"expected NAME=VALUE, each name once, got {assignment!r}", "--set")
        settings[name] = scalar_from(value)
    return settings


def execute(arguments: argparse.Namespace) -> None:
    run = run_scenario(
        scenario_from(arguments),
        arguments.agent,
        arguments.out,
        lifetimes=arguments.lifetimes,
        num_envs=arguments.num_envs,
        seed=arguments.seed,
        settings=_settings(arguments.set),
        progress=sys.stderr.isatty(),
    )
    print_metrics(run)

"""`crl validate`."""

import argparse

from crl_envs.cli.scenario_argument import add_scenario, scenario_from

add_arguments = add_scenario


def execute(arguments: argparse.Namespace) -> None:
    scenario = scenario_from(arguments)
    counts = f"{len(scenario.tasks):,} tasks, {len(scenario.experiences):,} learning experiences"
    print(f"{scenario.name} is valid: {counts}, digest {scenario.digest}")

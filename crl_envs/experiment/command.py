"""The command line that tella gives to an agent's script."""

import argparse
import sys

from crl_envs.agent import AgentFactory
from crl_envs.curriculum import CurriculumFactory, curriculum_registry
from crl_envs.errors import CrlError, unknown
from crl_envs.experiment.lifetimes import rl_experiment


def _parser(asks_for_curriculum: bool) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Run this agent through a curriculum.")
    add = parser.add_argument
    if asks_for_curriculum:
        names = ", ".join(curriculum_registry).replace("%", "%%")
        add("--curriculum", required=True, metavar="NAME", help=f"one of {names}")
    add("--num-lifetimes", type=int, default=1, metavar="N", help="how many fresh agents to run (default: 1)")
    add("--lifetime-idx", type=int, default=0, metavar="K", help="start with the seeds of lifetime K (default: 0)")
    add("--num-parallel-envs", type=int, default=1, metavar="N", help="copies of the env (default: 1)")
    add("--log-dir", default="./logs", metavar="DIR", help="gets a folder for each lifetime (default: ./logs)")
    add("--render", action="store_true", help="show the first copy in a window")
    for owner in ("agent", "curriculum"):
        add(f"--{owner}-seed", type=int, metavar="S", help=f"the source of each {owner}'s seed (default: random)")
        add(f"--{owner}-config", metavar="FILE", help=f"passed to the {owner} as config_file")
    add("--seed", metavar="S", help="has no effect, as in tella; use --agent-seed and --curriculum-seed")
    return parser


def rl_cli(agent_factory: AgentFactory, curriculum_factory: CurriculumFactory | None = None) -> None:
    """Call `rl_experiment` with the script's arguments. Without a `curriculum_factory`, `--curriculum` names one."""
    parser = _parser(curriculum_factory is None)
    options = vars(parser.parse_args())
    if options.pop("seed") is not None:
        print("warning: --seed is deprecated and unused; use --agent-seed and --curriculum-seed", file=sys.stderr)
    if curriculum_factory is None and options["curriculum"] not in curriculum_registry:
        parser.error(unknown("curriculum", options["curriculum"], curriculum_registry))
    try:
        rl_experiment(agent_factory, curriculum_factory or curriculum_registry[options.pop("curriculum")], **options)
    except CrlError as error:
        parser.exit(1, f"{parser.prog}: {error}\n")

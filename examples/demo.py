"""Train PPO through five CartPole tasks, and show what it learned and what it forgot."""

import time
from pathlib import Path

from crl_envs import run_scenario
from crl_envs.cli.metrics import print_metrics

if __name__ == "__main__":
    folder = Path("runs") / time.strftime("demo-%Y%m%d-%H%M%S")
    print_metrics(run_scenario("cartpole-5", "ppo", folder, lifetimes=1, progress=True))

"""Train PPO through five CartPole tasks, alone, with EWC and with replay, and show what each learned and forgot."""

import time
from pathlib import Path

from crl_envs import run_sweep
from crl_envs.metrics import Results
from crl_envs.report.console import print_results
from crl_envs.report.page import write_report

if __name__ == "__main__":
    folder = Path("runs") / time.strftime("demo-%Y%m%d-%H%M%S")
    runs = run_sweep("cartpole-5", ["ppo", "ppo+ewc", "ppo+replay"], folder, lifetimes=3, workers=None, progress=True)
    for run in runs.values():
        print_results(Results.of_run(run))
        print()
    page = write_report([run.folder for run in runs.values()], folder / "report")
    print(f"Open {page}. Its plots are beside it, as PNG and PDF.")

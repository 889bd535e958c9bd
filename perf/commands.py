"""Wall time and peak memory of each `crl` command, from a cold start, on small inputs and on ever larger ones."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SUBMISSIONS = Path(__file__).resolve().parents[1] / "leaderboards" / "submissions"


def cost(command: str) -> str:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "crl_envs.cli", *shlex.split(command)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"crl {command} failed")
    return f"{time.perf_counter() - start:.2f} s, {usage.ru_maxrss >> 10} MiB"


def scenario(tasks: int, steps: int) -> str:
    """Evaluation is left to the short streams, as it plays every task after every experience."""
    experiences = [{"env": "CartPole-v1", "params": {"gravity": 5 + k / 1000}, "steps": steps} for k in range(tasks)]
    path = Path(f"{tasks}-{steps}.json")
    path.write_text(json.dumps({"experiences": experiences, **({"evaluation": {"episodes": 5}} if tasks < 10 else {})}))
    return path.name


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def by_size() -> None:
    row("Tasks", "Steps in each", "`validate`", "`show`", "`run --agent random`", "`metrics`", "`report`")
    row(*["--:"] * 7)
    for tasks, steps in [(2, 10), (2, 500_000), (2, 5_000_000), (1000, 200), (10_000, 200)]:
        file = scenario(tasks, steps)
        commands = [f"validate {file}", f"show {file}", f"run {file} --agent random --out run-{file}"]
        commands += [f"metrics run-{file}", f"report run-{file} --out report-{file}"]
        row(f"{tasks:,}", f"{steps:,}", *map(cost, commands))


def others() -> None:
    row("Command", "Cost")
    row("---", "--:")
    for command in [
        "--help",
        "list",
        "card cartpole-5",
        "run cartpole-5 --agent ppo+replay --out entry",
        "evaluate entry",
        "submit entry --out entry.zip",
        "verify entry.zip",
    ]:
        row(f"`crl {command}`", cost(command))
    entries = len(list(SUBMISSIONS.rglob("*.zip")))
    row(
        f"`crl leaderboard`, {entries} entries",
        cost(f"leaderboard --submissions {shlex.quote(str(SUBMISSIONS))} --out site"),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        by_size()
        print()
        others()

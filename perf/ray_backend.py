"""What Ray costs and where it starts to pay, with two actors on a private Ray. Needs the `ray` and `atari` extras.

The contenders take turns, and each one's median round counts. The work in a step is a fixed sum, not a wait.
"""

import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import gymnasium as gym
import numpy as np

from crl_envs import Experience, Scenario, Task, run_scenario
from crl_envs.ray.cluster import ray_session

COPIES, ROUNDS, ROUND_SECONDS = 16, 5, 0.3
STEP_MICROSECONDS = (0, 30, 100, 300, 1000, 3000, 10_000)
ON_RAY: dict[str, Any] = {"backend": "ray", "backend_options": {"num_actors": 2}}


class Busy(gym.Env[Any, Any]):
    observation_space, action_space = gym.spaces.Box(-1, 1, (8,)), gym.spaces.Discrete(4)

    def __init__(self, terms: int = 0) -> None:
        self.terms = terms

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return np.zeros(8, np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return np.zeros(8, np.float32), float(sum(range(self.terms))), False, False, {}


def terms_in_a_microsecond() -> float:
    began = time.process_time()
    for _ in range(100):
        sum(range(100_000))
    return 10 / (time.process_time() - began)


def ceiling() -> float:
    """What two processes that never talk gain over one. Cores that share their hardware give less than 2."""
    work, seconds = [range(20_000_000)] * 2, []
    with ProcessPoolExecutor(2) as pool:
        for run in (map, pool.map) * ROUNDS:
            began = time.perf_counter()
            list(run(sum, work))
            seconds.append(time.perf_counter() - began)
    return statistics.median(seconds[::2]) / statistics.median(seconds[1::2])


def call_milliseconds(envs: Any) -> float:
    actions = np.random.default_rng(0).integers(4, size=(64, COPIES))
    calls, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < ROUND_SECONDS:
        envs.step(actions[calls % len(actions)])
        calls += 1
    return 1000 * elapsed / calls


def compare(tasks: list[Task]) -> list[tuple[float, float]]:
    """For each task, the time of a call in one process and on Ray. One pair of actors plays them all."""
    scenario, found = Scenario.from_experiences("speed", [Experience(task, 10**9) for task in tasks]), []
    pair = [gym.make_vec("ContinualEnv-v0", COPIES, scenario=scenario, **options) for options in ({}, ON_RAY)]
    for index, task in enumerate(tasks):
        for envs in pair:
            envs.reset(seed=0, options={"experience": index})
            call_milliseconds(envs)
        rounds = [[call_milliseconds(envs) for envs in pair] for _ in range(ROUNDS)]
        local, ray = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {task.label} | {local:.2f} | {ray:.2f} | {local / ray:.2f}x |", flush=True)
        found.append((local, ray))
    for envs in pair:
        envs.close()
    return found


def copies() -> None:
    print(f"| {COPIES} copies | One process (ms a call) | Two actors (ms a call) | Ray is |\n|---|--:|--:|--:|")
    rate = terms_in_a_microsecond()
    times = compare([Task(Busy, {"terms": int(us * rate)}, f"{us:,} us of work a step") for us in STEP_MICROSECONDS])
    compare([Task("ALE/Breakout-v5", label="Breakout")])
    local, ray = np.array(times).T
    if ray[-1] < local[-1]:
        last = np.flatnonzero(ray >= local)[-1]
        even = np.interp(0, (local - ray)[last : last + 2], local[last : last + 2])
        print(f"\nTwo actors break even where one process needs {even:.1f} ms for a call.")


def lifetimes(start_seconds: float) -> None:
    scenario = {"experiences": [{"env": "FrozenLake-v1", "steps": 200_000}]}
    print("\n| Four lifetimes of a random agent | Seconds |\n|---|--:|")
    ways = {"One process": {}, "Two local workers": {"workers": 2}, "Two Ray actors": {"workers": 2, "backend": "ray"}}
    for name, options in ways.items():
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            run_scenario(scenario, "random", folder, lifetimes=4, **options)
            print(f"| {name} | {time.perf_counter() - began:.1f} |", flush=True)
    print(f"\nA private Ray takes a further {start_seconds:.1f} s to start.")


def main() -> None:
    os.environ["CRL_ATARI_PROCESSES"] = "1"
    print(f"Two processes that never talk reach {ceiling():.2f}x one on this machine.\n")
    began = time.perf_counter()
    with ray_session():
        start_seconds = time.perf_counter() - began
        copies()
        lifetimes(start_seconds)


if __name__ == "__main__":
    main()

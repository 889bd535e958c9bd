"""From an agent of any library to a verified submission: wrap its training loop and its policy in two methods.

The learner here is a cross-entropy search over a linear policy for each task, so that the script needs only NumPy.
"""

import argparse
from pathlib import Path

import numpy as np

from crl_envs import ContinualRLAgent, run_scenario
from crl_leaderboard import submit


class LinearSearch(ContinualRLAgent):
    def __init__(self, *args):
        super().__init__(*args)
        self.rng, self.policies = np.random.default_rng(self.rng_seed), {}

    def learn(self, envs):
        """Your library's training loop goes here. `envs` is a Gymnasium vector env with same-step autoreset."""
        observations, _ = envs.reset()
        mean, spread = np.zeros(4), 1.0
        while not envs.finished:
            candidates, falls = self.rng.normal(mean, spread, (envs.num_envs, 4)), np.zeros(envs.num_envs)
            for _ in range(256):
                actions = (np.sum(observations[:, :4] * candidates, axis=1) > 0).astype(int)
                observations, _, terminated, _, _ = envs.step(actions)
                falls += terminated
                if envs.finished:
                    break
            mean, spread = candidates[falls <= np.quantile(falls, 0.25)].mean(axis=0), 0.85 * spread
        self.policies[envs.task_id] = mean

    def act(self, observations, task_id):
        """Your library's policy goes here."""
        return (observations[:, :4] @ self.policies.get(task_id, np.zeros(4)) > 0).astype(int)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", type=Path, default=Path("runs/linear-search"))
    parser.add_argument("--out", type=Path, default=Path("linear-search.zip"))
    arguments = parser.parse_args()
    run = run_scenario("cartpole-5", LinearSearch, arguments.run, workers=None)
    verified = submit(run, arguments.out, name="linear search", command="python examples/submit_any_agent.py")
    print(f"{arguments.out}: final performance {verified.results.mean('final_performance').value:.2f}")

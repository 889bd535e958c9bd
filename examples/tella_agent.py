"""An agent written as for tella: the cross-entropy method on a linear policy, for two discrete actions.

python examples/tella_agent.py --curriculum CartPole-1000 --agent-seed 0 --curriculum-seed 0
"""

import logging

import numpy as np

import crl_envs as tella

POPULATION, ELITE = 40, 8


class CrossEntropyAgent(tella.ContinualRLAgent):
    def __init__(self, rng_seed, observation_space, action_space, num_envs, config_file=None):
        super().__init__(rng_seed, observation_space, action_space, num_envs, config_file)
        self.rng = np.random.default_rng(rng_seed)
        self.mean, self.spread = np.zeros(observation_space.shape), np.ones(observation_space.shape)
        self.tried = []

    def candidate(self):
        return self.rng.normal(self.mean, self.spread) if self.is_learning_allowed else self.mean

    def task_variant_start(self, task_name, variant_name):
        self.weights = [self.candidate() for _ in range(self.num_envs)]
        self.returns = [0.0] * self.num_envs

    def choose_actions(self, observations):
        # A copy that the budget has stopped shows None.
        pairs = zip(observations, self.weights, strict=True)
        return [None if seen is None else int(weights @ seen > 0) for seen, weights in pairs]

    def receive_transitions(self, transitions):
        for copy, transition in enumerate(transitions):
            if transition is None or not self.is_learning_allowed:
                continue
            self.returns[copy] += transition.reward
            if transition.done:
                self.tried.append((self.returns[copy], self.weights[copy]))
                self.returns[copy], self.weights[copy] = 0.0, self.candidate()
        if len(self.tried) >= POPULATION:
            best = [weights for _, weights in sorted(self.tried, key=lambda trial: -trial[0])[:ELITE]]
            self.mean, self.spread, self.tried = np.mean(best, axis=0), np.std(best, axis=0) + 0.01, []


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    tella.rl_cli(CrossEntropyAgent)

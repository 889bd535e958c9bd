"""A new continual-learning method, written once. From this folder it is also `--agent sb3-ppo+new_method:Distil`."""

from dataclasses import dataclass

from torch.distributions import kl_divergence

from crl_baselines import Outputs, Plugin, PPOStrategy
from crl_envs import load_scenario


@dataclass
class Distil(Plugin):
    """Keep acting on a few old observations as the policy did when their task ended."""

    track = "boundaries"
    strength: float = 1.0

    def attach(self, strategy):
        self.kept = []

    def after_experience(self, strategy):
        seen, task = strategy.transitions.observations[::8].copy(), strategy.task_id
        self.kept.append((seen, task, [item.detach().clone() for item in strategy.network.forward(seen, task)]))

    def before_backward(self, strategy):
        for seen, task, old in self.kept:
            new = strategy.network.forward(seen, task)
            strategy.loss += self.strength * kl_divergence(Outputs(*old).distribution, new.distribution).mean()


if __name__ == "__main__":
    scenario = load_scenario("cartpole-5")
    for plugins in ([], [Distil()]):
        with PPOStrategy(plugins=plugins, activation_fn="relu", batch_size=1024) as strategy:
            strategy.train(scenario.train_stream[:2])
            print(plugins, strategy.eval(scenario.eval_stream[:2]))

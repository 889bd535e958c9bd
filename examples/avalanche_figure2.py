"""The set-up of Figure 2 in the Avalanche RL paper (Lucchesi et al., 2022): two benchmarks, and A2C trained on each.

python examples/avalanche_figure2.py --updates 100

Needs the `baselines` and `atari` extras.
"""

import argparse

from crl_baselines import A2CStrategy
from crl_envs import atari_benchmark_generator, gym_benchmark_generator

ROLLOUT = 5

parser = argparse.ArgumentParser(description="Train A2C on the two benchmarks of Avalanche RL's Figure 2.")
parser.add_argument("--updates", type=int, default=10_000, help="for each experience (default: the paper's 10,000)")
parser.add_argument("--eval-episodes", type=int, default=10)
arguments = parser.parse_args()


def budget(copies):
    """The paper counts updates. Here the scenario holds the budget, in env steps over all copies."""
    steps = arguments.updates * ROLLOUT * copies
    return {"n_parallel_envs": copies, "steps": steps, "eval_episodes": arguments.eval_episodes}


# Two randomly sampled envs alternate for four experiences.
control = gym_benchmark_generator(n_random_envs=2, n_experiences=4, **budget(copies=2))
# Two Atari games, with the usual preprocessing.
games = atari_benchmark_generator(
    ["BreakoutNoFrameskip-v4", "PongNoFrameskip-v4"], frame_stacking=True, clip_reward=True, **budget(copies=1)
)

for scenario in (control, games):
    strategy = A2CStrategy(n_steps=ROLLOUT)
    for experience in scenario.train_stream:
        strategy.train(experience)
        print(f"{scenario.name}: trained experience {experience.current_experience}, task {experience.task_label}")
    print(strategy.eval(scenario.eval_stream))
    strategy.close()

"""The scenarios of the benchmark suite."""

from crl_envs.builtin import Builtin
from crl_envs.scenario.model import Experience, Scenario, Task


def _cartpole_5() -> Scenario:
    tasks = [
        Task("CartPole-v1", {}, "standard"),
        Task("CartPole-v1", {"reverse_actions": True, "length": 0.75}, "reversed"),
        Task("CartPole-v1", {"observation_permutation": [2, 3, 0, 1], "gravity": 15.0}, "swapped"),
        Task("CartPole-v1", {"observation_permutation": [1, 0, 3, 2], "masscart": 1.5}, "shuffled"),
        Task("CartPole-v1", {"observation_permutation": [2, 3, 0, 1], "reverse_actions": True}, "swapped-reversed"),
    ]
    experiences = [Experience(task, steps=81_920) for task in tasks]
    return Scenario.from_experiences("cartpole-5", experiences, eval_episodes=10, observe="task_id", num_envs=16)


SCENARIOS = {"cartpole-5": Builtin("Five conflicting CartPole tasks; measures forgetting", _cartpole_5)}

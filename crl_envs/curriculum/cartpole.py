"""tella's two CartPole curricula."""

from collections.abc import Iterable

from crl_envs.curriculum.base import AbstractCurriculum, InterleavedEvalCurriculum
from crl_envs.curriculum.blocks import Block, EvalBlock, LearnBlock, simple_eval_block, simple_learn_block
from crl_envs.curriculum.variant import TaskVariant


def _cartpole(episodes: int, seed: int) -> list[TaskVariant]:
    params = {"max_episode_steps": 200}
    return [TaskVariant("CartPole-v1", params=params, task_label="CartPole", num_episodes=episodes, rng_seed=seed)]


class SimpleCartPoleCurriculum(AbstractCurriculum):
    """Five episodes of learning, then one of evaluation."""

    def learn_blocks_and_eval_blocks(self) -> Iterable[Block]:
        yield simple_learn_block(_cartpole(5, self.rng.bit_generator.random_raw()))
        yield simple_eval_block(_cartpole(1, self.rng.bit_generator.random_raw()))


class CartPole1000Curriculum(InterleavedEvalCurriculum):
    """Ten blocks of 100 episodes, between evaluations of ten."""

    def learn_blocks(self) -> Iterable[LearnBlock]:
        return (simple_learn_block(_cartpole(100, self.rng.bit_generator.random_raw())) for _ in range(10))

    def eval_block(self) -> EvalBlock:
        return simple_eval_block(_cartpole(10, self.eval_rng_seed))

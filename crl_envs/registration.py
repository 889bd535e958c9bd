"""The Gymnasium ids: one env, and presets that differ only in their default scenario."""

import gymnasium as gym

PRESETS = {
    "ContinualEnv-v0": "cartpole-physics",
    "ContinualCartPole-v0": "cartpole-physics",
    "ContinualPendulum-v0": "pendulum-physics",
    "ContinualAcrobot-v0": "acrobot-physics",
    "ContinualMountainCar-v0": "mountaincar-physics",
    "ContinualMountainCarContinuous-v0": "mountaincar-continuous-physics",
    "ContinualAtari-v0": "atari-keys",
    "ContinualMiniGrid-v0": "minigrid-simple",
    "ContinualHabitat-v0": "habitat-homes",
}


def register_envs() -> None:
    for env_id, scenario in PRESETS.items():
        # The env checks call order and actions itself, so Gymnasium's two checking wrappers would only cost time.
        gym.register(
            env_id,
            entry_point="crl_envs.stream.env:ContinualEnv",
            vector_entry_point="crl_envs.stream.vector:ContinualVectorEnv",
            kwargs={"scenario": scenario},
            order_enforce=False,
            disable_env_checker=True,
        )

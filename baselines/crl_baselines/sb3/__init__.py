"""Stable-Baselines3 on our streams, with our plugins."""
# ruff: noqa: E402

from crl_envs.errors import require

require("stable_baselines3", "baselines")

from crl_baselines.sb3.agents import SB3A2C, SB3DQN, SB3PPO, SB3SAC
from crl_baselines.sb3.callback import PluginCallback
from crl_baselines.sb3.vec_env import StreamVecEnv, make_vec_env

__all__ = ["SB3A2C", "SB3DQN", "SB3PPO", "SB3SAC", "PluginCallback", "StreamVecEnv", "make_vec_env"]

"""Continual Habitat: streams of embodied tasks in 3D scenes, on habitat-sim or on an embedded simulator."""

from typing import Any

import gymnasium as gym

from crl_envs.errors import resolve

ENV_ID = "HabitatTask-v0"
MAX_EPISODE_STEPS = 500

# Loaded on first use, so that importing the package costs no Numba, SciPy, trimesh or OmegaConf.
_MODULES = {
    "actions": ("Action", "register_action"),
    "benchmark": ("habitat_benchmark_generator",),
    "config": ("load_config",),
    "env": ("HabitatEnv",),
    "export": ("export_home",),
    "follower": ("ShortestPathFollower",),
    "mesh": ("CATEGORIES",),
    "scene_manager": ("SceneManager",),
    "simulator": ("NoPointError", "Simulator", "open_simulator"),
    "task_iterator": ("TaskIterator",),
    "tasks": ("Exploration", "HabitatTask", "ObjectNav", "PointNav", "State", "Void", "register_task"),
}
_EXPORTS = {name: f"{__name__}.{module}:{name}" for module, names in _MODULES.items() for name in names}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve(_EXPORTS[name])


gym.register(ENV_ID, entry_point=_EXPORTS["HabitatEnv"], max_episode_steps=MAX_EPISODE_STEPS)

"""What every vector back end must do. Call `check_vector_env` with a scenario of two or more step budgets."""

from itertools import accumulate

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode

from crl_envs import load_scenario
from crl_envs.batches import arrays_in, map_arrays, row
from crl_envs.errors import ActionError

MODES = list(AutoresetMode)
TYPES = {
    "experience_index": np.int64,
    "task_id": np.int64,
    "task_label": object,
    "experience_changed": bool,
    "experience_ended": bool,
    "stream_finished": bool,
}


def check_info(info, count):
    assert {key for key in info if "final_" not in key} == {*TYPES, *(f"_{key}" for key in TYPES)}
    for key, dtype in TYPES.items():
        assert info[key].shape == (count,)
        assert info[key].dtype == dtype
        assert info[f"_{key}"].dtype == bool


def play(envs, ticks, seed=3):
    """Random play, resetting by hand where the mode needs it. Returns every result of `step`."""
    envs.action_space.seed(seed)
    observations, info = envs.reset(seed=seed)
    assert observations in envs.observation_space
    check_info(info, envs.num_envs)
    results = []
    for _ in range(ticks):
        results.append(envs.step(envs.action_space.sample()))
        ended = results[-1][2] | results[-1][3]
        if envs.metadata["autoreset_mode"] is AutoresetMode.DISABLED and ended.any():
            options = {"reset_mask": ended}
            observations, info = envs.reset(options=options)
            assert "reset_mask" in options
            assert not info["experience_changed"].any()
            for index in np.flatnonzero(~ended):
                assert data_equivalence(row(observations, index), row(results[-1][0], index), exact=True)
    return results


def check_results(envs, results, budgets):
    count, mode = envs.num_envs, envs.metadata["autoreset_mode"]
    boundaries = [-(-total // count) - 1 for total in accumulate(budgets)]
    changes, resetting = np.zeros(count, int), np.zeros(count, bool)
    for tick, (observations, rewards, terminated, truncated, info) in enumerate(results):
        assert observations in envs.observation_space
        assert (rewards.dtype, terminated.dtype, truncated.dtype) == (np.float64, bool, bool)
        assert all(array.flags.writeable for array in (*arrays_in(observations), rewards, terminated, truncated))
        check_info(info, count)
        ended = terminated | truncated
        index = min(sum(boundary < tick for boundary in boundaries), len(budgets) - 1)
        assert (info["experience_ended"] == (tick in boundaries)).all()
        assert (info["stream_finished"] == (tick >= boundaries[-1])).all()
        assert truncated.all() or tick not in boundaries
        assert ("final_obs" in info) == (mode is AutoresetMode.SAME_STEP and ended.any())
        if "final_obs" in info:
            assert (info["_final_obs"] == ended).all()
            assert (info["final_info"]["experience_index"][ended] == index).all()
            for final, over in zip(info["final_obs"], ended, strict=True):
                assert final in envs.single_observation_space if over else final is None
            index += tick in boundaries[:-1]
        assert (info["experience_index"] == index).all()
        if mode is AutoresetMode.NEXT_STEP:
            assert not rewards[resetting].any()
            assert not terminated[resetting].any()
        changes, resetting = changes + info["experience_changed"], ended
    assert (changes == len(budgets) - 1).all()


def check_vector_env(scenario, mode, num_envs=3, **options):
    """Returns the results of its play, so that two back ends can be compared."""
    budgets = [item.steps for item in load_scenario(scenario).experiences]
    ticks = sum(budgets) // num_envs + 4
    envs = gym.make_vec("ContinualEnv-v0", num_envs, scenario=scenario, autoreset_mode=mode, **options)
    try:
        assert envs.metadata["autoreset_mode"] is mode
        with pytest.raises(gym.error.ResetNeeded):
            envs.step(envs.action_space.sample())
        results = play(envs, ticks)
        check_results(envs, results, budgets)
        for before, after in zip(arrays_in(results[0][0]), arrays_in(results[1][0]), strict=True):
            assert not np.shares_memory(before, after)
        assert data_equivalence(play(envs, ticks), results, exact=True), "a seeded reset must replay the stream"
        envs.reset(seed=0)
        with pytest.raises(ActionError):
            envs.step(map_arrays(lambda array: array[1:], envs.action_space.sample()))
        with pytest.raises(ActionError):
            envs.step(
                map_arrays(lambda a: a * np.nan if a.dtype.kind == "f" else a * 0 - 1, envs.action_space.sample())
            )
    finally:
        envs.close()
    envs.close()
    return results

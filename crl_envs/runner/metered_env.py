"""The vector env that the runner hands to `agent.learn`."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from crl_envs.backends.copies import Rewards
from crl_envs.batches import Batch, Mask
from crl_envs.errors import AgentError
from crl_envs.runner.meter import Meter, Tick, Visit
from crl_envs.stream.playback import stream_info
from crl_envs.stream.vector_info import Info, InfoTable, add_final


class MeteredEnv(VectorEnv[Any, Any, Any]):
    """A same-step vector env with a budget: step it until `finished`.

    It covers one experience or, on the track that hides boundaries, the whole stream. Near the end of a budget only
    the copies under `live` play; the others ignore their actions and give no transition. `tick` is `step` without
    the info dict. The runner owns the seeds, so `reset` only returns the current observations.
    """

    def __init__(self, meter: Meter, visits: Sequence[Visit], after_tick: Callable[[], None] | None = None) -> None:
        self._meter, self._visits, self._after_tick = meter, visits, after_tick
        self._scenario = meter.stage.scenario
        self.num_envs, self.track = meter.num_envs, self._scenario.track
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space, self.single_action_space = meter.stage.spaces
        self.budget_steps = (
            None if any(v.experience.episodes for v in visits) else sum(v.experience.budget for v in visits)
        )
        """The whole budget, if it is in steps."""
        self.budget_episodes = (
            None if any(v.experience.steps for v in visits) else sum(v.experience.budget for v in visits)
        )
        """The whole budget, if it is in episodes."""
        self._position, self._steps_before, self._episodes_before = 0, 0, 0
        self._table: InfoTable | None = None
        self.resumed = False
        meter.begin(visits[0])

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # A copied agent must not get a second budget.

    @property
    def observation_space(self) -> Any:  # type: ignore[override]
        return batch_space(self.single_observation_space, self.num_envs)

    @property
    def action_space(self) -> Any:  # type: ignore[override]
        return batch_space(self.single_action_space, self.num_envs)

    @property
    def finished(self) -> bool:
        return self._meter.done

    @property
    def observations(self) -> Batch:
        return self._meter.observations

    @property
    def live(self) -> Mask | None:
        """The copies that the next step moves, or None for all."""
        return self._meter.live

    @property
    def spent_steps(self) -> int:
        return self._steps_before + self._meter.cursor.steps

    @property
    def spent_episodes(self) -> int:
        return self._episodes_before + self._meter.cursor.episodes

    @property
    def progress(self) -> float:
        """The share of the budget that is spent, from 0 to 1."""
        if self.budget_steps:
            return self.spent_steps / self.budget_steps
        cursor = self._meter.cursor
        within = max(cursor.steps / cursor.step_budget, cursor.episodes / cursor.episode_budget)
        return (self._position + within) / len(self._visits)

    @property
    def task_id(self) -> int:
        """The task's id, or -1 where the track hides it."""
        return self._scenario.task_ids[self._meter.visit.experience.task] if self.track == "labels" else -1

    def tick(self, actions: Batch) -> Tick:
        meter = self._meter
        tick = meter.step(actions)
        if self._after_tick:
            self._after_tick()
        if meter.done and self._position + 1 < len(self._visits):
            self._steps_before, self._episodes_before = self.spent_steps, self.spent_episodes
            self._position += 1
            meter.begin(self._visits[self._position])
            return tick._replace(observations=meter.observations)
        return tick

    def checkpoint(self) -> None:
        """Mark a point between updates where the agent's `state_dict` is complete. It saves only if a save is due."""

    def _info(self) -> InfoTable:
        if self._table is None:
            visit = self._meter.visit
            self._table = InfoTable(
                stream_info(self._scenario, visit.position, visit.experience.task, False), self.num_envs
            )
        return self._table

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Batch, Info]:
        if options or self.spent_steps:
            raise AgentError(
                "the runner's envs reset themselves: call reset() only before the first step, without options"
            )
        return self.observations, self._info().fresh() | {"live": self._mask(self.live)}

    def _mask(self, live: Mask | None) -> Mask:
        return np.ones(self.num_envs, bool) if live is None else live.copy()

    def step(self, actions: Batch) -> tuple[Batch, Rewards, Mask, Mask, Info]:
        """As in Gymnasium, with `info["live"]` marking the copies that really stepped."""
        first, table = self.spent_steps == 0, self._info()
        observations, rewards, terminated, truncated, reached, live = self.tick(actions)
        flags, index, visible = {}, self._meter.visit.position, self.track != "none"
        if first and visible and index > 0:
            flags["experience_changed"] = np.ones(self.num_envs, bool)
        if self.finished:
            flags["experience_ended"] = np.full(self.num_envs, visible)
            flags["stream_finished"] = np.full(self.num_envs, index == len(self._scenario.experiences) - 1)
        info = table.fresh() | flags | {"live": self._mask(live)}
        if (ended := terminated | truncated).any():
            add_final(info, table.only(ended) | flags, ended, reached)
        return observations, rewards, terminated, truncated, info

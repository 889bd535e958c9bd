"""The built-in Continual Habitat scenarios. They use generated homes, so they need no download and no extra."""

from typing import Any

from crl_envs.builtin import Builtin
from crl_envs.errors import resolve
from crl_envs.scenario.model import Scenario

_HOMES = {
    "name": "habitat-homes",
    "description": "Point-goal navigation through four generated homes, in RGB-D at 64 x 64",
    "tasks": [{"type": "point_nav", "difficulty": "medium"}],
    "task_iterator": {"steps": 50_000},
    "scene_manager": {"scenes": ["home:0", "home:1", "home:2", "home:3"]},
}
_THREE = {
    "name": "habitat-3",
    "description": "Go to a point, find a ball and explore, each in a home of its own, in RGB-D at 16 x 16",
    "simulator": {"resolution": 16, "sensor_height": 0.9},
    "actions": ["move_forward", {"type": "turn_left", "degrees": 30}, {"type": "turn_right", "degrees": 30}],
    "tasks": [
        {"type": "point_nav", "label": "go-to-point", "min_distance": 2, "max_distance": 6, "max_episode_steps": 100},
        {
            "type": "object_nav",
            "label": "find-ball",
            "targets": ["ball"],
            "min_distance": 2,
            "max_distance": 5,
            "distractors": 1,
            "max_episode_steps": 50,
        },
        {"type": "exploration", "label": "explore", "cell_reward": 0.1, "max_episode_steps": 100},
    ],
    "task_iterator": {"steps": 245_760},
    "scene_manager": {"scenes": ["home:4:nordic:2", "home:2:seaside:1", "home:7:cabin:3"]},
    "evaluation": {"episodes": 20},
    "observe": "task_id",
    "num_envs": 16,
}


def _builtin(config: dict[str, Any]) -> Builtin:
    def build() -> Scenario:
        scenario: Scenario = resolve("habitat_continual.benchmark:scenario_from_config")(config)
        return scenario

    return Builtin(config["description"], build)


SCENARIOS = {str(config["name"]): _builtin(config) for config in (_HOMES, _THREE)}

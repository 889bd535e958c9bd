"""tella's 18 MiniGrid variants, as ids and parameters."""

from typing import Any

from crl_envs.scenario.model import Task

ACTIONS = ("left", "right", "forward", "pickup", "drop", "toggle", "done")
"""In MiniGrid's order."""


def _task(label: str, variant: str, env: str, **params: Any) -> Task:
    return Task(f"MiniGrid-{env}-v0", {"actions": list(ACTIONS[:6]), **params}, label, variant)


_TASKS = (
    *(_task("SimpleCrossing", f"S9N{walls}", f"SimpleCrossingS9N{walls}") for walls in (1, 2, 3)),
    *(_task("DistShift", f"R{row}", "DistShift1", strip2_row=row, lava_reward=-1) for row in (2, 5, 3)),
    *(
        _task("DynObstacles", f"S{size}N{balls}", "CustomDynObstacles", size=size, n_obstacles=balls)
        for size, balls in ((6, 1), (8, 2), (10, 3))
    ),
    *(
        _task("CustomFetch", f"S{size}T{n}N{2 * n}", "CustomFetch", size=size, num_targets=n, num_objs=2 * n)
        for size, n in ((5, 1), (8, 1), (10, 2))
    ),
    *(_task("CustomUnlock", f"S{size}", "CustomUnlock", room_size=size) for size in (5, 7, 9)),
    *(_task("DoorKey", f"S{size}", "DoorKey-5x5", size=size) for size in (5, 6, 7)),
)
TASKS = {task.label + task.variant: task for task in _TASKS}
"""By the name that tella's config files use, such as `DoorKeyS5`, and in its order."""

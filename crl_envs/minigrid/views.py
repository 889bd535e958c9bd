"""Remember what the agent sees from each arrangement of cells. Working that out is most of a MiniGrid step's cost."""

from collections.abc import Callable
from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np
from minigrid.core.constants import DIR_TO_VEC
from minigrid.core.world_object import Wall
from minigrid.minigrid_env import MiniGridEnv
from numpy.typing import NDArray

_MOST_VIEWS = 50_000
_OUTSIDE = [Wall()]
_SEEN: dict[tuple[bool, bytes], NDArray[np.uint8]] = {}


@lru_cache(maxsize=_MOST_VIEWS)
def _cells_in_view(width: int, height: int, size: int, x: int, y: int, direction: int) -> Callable[[list[Any]], Any]:
    """Picks them from the grid's flat list, in an order fixed to the agent. The list's last item is the outside."""
    dx, dy = DIR_TO_VEC[direction].tolist()
    sides = range(-(size // 2), size // 2 + 1)
    places = [(x + ahead * dx - side * dy, y + ahead * dy + side * dx) for ahead in range(size) for side in sides]
    return itemgetter(*(j * width + i if 0 <= i < width and 0 <= j < height else -1 for i, j in places))


class RememberedViews:
    """Stands in for an env's `gen_obs`. A view not met before comes from MiniGrid's own code."""

    def __init__(self, env: MiniGridEnv) -> None:
        self._env = env

    @staticmethod
    def suits(env: object) -> bool:
        """Whether the env observes in MiniGrid's usual way."""
        return all(getattr(type(env), name, None) is getattr(MiniGridEnv, name) for name in ("gen_obs", "gen_obs_grid"))

    def __call__(self) -> dict[str, Any]:
        env, grid = self._env, self._env.grid
        x, y = env.agent_pos
        pick = _cells_in_view(grid.width, grid.height, env.agent_view_size, int(x), int(y), int(env.agent_dir))
        cells, outside = (*pick(grid.grid + _OUTSIDE), env.carrying), _OUTSIDE[0]
        codes = b"".join(
            [b"-" if cell is None else b"#" if cell is outside else bytes(cell.encode()) for cell in cells]
        )
        image = _SEEN.get((env.see_through_walls, codes))
        if image is None:
            if len(_SEEN) >= _MOST_VIEWS:
                _SEEN.clear()
            image = _SEEN[env.see_through_walls, codes] = MiniGridEnv.gen_obs(env)["image"]
        return {"image": image.copy(), "direction": env.agent_dir, "mission": env.mission}

"""The objects that tasks can put into a scene. They are seen, but do not block the way."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from habitat_continual.mesh import CATEGORIES, Colour, Mesh, Point, shaded, triangles_of, untextured


class _Shape(NamedTuple):
    colour: Colour
    sides: int
    outline: list[tuple[float, float]]
    """Radius and height from bottom to top, turned about the vertical axis."""


_BALL = [(0.35 * np.sin(angle), 0.35 - 0.35 * np.cos(angle)) for angle in np.linspace(0, np.pi, 7)]
SHAPES = {
    "ball": _Shape((235, 40, 40), 10, _BALL),
    "cube": _Shape((30, 90, 245), 4, [(0, 0), (0.42, 0), (0.42, 0.6), (0, 0.6)]),
    "cone": _Shape((255, 215, 0), 10, [(0, 0), (0.35, 0), (0, 1.0)]),
    "pillar": _Shape((225, 40, 225), 8, [(0, 0), (0.2, 0), (0.2, 1.1), (0, 1.1)]),
}


class Prop(NamedTuple):
    """An object, with the middle of its base at `position`."""

    shape: str
    colour: Colour
    position: Point


@lru_cache(maxsize=64)
def prop_mesh(shape: str, colour: Colour) -> Mesh:
    _, sides, outline = SHAPES[shape]
    angles = (np.arange(sides) + 0.5) * 2 * np.pi / sides
    rings = np.array([[(r * np.sin(angle), y, r * np.cos(angle)) for angle in angles] for r, y in outline])
    turned = np.roll(rings, -1, axis=1)
    quads = np.stack([rings[:-1], turned[:-1], turned[1:], rings[1:]], axis=2)
    return shaded(untextured(triangles_of(quads), colour, CATEGORIES.index(shape)))

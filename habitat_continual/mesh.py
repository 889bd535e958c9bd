"""Triangles with colours, textures and labels, in the world's frame: metres, with Y up."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Point = tuple[float, float, float]
Colour = tuple[int, int, int]

CATEGORIES = (
    *("unknown", "wall", "floor", "ceiling", "window", "picture", "rug"),
    *("bed", "sofa", "table", "chair", "shelf", "wardrobe", "counter", "fridge", "television", "plant"),
    *("ball", "cube", "cone", "pillar"),
)
"""The semantic image holds indices into this list."""

_TO_LIGHT = np.array([0.36, 0.8, 0.48])
# A box's corner i takes its x, y and z from bits 0, 1 and 2 of i. Each face runs anticlockwise, seen from outside.
_BOX_CORNERS = np.array([[index & 1, index & 2, index & 4] for index in range(8)], bool)
_BOX_FACES = np.array([[0, 4, 6, 2], [1, 3, 7, 5], [0, 1, 5, 4], [2, 6, 7, 3], [0, 2, 3, 1], [4, 5, 7, 6]])


class Mesh(NamedTuple):
    """Each array has one row for each triangle. Only the side from which its corners run anticlockwise is drawn."""

    corners: NDArray[np.float32]
    colours: NDArray[np.uint8]
    """At each corner. They multiply the texture, if there is one."""
    labels: NDArray[np.int32]
    uv: NDArray[np.float32]
    """At each corner, with (0, 0) at the image's top left."""
    textures: NDArray[np.int32]
    """An index into `images`, or -1."""
    images: Sequence[NDArray[np.uint8]] = ()


def untextured(corners: ArrayLike, colours: ArrayLike, label: int) -> Mesh:
    corners = np.asarray(corners, np.float32)
    count = len(corners)
    colours = np.broadcast_to(np.asarray(colours).astype(np.uint8), corners.shape)
    uv = np.zeros((count, 3, 2), np.float32)
    return Mesh(corners, colours, np.full(count, label, np.int32), uv, np.full(count, -1, np.int32))


def joined(meshes: Sequence[Mesh], images: Sequence[NDArray[np.uint8]] = ()) -> Mesh:
    """One mesh from parts whose `textures` all index `images`."""
    corners, colours, labels, uv, textures = (np.concatenate(field) for field in list(zip(*meshes, strict=True))[:-1])
    return Mesh(corners, colours, labels, uv, textures, images)


def normals(corners: NDArray[np.floating]) -> NDArray[np.float64]:
    """Of unit length, or zero for a triangle without area."""
    crossed = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]).astype(np.float64)
    return np.asarray(crossed / np.maximum(np.linalg.norm(crossed, axis=1, keepdims=True), 1e-30))


def shaded(mesh: Mesh) -> Mesh:
    """Both back ends draw unlit colours, so a fixed light is baked in to tell one face from the next."""
    light = 0.86 + 0.14 * normals(mesh.corners) @ _TO_LIGHT
    return mesh._replace(colours=(mesh.colours * light[:, None, None] + 0.25).astype(np.uint8))


def triangles_of(quads: NDArray[np.float64]) -> NDArray[np.float64]:
    return quads[..., [[0, 1, 2], [0, 2, 3]], :].reshape(-1, 3, 3)


def box_faces(one: ArrayLike, other: ArrayLike) -> NDArray[np.float64]:
    """The six quads of the box between two opposite corners, facing -X, +X, -Y, +Y, -Z and +Z."""
    return np.asarray(np.where(_BOX_CORNERS, np.maximum(one, other), np.minimum(one, other))[_BOX_FACES], np.float64)

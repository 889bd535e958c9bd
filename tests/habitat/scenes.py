"""Scenes that are unlike the generated homes: storeys, slants, clutter, noise and textures. All are built Y-up."""

import importlib.util
import json
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image
from trimesh.transformations import rotation_matrix

from habitat_continual.homes.building import Home, build_home

ORACLE = Path(__file__).parents[1] / "data" / "habitat"
FLAT = str(ORACLE / "flat.glb")
needs_habitat = pytest.mark.skipif(importlib.util.find_spec("habitat_sim") is None, reason="habitat-sim is absent")
BACKENDS = ["embedded", pytest.param("habitat", marks=needs_habitat)]
TO_Z_UP = rotation_matrix(np.pi / 2, (1, 0, 0))


def box(low, high):
    return trimesh.creation.box(bounds=[low, high])


def shell(width, depth, height=2.6, roof=True):
    parts = [
        box((-0.1, -0.1, -0.1), (width + 0.1, 0, depth + 0.1)),
        box((-0.1, 0, 0), (0, height, depth)),
        box((width, 0, 0), (width + 0.1, height, depth)),
        box((0, 0, -0.1), (width, height, 0)),
        box((0, 0, depth), (width, height, depth + 0.1)),
    ]
    return parts + [box((-0.1, height, -0.1), (width + 0.1, height + 0.1, depth + 0.1))] * roof


def saved(parts, path, turn=True):
    mesh = trimesh.util.concatenate(parts)
    if path.suffix == ".glb" and turn:
        mesh.apply_transform(TO_Z_UP)
    path.parent.mkdir(parents=True, exist_ok=True)
    mesh.export(path)
    return str(path)


def write_stage(path, mesh, **settings):
    path.write_text(json.dumps({"render_asset": Path(mesh).name, **settings}))
    return str(path)


def duplex():
    """The stairs rise along the wall z = 0, from x = 1.5 to an upper floor at y = 2.72."""
    stairs = [box((1.5 + 0.28 * i, 0, 0), (1.78 + 0.28 * i, 0.17 * (i + 1), 1.2)) for i in range(16)]
    upper = [box((5.98, 2.6, 0), (8, 2.72, 6)), box((0, 2.6, 1.2), (5.98, 2.72, 6))]
    return [*shell(8, 6, 5.4), *stairs, *upper, box((3, 2.72, 2.5), (3.1, 5.4, 6))]


def clutter(seed=0):
    rng, parts = np.random.default_rng(seed), shell(9, 7)
    for index, (x, z) in enumerate([(2, 2), (4.5, 1.8), (7, 2.2), (2.2, 5), (4.6, 4.6), (7, 5.2)]):
        if index % 3:
            part = trimesh.creation.box((rng.uniform(0.5, 1.4), 1.0, rng.uniform(0.4, 0.9)))
        else:
            part = trimesh.creation.cylinder(0.4, 1.0, transform=TO_Z_UP)
        part.apply_transform(rotation_matrix(rng.uniform(0, 3), (0, 1, 0)))
        parts.append(part.apply_translation((x, 0.5, z)))
    return parts


def home(name):
    corners = build_home(Home.named(name)).corners.reshape(-1, 3)
    return trimesh.Trimesh(corners, np.arange(len(corners)).reshape(-1, 3))


def slanted():
    return [home("home:11").apply_transform(rotation_matrix(0.47, (0, 1, 0)))]


def scan():
    """Small triangles with a centimetre of noise and a colour at each vertex, as a scanner gives."""
    mesh = trimesh.util.concatenate([*shell(6, 5), box((2.5, 0, 0), (2.7, 2.6, 3.5))]).subdivide_to_size(0.3)
    mesh.merge_vertices()
    mesh.vertices += 0.01 * np.sin(mesh.vertices[:, [1, 2, 0]] * 9 + mesh.vertices[:, [2, 0, 1]] * 5)
    mesh.visual.vertex_colors = (128 + 120 * np.sin(mesh.vertices * 2)).astype(np.uint8)
    return [mesh]


def write_mural(path):
    """A room whose wall z = 0 shows red, green, blue and yellow from top left to bottom right."""
    quarters = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 0]]], np.uint8)
    image = Image.fromarray(quarters.repeat(64, axis=0).repeat(64, axis=1))
    if path.suffix == ".obj":
        material = trimesh.visual.material.SimpleMaterial(image=image, diffuse=(255, 255, 255, 255))
    else:
        material = trimesh.visual.material.PBRMaterial(baseColorTexture=image)
    visual = trimesh.visual.TextureVisuals(uv=[(0, 0), (1, 0), (1, 1), (0, 1)], material=material)
    corners = [(0, 0, 0.01), (4, 0, 0.01), (4, 2.5, 0.01), (0, 2.5, 0.01)]
    scene = trimesh.Scene([trimesh.util.concatenate(shell(4, 4))])
    scene.add_geometry(trimesh.Trimesh(corners, [(0, 1, 2), (0, 2, 3)], visual=visual), node_name="Picture.001")
    (scene.apply_transform(TO_Z_UP) if path.suffix == ".glb" else scene).export(path)
    return str(path)

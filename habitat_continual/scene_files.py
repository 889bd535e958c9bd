"""Find the files behind a scene's name, and read which way up they are, by habitat-sim's rules."""

import hashlib
import os
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from crl_envs.errors import ScenarioError, located
from crl_envs.scenario.files import read_file
from crl_envs.scenario.values import as_fields, as_list, as_number, as_text
from habitat_continual.homes.building import PREFIX, Home

FOLDER_VARIABLE = "CRL_SCENES"
"""Relative paths that the working directory lacks are looked up in the folder that this variable names."""
MESH_SUFFIXES = (".glb", ".gltf", ".ply", ".obj")
STAGE_SUFFIX = ".stage_config.json"
INSTANCE_SUFFIX = ".scene_instance.json"
_SEMANTIC_SUFFIXES = ("_semantic.ply", ".semantic.glb")
Z_UP = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
"""Takes a Z-up file's (x, y, z) to the world's (x, z, -y)."""


class SceneFile(NamedTuple):
    path: Path
    """What habitat-sim is given."""
    mesh: Path | None
    """None for a scene that is put together from a dataset's parts."""
    to_world: NDArray[np.float64]
    states_up: bool
    is_scaled: bool = False


def _located_path(name: str) -> Path:
    path, folder = Path(name).expanduser(), os.environ.get(FOLDER_VARIABLE)
    for candidate in (path, Path(folder or "").expanduser() / path):
        if os.path.exists(candidate):
            return candidate.absolute()
    hint = "" if path.is_absolute() else f" under the working directory or under ${FOLDER_VARIABLE}"
    raise ScenarioError(f"there is no file or folder {name!r}{hint}; a generated home is named like 'home:7'")


def stage_of(mesh: Path) -> Path:
    return mesh.with_name(mesh.stem + STAGE_SUFFIX)


def _vector(settings: dict[str, Any], key: str, default: Iterable[float]) -> NDArray[np.float64]:
    values = [as_number(value, key) for value in as_list(settings.get(key, list(default)), key)]
    if len(values) != 3 or not any(values):
        raise ScenarioError(f"expected three numbers, not all zero, got {values}", key)
    return np.array(values)


def _staged(path: Path) -> SceneFile:
    with located(source=str(path)):
        settings = as_fields(read_file(path), required=("render_asset",))
        mesh = path.parent / as_text(settings["render_asset"], "render_asset")
        if not mesh.is_file():
            raise ScenarioError(f"there is no file {str(mesh)!r}", "render_asset")
        up, front = _vector(settings, "up", (0, 1, 0)), _vector(settings, "front", (0, 0, -1))
        up, front = up / np.linalg.norm(up), front / np.linalg.norm(front)
        if abs(up @ front) > 1e-4:
            raise ScenarioError("must be at a right angle to `up`", "front")
        is_scaled = bool((_vector(settings, "scale", (1, 1, 1)) != 1).any())
    return SceneFile(path, mesh, np.array([np.cross(front, up), up, -front]), "up" in settings, is_scaled)


def scene_file(name: str) -> SceneFile:
    """A bare `.glb` is Z-up and any other mesh Y-up, unless a `.stage_config.json` of the same stem says otherwise."""
    path = _located_path(name)
    if path.name.endswith(STAGE_SUFFIX):
        return _staged(path)
    if path.name.endswith(INSTANCE_SUFFIX):
        return SceneFile(path, None, np.eye(3), True)
    if path.suffix.lower() not in MESH_SUFFIXES or not path.is_file():
        kinds = ", ".join((*MESH_SUFFIXES, STAGE_SUFFIX, INSTANCE_SUFFIX))
        raise ScenarioError(f"{name!r} is not a scene; expected a file that ends in one of {kinds}")
    if stage_of(path).is_file():
        return _staged(stage_of(path))
    return SceneFile(path, path, Z_UP if path.suffix == ".glb" else np.eye(3), False)


def scenes_in(name: str) -> list[str]:
    """A scene's own name, or those of the scenes at any depth under a folder, sorted."""
    if name.startswith(PREFIX):
        Home.named(name)
        return [name]
    folder = _located_path(name)
    if not folder.is_dir():
        scene_file(name)
        return [Path(name).as_posix()]
    files = sorted(path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("."))
    # A dataset of scene instances also holds the meshes of its stages and objects, which are not scenes.
    found = [path for path in files if path.name.endswith(INSTANCE_SUFFIX)]
    if not found:
        found = [path for path in files if path.name.endswith(STAGE_SUFFIX)]
        staged = {_staged(path).mesh for path in found}
        meshes = [path for path in files if path.suffix.lower() in MESH_SUFFIXES and path not in staged]
        found += [path for path in meshes if not path.name.endswith(_SEMANTIC_SUFFIXES)]
    if not found:
        raise ScenarioError(f"the folder {name!r} holds no scene ({', '.join(MESH_SUFFIXES)})")
    return sorted((name / path.relative_to(folder)).as_posix() for path in found)


@lru_cache(maxsize=4096)
def _file_hash(path: Path, size: int, modified: int) -> bytes:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise ScenarioError(f"cannot be read: {error.strerror}", source=str(path)) from None


def checksum_of(name: str) -> str | None:
    """Of a scene's mesh and stage files, wherever they lie. A generated home has none: its name says it all."""
    if name.startswith(PREFIX):
        return None
    found = scene_file(name)
    paths = dict.fromkeys((found.path, found.mesh or found.path))
    hashes = [_file_hash(path, path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    return "sha256:" + hashlib.sha256(b"".join(hashes)).hexdigest()[:16]

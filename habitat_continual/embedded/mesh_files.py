"""Read GLB, glTF, PLY and OBJ files through trimesh."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crl_envs.errors import ScenarioError, require
from habitat_continual.mesh import CATEGORIES, Mesh, joined, shaded, untextured
from habitat_continual.scene_files import SceneFile

_ELSEWHERE = 'the embedded back end cannot read it; use backend="habitat"'
_MAX_TEXTURE = 2048
_PLAIN = (200, 200, 200)
_UNREADABLE = {
    "basis": "Basis-compressed textures",
    "ktx2": "Basis-compressed textures",
    "draco": "Draco-compressed meshes",
    "meshopt": "meshopt-compressed meshes",
}


def _check_gltf(path: Path) -> None:
    """trimesh leaves out what it cannot decode or find, which would give a blank scene and no error."""
    with path.open("rb") as file:
        if path.suffix.lower() == ".glb":
            header = file.read(20)
            if not header.startswith(b"glTF"):
                raise ScenarioError("is not a GLB file; it may be an unfinished download or a Git LFS pointer")
            document = json.loads(file.read(int.from_bytes(header[12:16], "little")))
        else:
            document = json.load(file)
    uses = [*document.get("extensionsUsed", ()), *document.get("extensionsRequired", ())]
    for image in document.get("images", ()):
        uses += [image.get("mimeType", ""), Path(image.get("uri", "")[-16:]).suffix]
    for word, what in _UNREADABLE.items():
        if any(word in use.lower() for use in uses):
            raise ScenarioError(f"has {what}, so {_ELSEWHERE}")


def _strict_resolver(trimesh: Any, path: Path, missing: list[str]) -> Any:
    class Resolver(trimesh.resolvers.FilePathResolver):  # type: ignore[misc]
        def get(self, name: str) -> Any:
            try:
                return super().get(name)
            except (OSError, ValueError):
                missing.append(name)
                raise

    return Resolver(str(path))


def _label(*names: str) -> int:
    """The category that a node or its mesh is named after, as in `chair`, `Chair.001` or `chair_2`."""
    words = (re.split("[^a-z]", str(name).lower())[0] for name in names)
    return next((CATEGORIES.index(word) for word in words if word in CATEGORIES), 0)


def _as_bytes(colours: Any) -> NDArray[np.float64]:
    """glTF's vertex colours are floats, bytes or 16-bit integers."""
    colours = np.asarray(colours)
    return np.asarray(colours[..., :3] * (255 / (1 if colours.dtype.kind == "f" else np.iinfo(colours.dtype).max)))


class _Parts:
    def __init__(self) -> None:
        self.images: list[NDArray[np.uint8]] = []
        self._image_numbers: dict[int, int] = {}

    def _texture(self, image: Any) -> int:
        if id(image) not in self._image_numbers:
            self._image_numbers[id(image)] = len(self.images)
            small = image.convert("RGB")
            small.thumbnail((_MAX_TEXTURE, _MAX_TEXTURE))
            self.images.append(np.asarray(small))
        return self._image_numbers[id(image)]

    def part(self, geometry: Any, transform: NDArray[np.float64], label: int) -> Mesh:
        # A mirroring transform would turn every face inside out.
        faces = np.asarray(geometry.faces)[:, :: 1 if np.linalg.det(transform[:, :3]) > 0 else -1]
        corners = (np.asarray(geometry.vertices) @ transform[:, :3].T + transform[:, 3])[faces]
        if not np.isfinite(corners).all():
            raise ScenarioError("has a vertex that is not finite")
        visual = geometry.visual
        if visual.kind == "vertex":
            return untextured(corners, visual.vertex_colors[faces, :3], label)
        if visual.kind == "face":
            return untextured(corners, visual.face_colors[:, None, :3], label)
        if visual.kind != "texture":
            return shaded(untextured(corners, _PLAIN, label))
        material = visual.material
        if hasattr(material, "baseColorFactor"):
            factor, image = material.baseColorFactor, material.baseColorTexture
        else:
            factor, image = material.diffuse, material.image
            if image is not None and "kd" not in material.kwargs:  # trimesh's stand-in for no colour is a dark grey.
                factor = None
        colours = np.full(3, 255.0) if factor is None else np.asarray(factor[:3], float)
        if "color" in visual.vertex_attributes:
            colours = _as_bytes(visual.vertex_attributes["color"])[faces] * colours / 255
        mesh = untextured(corners, np.rint(colours).clip(0, 255), label)
        if image is None or visual.uv is None:
            return mesh
        uv = np.nan_to_num(np.asarray(visual.uv)[faces] * (1, -1) + (0, 1), posinf=0, neginf=0).astype(np.float32)
        return mesh._replace(uv=uv, textures=np.full(len(faces), self._texture(image), np.int32))


def _read(trimesh: Any, path: Path, to_world: NDArray[np.float64]) -> Mesh:
    if path.suffix.lower() in (".glb", ".gltf"):
        _check_gltf(path)
    missing: list[str] = []
    scene = trimesh.load(path, force="scene", process=False, resolver=_strict_resolver(trimesh, path, missing))
    if missing:
        raise ScenarioError(f"refers to {missing[0]!r}, which is not in its folder")
    parts, meshes = _Parts(), []
    # trimesh names unnamed nodes at random, so only the order of the graph can be relied on.
    for node in scene.graph.nodes_geometry:
        transform, name = scene.graph[node]
        if isinstance(geometry := scene.geometry[name], trimesh.Trimesh) and len(geometry.faces):
            meshes.append(parts.part(geometry, to_world @ transform[:3], _label(node, name)))
    if not meshes:
        raise ScenarioError("holds no triangles")
    return joined(meshes, parts.images)


def read_mesh(file: SceneFile) -> Mesh:
    if file.mesh is None or file.is_scaled:
        what = "is scaled by its stage file" if file.is_scaled else "is put together from a dataset's parts"
        raise ScenarioError(f"{what}, so {_ELSEWHERE}")
    trimesh = require("trimesh", "habitat")
    try:
        return _read(trimesh, file.mesh, file.to_world)
    except ScenarioError:
        raise
    except Exception as error:  # trimesh's readers fail on a damaged file with errors of every kind.
        cause = f"{type(error).__name__}: {error!s:.120}"
        raise ScenarioError(f"is damaged ({cause}), or else {_ELSEWHERE}") from error

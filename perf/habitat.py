"""Steps per second of the embedded simulator, beside habitat-sim's if that can be imported. Needs the `habitat` extra.

Everything plays the same random actions in RGB-D. habitat-sim is timed bare, through its own `Simulator.step` on the
same homes, with no task, reward or reset; ours includes all three. Contenders take turns, and the median round counts.
"""

import importlib.util
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import trimesh

from habitat_continual import export_home, habitat_benchmark_generator, open_simulator

HOMES = ["home:0", "home:1", "home:2", "home:3"]
ROUNDS, SCAN_TRIANGLES = 5, 500_000
NAMES = ("move_forward", "turn_left", "turn_right")
Race = Callable[[list[int]], float]
"""Plays the actions, and gives the seconds that it took."""
QUIET_AND_HEADLESS = {"EGL_PLATFORM": "surfaceless", "MAGNUM_LOG": "quiet", "HABITAT_SIM_LOG": "quiet"}
HELD: list[Any] = []
"""The bare simulator, in the process that runs it."""


def ours(scenes: list[str], resolution: int, backend: str = "embedded") -> Race:
    scenario = habitat_benchmark_generator(
        simulator={"backend": backend, "resolution": resolution},
        tasks=[{"type": "point_nav", "difficulty": "medium"}],
        scene_manager={"scenes": scenes},
    )
    env = gym.make("ContinualEnv-v0", scenario=scenario)

    def play(actions: list[int]) -> float:
        start = time.perf_counter()
        for index in range(len(scenes)):
            env.reset(seed=actions[0] + sum(actions), options={"experience": index})
            for action in actions[index :: len(scenes)]:
                _, _, terminated, truncated, _ = env.step(action)
                if terminated or truncated:
                    env.reset()
        return time.perf_counter() - start

    return play


def bare(files: list[str], starts: list[Any], resolution: int, actions: list[int]) -> float:
    """Runs in a process of its own, since two simulators cannot share one. Loading a scene is not timed."""
    import habitat_sim
    import magnum

    seconds = 0.0
    for index, (file, start) in enumerate(zip(files, starts, strict=True)):
        settings, sensors = habitat_sim.SimulatorConfiguration(), []
        settings.scene_id, settings.gpu_device_id, settings.load_semantic_mesh = file, -1, False
        for kind in ("COLOR", "DEPTH"):
            sensors.append(spec := habitat_sim.CameraSensorSpec())
            spec.uuid, spec.sensor_type, spec.resolution = kind, getattr(habitat_sim.SensorType, kind), [resolution] * 2
            spec.position = magnum.Vector3(0, 1.25, 0)
        agent = habitat_sim.agent.AgentConfiguration(sensor_specifications=sensors)
        configuration = habitat_sim.Configuration(settings, [agent])
        if HELD:
            HELD[0].reconfigure(configuration)
        else:
            HELD.append(habitat_sim.Simulator(configuration))
        sim, navmesh = HELD[0], habitat_sim.NavMeshSettings()
        navmesh.set_defaults()
        sim.recompute_navmesh(sim.pathfinder, navmesh)
        sim.get_agent(0).set_state(habitat_sim.AgentState(np.array(start, np.float32)))
        sim.step("turn_left")
        began = time.perf_counter()
        for action in actions[index :: len(files)]:
            sim.step(NAMES[action])
        seconds += time.perf_counter() - began
    return seconds


def race(contenders: dict[str, tuple[Race, int]], rounds: int) -> dict[str, float]:
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(rounds):
        for name, (play, steps) in contenders.items():
            rates[name].append(steps / play(np.random.default_rng(number).integers(3, size=steps).tolist()))
    return {name: statistics.median(values) for name, values in rates.items()}


def write_scan(home: Path, path: Path) -> int:
    """A home cut into small triangles, with noise in each vertex's place and colour."""
    whole = trimesh.load(home, force="mesh")
    mesh, edge = trimesh.Trimesh(), 0.2
    while len(mesh.faces) < SCAN_TRIANGLES:
        mesh = trimesh.Trimesh(*trimesh.remesh.subdivide_to_size(whole.vertices, whole.faces, edge, max_iter=20))
        edge *= 0.85
    mesh.vertices += 0.004 * np.sin(40 * mesh.vertices[:, [1, 2, 0]])
    mesh.visual.vertex_colors = np.random.default_rng(0).integers(256, size=mesh.vertices.shape, dtype=np.uint8)
    mesh.export(path)
    return len(mesh.faces)


def switch_milliseconds(scenes: list[str], backend: str) -> float:
    """The slowest step of a stream that returns to scenes in mid-episode at every step."""
    scenario = habitat_benchmark_generator(
        simulator={"backend": backend}, task_iterator={"steps": 100}, scene_manager={"scenes": scenes, "steps": 1}
    )
    env, times = gym.make("ContinualEnv-v0", scenario=scenario), []
    env.reset(seed=0)
    for _ in range(99):
        start = time.perf_counter()
        env.step(1)
        times.append(time.perf_counter() - start)
    return 1000 * max(times[len(scenes) :])


def main(folder: Path, pool: ProcessPoolExecutor | None) -> None:
    files = [export_home(name, folder / f"{index}.glb") for index, name in enumerate(HOMES)]
    triangles = write_scan(files[0], scan := folder / "scan.glb")
    cases = [
        ("Generated homes, 64 x 64", HOMES, files, 64, 8000, ROUNDS),
        ("Generated homes, 128 x 128", HOMES, files, 128, 4000, ROUNDS),
        (f"A scan of {triangles:,} triangles, 64 x 64", [str(scan)], [scan], 64, 600, 3),
    ]
    print("| Steps per second | Embedded, `gym.make` | habitat-sim, bare | Ratio | habitat-sim, `gym.make` |")
    print("|---|--:|--:|--:|--:|")
    for title, scenes, paths, resolution, steps, rounds in cases:
        contenders = {"embedded": (ours(scenes, resolution), steps)}
        if pool:
            given = [str(path) for path in paths], [open_simulator(scene).position for scene in scenes], resolution
            fewer = steps // (8 if scenes is HOMES else 20)
            contenders["bare"] = lambda actions, given=given: pool.submit(bare, *given, actions).result(), fewer
            contenders["adapter"] = ours(scenes, resolution, "habitat"), fewer
        rates = race(contenders, rounds)
        cells = ["-"] * 3
        if pool:
            cells = [f"{rates['bare']:,.0f}", f"{rates['embedded'] / rates['bare']:.1f}x", f"{rates['adapter']:,.0f}"]
        print(f"| {title} | {rates['embedded']:,.0f} | {' | '.join(cells)} |", flush=True)
    slowest = switch_milliseconds([*HOMES, str(scan)], "embedded")
    print(f"\nThe slowest step with a switch to a scene already seen, the scan among them: {slowest:.2f} ms.")
    if pool:
        print(f"On habitat-sim, among the homes alone: {switch_milliseconds(HOMES, 'habitat'):.2f} ms.")


if __name__ == "__main__":
    os.environ.update(QUIET_AND_HEADLESS)
    has_peer = importlib.util.find_spec("habitat_sim") is not None
    if not has_peer:
        print("habitat-sim cannot be imported, so it is left out.\n")
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as workers:
        main(Path(name), workers if has_peer else None)

"""Measure the embedded back end against the real habitat-sim. `python -m habitat.agreement` prints the docs' table."""

import math
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

from habitat import scenes
from habitat_continual import ShortestPathFollower, open_simulator

BACKENDS = ("embedded", "habitat")
FILES = {
    "duplex.glb": scenes.duplex,
    "clutter.ply": scenes.clutter,
    "slanted.obj": scenes.slanted,
    "scan.glb": scenes.scan,
}
WITH_STOP = ["move_forward", "turn_left", "turn_right", "stop"]
FOLLOWED = (
    {"task": {"type": "point_nav", "difficulty": "hard"}, "actions": WITH_STOP},
    {"task": {"type": "object_nav", "difficulty": "medium"}},
)


def scene_named(name, folder):
    return scenes.saved(FILES[name](), folder / name) if name in FILES else name


def views_and_moves(ours, theirs, poses):
    """Each view's share of depth pixels within 2 cm, and how far apart each move ends that neither finds blocked."""
    rng, close, gaps = np.random.default_rng(0), [], []
    for yaw in range(poses):
        point = theirs.sample_point(rng)
        ours.place(point, yaw), theirs.place(point, yaw)
        close.append(np.mean(np.abs(ours.observe()["depth"] - theirs.observe()["depth"]) < 0.02))
        if not ours.move(0.25) | theirs.move(0.25):
            gaps.append(math.dist(ours.position[::2], theirs.position[::2]))
    return close, gaps


def geodesic_errors(ours, theirs, pairs):
    """Random pairs of points, each with the relative error of our distance."""
    rng = np.random.default_rng(0)
    for _ in range(pairs):
        a, b = theirs.sample_point(rng), theirs.sample_point(rng)
        yield a, b, ours.geodesic_distance(a, b) / theirs.geodesic_distance(a, b) - 1


def followed(scene, backend, episodes):
    """The follower's outcomes in so many episodes of each navigation task."""
    for settings in FOLLOWED:
        env = gym.make("HabitatTask-v0", scene=scene, backend=backend, sensors=["goal", "object_goal"], **settings)
        follower = ShortestPathFollower(env)
        for seed in range(episodes):
            env.reset(seed=seed)
            terminated = truncated = False
            while not (terminated or truncated):
                _, _, terminated, truncated, info = env.step(follower.act())
            yield info["outcomes"]


def print_row(title, names):
    close, gaps, errors, successes = [], [], [], {backend: [] for backend in BACKENDS}
    for scene in names:
        pair = [open_simulator(scene, backend) for backend in BACKENDS]
        views, moves = views_and_moves(*pair, 200 // len(names))
        close, gaps = close + views, gaps + moves
        errors += [error for _, _, error in geodesic_errors(*pair, 1000 // len(names))]
        for backend, results in successes.items():
            results += [outcomes["success"] for outcomes in followed(scene, backend, 100 // len(names))]
    sizes = np.abs(errors)
    cells = [f"{np.mean(close):.2%}", f"{1000 * max(gaps):.2f} mm", f"{sizes.mean():.2%}"]
    cells += [f"{min(errors):+.1%} to {max(errors):+.1%}", f"{np.sum(sizes > 0.1)}"]
    cells += [f"{np.mean(results):.1%}" for results in successes.values()]
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    print("| Scene | Depth | Move | Geodesic, mean | Range | Over 10% | Follower, embedded | Follower, habitat-sim |")
    print("|---|" + "--:|" * 7)
    print_row("`flat.glb`", [scenes.FLAT])
    print_row("`home:100` to `home:119`", [f"home:{seed}" for seed in range(100, 120)])
    with tempfile.TemporaryDirectory() as scratch:
        for file in FILES:
            print_row(f"`{file}`", [scene_named(file, Path(scratch))])

"""The embedded back end beside the real habitat-sim, on scenes other than the recorded one."""

import math
from itertools import pairwise

import numpy as np
import pytest

from habitat import scenes
from habitat_continual import open_simulator

pytestmark = scenes.needs_habitat
FILES = {
    "duplex.glb": scenes.duplex,
    "clutter.ply": scenes.clutter,
    "slanted.obj": scenes.slanted,
    "scan.glb": scenes.scan,
}


@pytest.fixture(params=["home:20", "home:21", "home:22:loft:8", *FILES])
def pair(request, tmp_path):
    name = request.param
    scene = scenes.saved(FILES[name](), tmp_path / name) if name in FILES else name
    return open_simulator(scene, "embedded"), open_simulator(scene, "habitat")


def test_depth_and_free_moves_agree(pair):
    (ours, theirs), rng, close, gaps = pair, np.random.default_rng(0), [], []
    for yaw in range(40):
        point = theirs.sample_point(rng)
        ours.place(point, yaw), theirs.place(point, yaw)
        close.append(np.abs(ours.observe()["depth"] - theirs.observe()["depth"]) < 0.02)
        if not ours.move(0.25) | theirs.move(0.25):
            gaps.append(math.dist(ours.position[::2], theirs.position[::2]))
    assert np.mean(close) > 0.99
    assert len(gaps) > 20
    assert max(gaps) < 0.01


def test_geodesics_agree_wherever_habitat_sim_finds_the_shortest_way(pair):
    (ours, theirs), rng, errors = pair, np.random.default_rng(0), []
    assert ours.floor_area == pytest.approx(theirs.floor_area, rel=0.1)
    for _ in range(200):
        a, b = theirs.sample_point(rng), theirs.sample_point(rng)
        distance = ours.geodesic_distance(a, b)
        errors.append(distance / theirs.geodesic_distance(a, b) - 1)
        if errors[-1] < -0.1:
            # It went round the far side of something: by its own measure, our way is open and as short as we say.
            legs = pairwise(ours.shortest_path(a, b))
            assert sum(theirs.geodesic_distance(*leg) for leg in legs) == pytest.approx(distance, rel=0.03)
    assert np.mean(np.abs(errors)) < 0.01
    assert max(errors) < 0.1
    assert np.mean(np.abs(errors) > 0.1) < 0.02

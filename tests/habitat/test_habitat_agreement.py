"""The embedded back end beside the real habitat-sim, on scenes other than the recorded one."""

import json
from itertools import pairwise

import numpy as np
import pytest

from habitat.agreement import BACKENDS, FILES, geodesic_errors, scene_named, views_and_moves
from habitat.scenes import box, needs_habitat, saved, shell, write_stage
from habitat_continual import SceneManager, open_simulator

pytestmark = needs_habitat


@pytest.fixture(params=["home:20", "home:21", "home:22:loft:8", *FILES])
def pair(request, tmp_path):
    scene = scene_named(request.param, tmp_path)
    return [open_simulator(scene, backend) for backend in BACKENDS]


def test_depth_and_free_moves_agree(pair):
    close, gaps = views_and_moves(*pair, 40)
    assert np.mean(close) > 0.99
    assert len(gaps) > 20
    assert max(gaps) < 0.01


def test_geodesics_agree_wherever_habitat_sim_finds_the_shortest_way(pair):
    (ours, theirs), errors = pair, []
    assert ours.floor_area == pytest.approx(theirs.floor_area, rel=0.1)
    for a, b, error in geodesic_errors(ours, theirs, 200):
        errors.append(error)
        if error < -0.1:
            # It went round the far side of something: by its own measure, our way is open and as short as we say.
            length = sum(theirs.geodesic_distance(*leg) for leg in pairwise(ours.shortest_path(a, b)))
            assert length == pytest.approx(ours.geodesic_distance(a, b), rel=0.03)
    assert np.mean(np.abs(errors)) < 0.01
    assert max(errors) < 0.1
    assert np.mean(np.abs(errors) > 0.1) < 0.02


def test_a_dataset_of_scene_instances_is_put_together_by_habitat_sim(tmp_path):
    write_stage(tmp_path / "room.stage_config.json", saved(shell(6, 6), tmp_path / "room.glb", turn=False))
    write_stage(tmp_path / "desk.object_config.json", saved([box((-1, -0.5, -1), (1, 0.5, 1))], tmp_path / "desk.ply"))
    desk = {"template_name": "desk", "translation": [3, 0.5, 3], "motion_type": "STATIC"}
    instance = {"stage_instance": {"template_name": "room"}, "object_instances": [desk]}
    (tmp_path / "office.scene_instance.json").write_text(json.dumps(instance))
    dataset = {part: {"paths": {".json": ["."]}} for part in ("stages", "objects", "scene_instances")}
    (tmp_path / "all.scene_dataset_config.json").write_text(json.dumps(dataset))
    (scene,) = SceneManager(tmp_path).names
    sim = open_simulator(scene, "habitat", sensor_height=0.5)
    sim.place((3, 0, 5.5), 0)
    assert sim.observe()["depth"][32, 32] == pytest.approx(1.5, abs=0.01)
    assert sim.geodesic_distance((3, 0, 5.5), (3, 0, 0.5)) > 5.3
    sim.load_scene("home:0")
    sim.place(sim.sample_point(np.random.default_rng(0)), 0)
    assert sim.observe()["depth"].min() > 0

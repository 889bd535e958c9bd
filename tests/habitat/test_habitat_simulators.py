"""What both back ends must do. The habitat-sim cases run against the real simulator, and skip where it is absent."""

import copy
import json
import math
import shutil

import numpy as np
import psutil
import pytest

from crl_envs.errors import ScenarioError, TaskError
from habitat import scenes
from habitat.scenes import BACKENDS, FLAT, ORACLE, box, saved, shell
from habitat_continual import CATEGORIES, NoPointError, export_home, open_simulator

pytestmark = pytest.mark.parametrize("backend", BACKENDS)
RECORDED = json.loads((ORACLE / "flat.json").read_text())
ALL_IMAGES = ("rgb", "depth", "semantic")


def test_images_match_those_recorded_from_habitat_sim(backend):
    sim, recorded = open_simulator(FLAT, backend), np.load(ORACLE / "flat.npz")
    for view, depth, rgb in zip(RECORDED["views"], recorded["depth"], recorded["rgb"], strict=True):
        sim.place(view["position"], view["yaw"])
        seen = sim.observe()
        assert {name: (image.shape, image.dtype) for name, image in seen.items()} == {
            "rgb": ((64, 64, 3), np.uint8),
            "depth": ((64, 64), np.float32),
        }
        assert np.mean(np.abs(seen["depth"] - depth) < 0.02) >= 0.99
        assert np.mean(seen["rgb"] == rgb[..., :3]) >= 0.99


def test_geodesics_match_those_recorded(backend):
    sim = open_simulator(FLAT, backend)
    errors = [abs(sim.geodesic_distance(row["start"], row["goal"]) / row["geodesic"] - 1) for row in RECORDED["paths"]]
    assert np.mean(errors) < 0.01
    assert max(errors) < 0.05


def test_moves_match_those_recorded(backend):
    sim, agreed = open_simulator(FLAT, backend), []
    for walk in RECORDED["walks"]:
        sim.place(walk["position"], walk["yaw"])
        for action, x, z, collided in walk["steps"]:
            if action == "move_forward":
                agreed.append(sim.move(0.25) == collided)
            else:
                sim.turn(math.radians(10 if action == "turn_left" else -10))
            assert math.dist(sim.position, (x, 0, z)) < (0.05 if collided else 0.01)
            sim.place((x, 0, z), sim.yaw)
    assert np.mean(agreed) > 0.95


def test_a_path_goes_round_the_wall_and_has_the_geodesic_length(backend):
    sim, start, goal = open_simulator(FLAT, backend), (3.7, 0, -1), (4.3, 0, -1)
    path = sim.shortest_path(start, goal)
    assert np.allclose([path[0], path[-1]], [start, goal], atol=0.01)
    assert min(z for _, _, z in path) == pytest.approx(-3.5, abs=0.06)
    assert sum(map(math.dist, path, path[1:])) == pytest.approx(sim.geodesic_distance(start, goal), abs=1e-3)


def test_there_is_no_way_to_the_roof_or_to_nowhere(backend):
    sim = open_simulator(FLAT, backend)
    for point in ((2, 2.7, -2), (1e9, 0, 0)):
        assert sim.geodesic_distance((1, 0, -1), point) == sim.geodesic_distance(point, (1, 0, -1)) == math.inf
        assert sim.shortest_path((1, 0, -1), point) == []
        assert not sim.is_indoors(point)
    assert sim.snap((50, 0, 0)) is None
    assert sim.snap((3.97, 0, -1)) == pytest.approx((3.85, 0, -1), abs=0.01)


def test_starts_are_never_on_the_roof_a_table_or_the_lawn(backend, tmp_path):
    house = [*shell(6, 5)[1:], box((1, 0, 1), (3, 0.6, 3))]
    del house[0]  # An open side joins the floor to the lawn.
    sim = open_simulator(saved([*house, box((-4, -0.1, -3), (9, 0, 8))], tmp_path / "lawn.glb"), backend)
    rng = np.random.default_rng(0)
    x, y, z = np.array([sim.sample_point(rng) for _ in range(100)]).T
    assert np.abs(y).max() < 0.02
    assert -0.2 < x.min() < 0.5 < 5.3 < x.max() < 6
    assert 0 < z.min() < 0.5 < 4.3 < z.max() < 5


def test_a_scene_without_a_ceiling_uses_its_floor(backend, tmp_path):
    path = saved([*shell(6, 5, roof=False), box((1, 0, 1), (3, 0.6, 3))], tmp_path / "open.glb")
    sim, rng = open_simulator(path, backend), np.random.default_rng(0)
    assert max(abs(sim.sample_point(rng)[1]) for _ in range(50)) < 0.02
    sim.place((5, 0, 4.5), 0)
    assert sim.observe()["depth"][0, 32] == 0


def test_a_move_that_is_not_a_number_is_refused(backend):
    sim = open_simulator(FLAT, backend)
    pose = sim.position, sim.yaw
    for act in (sim.move, sim.turn):
        with pytest.raises(TaskError, match="nan"):
            act(math.nan)
    assert (sim.position, sim.yaw) == pose


def test_sampling_gives_up(backend):
    tried = []
    with pytest.raises(NoPointError, match=r"flat\.glb"):
        open_simulator(FLAT, backend).sample_point(np.random.default_rng(0), tried.append)
    assert len(tried) == 300


def test_a_scene_without_a_floor_is_refused(backend, tmp_path):
    with pytest.raises(ScenarioError, match=r"tiny\.glb: has no floor to walk on"):
        open_simulator(saved([box((0, 0, 0), (1, 0.5, 1))], tmp_path / "tiny.glb"), backend)


def test_a_scene_on_its_side_is_named_and_a_stage_file_rights_it(backend, tmp_path):
    upright = open_simulator(saved(shell(5, 4), tmp_path / "z.glb"), backend)
    with pytest.raises(ScenarioError, match="lie on its side") as caught:
        open_simulator(saved(shell(5, 4), tmp_path / "y.glb", turn=False), backend)
    advice = str(caught.value)
    (tmp_path / "y.stage_config.json").write_text(advice[advice.index("{") : advice.index("}") + 1])
    if backend == "habitat":
        with pytest.raises(ScenarioError, match="start a new process"):
            open_simulator(tmp_path / "y.glb", backend)
        tmp_path = shutil.copytree(tmp_path, tmp_path / "unread")
    upright.place((1, 0, 3), -0.5)
    for name in ("y.glb", "y.stage_config.json"):
        sim = open_simulator(tmp_path / name, backend)
        sim.place((1, 0, 3), -0.5)
        assert np.allclose(sim.observe()["depth"], upright.observe()["depth"], atol=0.01)


def test_a_stage_file_can_turn_a_scene(backend, tmp_path):
    mesh = saved(shell(8, 3), tmp_path / "hall.glb", turn=False)
    sim = open_simulator(
        scenes.write_stage(tmp_path / "t.stage_config.json", mesh, up=[0, 1, 0], front=[1, 0, 0]), backend
    )
    sim.place((1.5, 0, -1), 0)
    assert sim.observe()["depth"][32, 32] == pytest.approx(7, abs=0.01)


def test_stairs_join_two_storeys(backend, tmp_path):
    sim = open_simulator(saved(scenes.duplex(), tmp_path / "duplex.glb"), backend)
    assert 10 < sim.geodesic_distance((4, 0, 3), (4, 2.72, 3)) < 11
    sim.place((0.6, 0, 0.6), -math.pi / 2)
    assert not any(sim.move(0.25) for _ in range(26))
    assert sim.position == pytest.approx((7.1, 2.72, 0.6), abs=0.15)


@pytest.mark.parametrize("suffix", [".glb", ".obj"])
def test_a_texture_hangs_the_right_way_up(backend, suffix, tmp_path):
    sim = open_simulator(scenes.write_mural(tmp_path / f"mural{suffix}"), backend)
    sim.place((2, 0, 2), 0)
    quarters = sim.observe()["rgb"][[22, 22, 42, 42], [16, 48, 16, 48]]
    assert np.allclose(quarters, [[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 0]], atol=3)


def test_a_camera_can_be_wide_low_and_narrow(backend):
    sim = open_simulator(FLAT, backend, (20, 40), 0.5, hfov=60)
    sim.place((3, 0, -0.5), 0)
    depth = sim.observe()["depth"]
    assert depth.shape == (20, 40)
    assert depth[-1, 20] == pytest.approx(0.5 * 20 / math.tan(math.radians(30)) / 9.5, abs=0.01)


def test_objects_are_seen_and_leave_with_the_scene(backend):
    sim = open_simulator(FLAT, backend, sensors=ALL_IMAGES)
    sim.place((3.2, 0, -0.5), 0)
    empty = sim.observe()
    sim.add_object("pillar", (3.2, 0, -2.5), (0, 250, 0))
    seen = sim.observe()
    pillar = seen["semantic"] == CATEGORIES.index("pillar")
    assert 50 < pillar.sum() < 150
    assert np.allclose(seen["depth"][pillar], 1.85, atol=0.15)
    assert (seen["rgb"][pillar].min(axis=0) >= (0, 180, 0)).all()
    assert np.array_equal(seen["rgb"][~pillar], empty["rgb"][~pillar])
    sim.load_scene(FLAT)
    assert np.array_equal(sim.observe()["depth"], empty["depth"])


def test_lighting_scales_colours_only(backend):
    sim = open_simulator(FLAT, backend)
    before = sim.observe()
    sim.set_lighting(0.5, tint=(1, 1, 4))
    after = sim.observe()
    assert np.allclose(after["rgb"], np.minimum(before["rgb"] * [0.5, 0.5, 2], 255), atol=1)
    assert np.array_equal(after["depth"], before["depth"])


def test_an_exported_home_is_the_generated_one(backend, tmp_path):
    own = open_simulator("home:3:loft", sensors=ALL_IMAGES)
    read = open_simulator(export_home("home:3:loft", tmp_path / "a.glb"), backend, sensors=ALL_IMAGES)
    rng, labels = np.random.default_rng(0), set()
    for yaw in range(8):
        point = own.sample_point(rng)
        own.place(point, yaw), read.place(point, yaw)
        ours, theirs = own.observe(), read.observe()
        for name in ALL_IMAGES:
            assert np.mean(np.abs(ours[name].astype(float) - theirs[name]) < 0.02) > 0.99
        labels |= {CATEGORIES[label] for label in np.unique(theirs["semantic"])}
    assert {"wall", "floor", "ceiling"} < labels
    assert "unknown" not in labels


def test_simulators_in_one_process_do_not_disturb_each_other(backend):
    one, other = open_simulator(FLAT, backend), open_simulator("home:1", backend, 32)
    twin = open_simulator(FLAT, backend)
    one.add_object("ball", one.destination(1.5))
    first, copied = one.observe(), copy.deepcopy(one)
    other.observe(), twin.observe()
    other.close(), other.close(), twin.close()
    for sim in (one, copied):
        assert np.array_equal(sim.observe()["rgb"], first["rgb"])
    with pytest.raises(TaskError, match="closed"):
        other.observe()


def test_memory_levels_off_over_a_hundred_switches(backend):
    sim, used = open_simulator("home:0", backend, 256), []
    for switch in range(150):
        sim.load_scene(f"home:{switch % 3}")
        sim.add_object("cone", sim.position)
        sim.observe()
        used.append(psutil.Process().memory_info().rss)
    # Leaving the sensors behind at each switch would come to over 50 MiB.
    assert used[-1] - used[49] < 15 << 20

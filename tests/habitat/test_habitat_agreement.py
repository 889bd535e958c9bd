"""The embedded back end beside the real habitat-sim, on scenes other than the recorded one."""

from itertools import pairwise

import numpy as np
import pytest

from habitat.agreement import BACKENDS, FILES, geodesic_errors, scene_named, views_and_moves
from habitat.scenes import needs_habitat
from habitat_continual import open_simulator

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

import math

import pytest
from pytest import approx

from crl_envs import Experience, Scenario, Task, run_scenario
from crl_envs.metrics import Results, learning_area
from records import rows_of
from toy_envs import Counter


def episode(step, length, reward, copy=0, **columns):
    return {"step": step, "length": length, "reward": reward, "copy": copy, **columns}


def test_many_short_episodes_count_for_their_steps_only():
    rows = rows_of(*(episode(10 * k, 10, 10) for k in range(1, 11)), episode(200, 100, 100))
    assert learning_area(rows, 0, 200) == approx(55)  # The mean over episodes is 18.


def test_an_episode_that_spans_a_boundary_counts_on_both_sides():
    rows = rows_of(episode(80, 80, 1), episode(140, 60, 6, experience=1), episode(200, 60, 11, experience=1))
    assert learning_area(rows, 0, 100) == approx(0.8 * 1 + 0.2 * 6)
    assert learning_area(rows, 100, 200) == approx(0.4 * 6 + 0.6 * 11)


def test_copies_share_the_steps():
    rows = rows_of(episode(20, 10, 2), episode(40, 10, 4), episode(40, 20, 10, copy=1))
    assert (learning_area(rows, 0, 20), learning_area(rows, 20, 40)) == approx((6, 7))


@pytest.mark.parametrize(
    ("rows", "area"),
    [
        ([episode(80, 80, -800), episode(100, 20, -200, cut=1)], -800),  # A partial sum of costs would flatter.
        ([episode(10, 10, 10), episode(100, 90, 90, cut=1)], 0.1 * 10 + 0.9 * 90),
        ([episode(20, 10, 10), episode(100, 40, 40, cut=1), episode(100, 50, 50, copy=1, cut=1)], 1 + 16 + 25),
    ],
)
def test_cut_episodes_bias_the_area_neither_way(rows, area):
    assert learning_area(rows_of(*rows), 0, 100) == approx(area)


def test_without_a_finished_episode_there_is_no_area():
    assert math.isnan(learning_area(rows_of(episode(100, 100, -100, cut=1)), 0, 100))
    assert math.isnan(learning_area(rows_of(episode(100, 100, 5, checkpoint=0)), 0, 100))


def test_masked_copies_leak_nothing_between_experiences(tmp_path):
    experiences = [Experience(Task(Counter, {"length": size, "jitter": 40}), episodes=11) for size in (1, 50, 5)]
    run = run_scenario(Scenario.from_experiences("masked", experiences), "random", tmp_path / "run", num_envs=8)
    rows, first = run.lifetimes[0].episodes, 0
    for index in range(3):
        own = rows[rows["experience"] == index]
        expected, last = own["reward"] @ own["length"] / own["length"].sum(), own["step"][-1]
        assert learning_area(rows, first, last) == approx(expected) == learning_area(own, first, last)
        assert Results.of_run(run).finished[0].scoring.areas[index] == approx(expected)
        first = last


def test_a_stream_without_boundaries(tmp_path):
    experiences = [Experience(Task(Counter, {"tag": tag, "length": 30}), steps=101) for tag in range(5)]
    scenario = Scenario.from_experiences("seamless", experiences, boundary="continue", track="none")
    results = Results.of_run(run_scenario(scenario, "random", tmp_path / "run", num_envs=4))
    assert results.finished[0].scoring.areas[:4] == approx([30] * 4)
    assert results.mean("recovery_time").value == 0

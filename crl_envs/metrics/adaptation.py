"""How fast an agent learns, from its learning episodes alone."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from crl_envs.metrics.returns import Floats, Scale, mean_of_defined
from crl_envs.metrics.timeline import Timeline
from crl_envs.scenario.model import Scenario

RECOVERED_SCORE = 0.8
"""The normalised return that counts as recovered."""
_RAW_SHORTFALL = 0.1
_ROUNDING = 1e-9


def forward_transfer_terms(scenario: Scenario, timeline: Timeline, scale: Scale, areas: Floats) -> Floats:
    """Continual World: `(A - B) / (1 - B)` for each task that has a baseline below 1.

    A is the normalised area of the task's first experience, and B that of its expert learning from scratch.
    """
    if not scale.is_normalised:
        return np.empty(0)
    tasks = np.arange(timeline.num_learned)
    raw = np.array([scenario.references[scenario.task_names[task]].expert_auc for task in tasks], np.float64)
    baselines, own = scale.of(raw, tasks), areas[timeline.visit_marks[timeline.first_visits]]
    usable = baselines < 1
    return np.asarray((own[usable] - baselines[usable]) / (1 - baselines[usable]))


def mean_area(timeline: Timeline, areas: Floats, experiences: slice = slice(None)) -> float:
    """Over the steps of `experiences`."""
    widths = np.diff(timeline.edges)[experiences]
    return float(areas[experiences] @ widths / widths.sum()) if widths.sum() else math.nan


def recoveries(timeline: Timeline, scale: Scale, curves: Floats) -> tuple[Floats, Floats]:
    """For each change of task, the steps until the curve holds a target for a tenth of the next experience, and 1 if
    it does. If it does not, the whole experience counts.

    `curves` are scaled, by experience and bin. The target is `RECOVERED_SCORE` or, on the raw scale, 10% below the
    last fifth of the experience before.
    """
    after, bins = timeline.visit_marks[1:-1], curves.shape[1]
    if scale.is_normalised:
        targets = np.full(len(after), RECOVERED_SCORE)
    else:
        levels = mean_of_defined(curves[after - 1, -bins // 5 :], axis=1)
        targets = levels - _RAW_SHORTFALL * np.abs(levels)
    reached = curves[after] >= targets[:, None] - _ROUNDING
    held = np.asarray(sliding_window_view(reached, bins // 10, axis=1).all(axis=2))
    recovered = held.any(axis=1)
    steps = np.where(recovered, held.argmax(axis=1), bins) * np.diff(timeline.edges)[after] / bins
    unknown = np.isnan(targets) | np.isnan(curves[after]).all(axis=1)
    return np.where(unknown, np.nan, steps), np.where(unknown, np.nan, recovered)

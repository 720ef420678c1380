"""Rows that heap on round numbers are coarsely recorded, and are no states of their own."""

import numpy as np
import pytest

import emlab as em
from emlab.data.heaps import widths_of_heaps


def chosen(x, most):
    return em.select_states(x, most, model="mixture", folds=0).choices["bic"]


@pytest.mark.parametrize(
    ("every", "share", "unit", "seed"), [(5, 0.4, 1, 0), (5, 0.7, 0.1, 1), (10, 0.4, 1, 2)]
)
@pytest.mark.parametrize("centres", [[40], [40, 110]])
def test_heaps_are_not_groups(centres, every, share, unit, seed):
    rng = np.random.default_rng(seed)
    exact = rng.normal(rng.choice(centres, 500), 12)
    step = np.where(rng.random(500) < share, every, 1)
    assert chosen(np.round(exact / step) * step * unit, 4) == len(centres)


def spacings(x):
    values, counts = np.unique(x, return_counts=True)
    return set(widths_of_heaps(values, counts.astype(float)).round(4)) - {0}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("origin", [0, 2023])
@pytest.mark.parametrize(
    ("deviation", "steps"),
    [(10, [1, 4]), (12, [1, 7]), (20, [1, 6, 12]), (12_000, [1, 1000, 5000]), (3, [1e-7, 1])],
    ids=str,
)
def test_heaps_of_any_spacing_are_found(deviation, steps, origin, seed):
    rng = np.random.default_rng(seed)
    step = rng.choice(steps, 1000)
    x = origin + np.round(rng.normal(0, deviation, 1000) / step) * step
    assert set(steps[1:]) <= spacings(x)
    assert max(spacings(x)) == steps[-1]


def test_durations_heaped_on_quarters_and_half_hours_are_one_group():
    rng = np.random.default_rng(0)
    step = rng.choice([1, 5, 15, 30], 800)
    assert chosen(np.round(rng.normal(120, 40, 800) / step) * step, 3) == 1


@pytest.mark.parametrize("deviation", [0.3, 0.5, 0.8, 1.0])
@pytest.mark.parametrize("gap", [2, 4, 5, 9, 14])
@pytest.mark.parametrize("count", [3, 5, 6])
def test_evenly_spaced_clusters_are_no_heaps(count, gap, deviation):
    rng = np.random.default_rng(0)
    assert not spacings(rng.normal(gap * rng.integers(count, size=2000), deviation).round())


def test_clusters_on_round_numbers_are_groups():
    rng = np.random.default_rng(0)
    assert chosen(np.round(rng.normal(rng.choice([5, 10, 15, 20], 600), 0.7)), 5) == 4


def test_a_point_mass_on_a_round_number_keeps_its_state():
    rng = np.random.default_rng(0)
    assert chosen(np.r_[np.round(rng.normal(40, 10, 400)), np.full(100, 50)], 3) == 2

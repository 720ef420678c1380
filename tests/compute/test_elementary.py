import numpy as np
from numba import njit

from emlab.compute import elementary
from emlab.compute.lanes import LANES, load, store


def applied(function, values):
    @njit
    def apply(x, out):
        for c in range(0, x.shape[1], LANES):
            store(out, 0, c, function(load(x, 0, c)))

    x = np.resize(values, (1, -(-len(values) // LANES) * LANES))
    apply(x, out := np.empty_like(x))
    return out[0, : len(values)]


def units_in_last_place(actual, exact):
    return abs(actual - exact) / np.spacing(abs(exact.astype(float)))


def test_exp_errs_by_no_more_than_the_rounding_of_its_argument():
    rng = np.random.default_rng(0)
    worst = (np.arange(-1020, 1020) + 0.5) * np.log(2)  # The series is at its longest reach.
    x = np.r_[0.0, -708, 709, worst, rng.uniform(-708, 709, 50_000), rng.normal(0, 1e-6, 1000)]
    result = applied(elementary.exp, x)
    assert result[0] == 1.0
    error = abs(result / np.exp(x.astype(np.longdouble)) - 1)
    assert (error <= (3 + abs(x)) * np.finfo(float).eps).all()


def test_log_is_accurate_over_its_whole_range():
    rng, limits = np.random.default_rng(0), np.finfo(float)
    near = np.outer([1, np.sqrt(2), np.sqrt(0.5), 2], 1 + rng.normal(0, 1e-9, 1000)).ravel()
    wide, close = np.exp(rng.uniform(-708, 709, 20_000)), rng.uniform(0.5, 2, 20_000)
    x = np.r_[1.0, limits.tiny, limits.max, near, wide, close]
    result = applied(elementary.log, x)
    assert result[0] == 0.0
    assert units_in_last_place(result, np.log(x.astype(np.longdouble))).max() <= 3

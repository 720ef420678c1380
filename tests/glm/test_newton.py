"""The weighted GLM step, against SciPy's general optimiser and least squares."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

from emlab.glm import (
    Quadratic,
    Regressors,
    logit_sums,
    newton_step,
    products_of,
    softmax,
    unbounded,
)

N, TERMS = 160, ("Intercept", "a", "b")


def logit_problem(seed, n_groups=2, n_outcomes=3):
    rng = np.random.default_rng(seed)
    matrix = np.column_stack([np.ones(N), rng.normal(size=N), rng.lognormal(size=N)])
    counts = rng.gamma(0.3, size=(n_groups, n_outcomes, N))
    fixed = np.zeros((n_groups, n_outcomes, 3), bool)
    fixed[:, 0] = True
    return matrix, counts, fixed, np.where(fixed, 0.0, 3 * rng.normal(size=fixed.shape))


def q(coefficients, matrix, counts):
    return (counts * log_softmax(coefficients @ matrix.T, axis=1)).sum()


def sums_of(matrix, counts):
    regressors = Regressors.of(matrix, TERMS[: matrix.shape[1]])
    columns, flat = regressors.rows.T.copy(), counts.reshape(-1, len(matrix))

    def sums(centre):
        probabilities = np.empty(flat.shape)
        softmax(regressors.basis.on_rows(centre), columns, probabilities)
        products = products_of(columns)
        return logit_sums(centre, regressors.basis, columns, products, probabilities, flat)

    return sums


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shared", [None, np.array([False, True, False])])
def test_steps_never_lower_q_and_reach_its_maximum(seed, shared):
    matrix, counts, fixed, coefficients = logit_problem(seed)
    fixed[0, 1, 2] = True
    sums = sums_of(matrix, counts)

    def constrained(values):
        full = np.where(fixed, start, values.reshape(fixed.shape))
        if shared is not None:
            full[:, :, shared] = full[:1, :, shared]
        return full

    start = coefficients
    start = constrained(coefficients)
    best = minimize(lambda v: -q(constrained(v), matrix, counts), np.zeros(fixed.size), tol=1e-9)
    for retake, most_steps in (sums, 40), (None, 400):
        coefficients = start
        for _ in range(most_steps):
            before = coefficients
            coefficients = newton_step(sums(before), fixed, shared, retake)
            assert q(coefficients, matrix, counts) >= q(before, matrix, counts) - 1e-10
            if abs(coefficients - before).max() < 1e-12:
                break
        np.testing.assert_allclose(coefficients, constrained(best.x), atol=1e-4)
        assert not unbounded(sums(coefficients), fixed, shared).any()


def test_a_covariate_in_other_units_gives_the_same_step():
    matrix, counts, fixed, _ = logit_problem(0)
    moved = matrix * [1, 1e-3, 1e6] + [0, 2000, 0]
    steps = [newton_step(sums_of(m, counts)(np.zeros(fixed.shape)), fixed) for m in (matrix, moved)]
    np.testing.assert_allclose(steps[0] @ matrix.T, steps[1] @ moved.T, atol=1e-8)


def test_separation_ends_finite_and_is_marked():
    x = np.random.default_rng(0).normal(size=N)
    matrix = np.column_stack([np.ones(N), x])
    counts = np.array([[x < 0.3, x >= 0.3], [np.ones(N), np.ones(N)]], float)
    fixed = np.zeros((2, 2, 2), bool)
    fixed[:, 0] = True
    sums, coefficients = sums_of(matrix, counts), np.zeros(fixed.shape)
    for _ in range(60):
        coefficients = newton_step(sums(coefficients), fixed, retake=sums)
    assert q(coefficients[:1], matrix, counts[:1]) > -1e-5
    assert abs(coefficients).max() < 1e5
    assert np.argwhere(unbounded(sums(coefficients), fixed)).tolist() == [[0, 1, 0], [0, 1, 1]]


def test_least_squares_adds_up_over_batches_with_their_own_centres_and_bases():
    rng = np.random.default_rng(1)
    matrix, y = logit_problem(1)[0], rng.normal(size=N)

    def batch(rows):
        (z, basis), centre = Regressors.of(matrix[rows], TERMS), rng.normal(size=(1, 1, 3))
        gradient = (y[rows] - matrix[rows] @ centre[0, 0]) @ z
        return Quadratic(centre, basis, gradient[None, None], (z.T @ z)[None])

    found = newton_step(batch(slice(100)) + batch(slice(100, N)), is_exact=True)
    np.testing.assert_allclose(found[0, 0], np.linalg.lstsq(matrix, y)[0], atol=1e-12)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (lambda m: 2 * m[:, 1], "b follows from a;"),
        (lambda m: 1 - m[:, 1], "b follows from Intercept and a;"),
        (lambda m: 0 * m[:, 1], "the term b of the model is zero"),
    ],
)
def test_collinear_terms_are_named_and_can_still_be_scored(last, message):
    matrix = logit_problem(2)[0]
    matrix[:, 2] = last(matrix)
    rows, basis = Regressors.of(matrix, TERMS)
    np.testing.assert_allclose(rows @ basis.on_rows(np.ones(3)), matrix.sum(axis=1), atol=1e-12)
    with pytest.raises(ValueError, match=message):
        basis.refuse_dependent("the model")

"""The choice of operator. tests/models/test_covariates.py covers matrices that vary."""

import numpy as np
import pytest

import emlab as em
from emlab.chain.operators import Dense, Edges, fixed_moves
from tests.chain.routes import either
from tests.chain.test_fast_paths import assert_exact, small_segments  # noqa: F401
from tests.examples import random_model


@pytest.mark.parametrize("lengths", [[30, 1, 0, 7], [9000, 3000]])
def test_a_sparse_chain_in_any_numbering_takes_the_list_of_moves(lengths):
    banded = random_model(0, "diag", k=37, structure="banded")
    model = banded.permute(np.random.default_rng(1).permutation(37))
    assert type(fixed_moves(banded.start, banded.transition).forward) is Dense
    assert type(fixed_moves(model.start, model.transition).forward) is Edges
    assert_exact(model, model.sample(lengths, seed=2)[0], lengths, route=either)


@pytest.mark.parametrize("band", [7, 30, 101])
def test_the_moves_of_many_states_are_counted_once_across_panels(band):
    rng, size = np.random.default_rng(band), 101
    near = abs(np.arange(size)[:, None] - np.arange(size)) <= band
    transition = rng.uniform(0.5, 1.0, (size, size)) * near
    transition /= transition.sum(axis=1, keepdims=True)
    emission = em.Gaussian(rng.normal(size=(size, 1)), np.ones((size, 1)), "diag")
    model = em.HMM(np.full(size, 1 / size), transition, emission)
    data = model.prepare(rng.normal(size=600))
    counted = model.expect(data).dynamics.transitions
    np.testing.assert_allclose(counted, model.lattice(data).expected_transitions, rtol=1e-10)

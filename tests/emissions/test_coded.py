"""Small counts go through a table of their possible rows, and give the referee's answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import emlab as em
from emlab import referee
from emlab.family.coded import Coded
from tests.chain.test_fast_paths import assert_exact
from tests.examples import with_gaps

EMISSIONS = {
    "one count": em.Poisson([[0.0], [2.0], [7.0]]),
    "two counts": em.Poisson([[0.1, 0.5], [0.6, 0.0], [0.3, 0.3]]),
    "a rate far above the counts": em.Poisson([[1.0], [4.0], [1e6]]),
    "one answer": em.Bernoulli([[0.2], [0.5], [1.0]]),
    "three answers": em.Bernoulli([[0.0, 0.3, 0.9], [0.5, 1.0, 0.1], [0.8, 0.4, 0.5]]),
}


@pytest.mark.parametrize("gaps", [0.0, 0.2])
@pytest.mark.parametrize("name", EMISSIONS)
def test_inference_and_an_update(name, gaps, monkeypatch):
    monkeypatch.setattr("emlab.family.coded._LEAST_DENSITIES", 0)
    moves = [[0.8, 0.1, 0.1], [0.2, 0.7, 0.1], [0.1, 0.3, 0.6]]
    model, lengths = em.HMM([0.5, 0.3, 0.2], moves, EMISSIONS[name]), [1400, 1, 400]
    rng = np.random.default_rng(0)
    x = model.emission.sample(rng.integers(2, size=sum(lengths)), rng)
    x = with_gaps(x, gaps) if gaps else x
    assert isinstance(model.prepare(x, lengths).laid_out(0).features, Coded)
    assert_exact(model, x, lengths)
    updated = em.run_em(model, x, lengths, max_iter=1, tol=None).model.emission
    expected = referee.em_step(model, x, lengths)
    for block, found in updated.parameters().items():
        assert_allclose(found[:2], expected[block][:2], rtol=1e-10, atol=1e-10)


def test_one_large_count_rules_out_the_table():
    model = em.Mixture([0.5, 0.5], em.Poisson([[1.0], [3.0]]))
    x, _ = model.sample(16_000, seed=0)
    assert isinstance(model.prepare(x).laid_out(0).features, Coded)
    x[-1] = 10**9
    assert not isinstance(model.prepare(x).laid_out(0).features, Coded)
    assert_allclose(model.log_likelihood(x), referee.log_likelihood(model, x), rtol=1e-12)

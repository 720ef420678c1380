import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import emlab as em
from tests.examples import random_model


def peak_bytes(function):
    function()  # Compiling, and the buffers that are reused, do not count.
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def read_all_but_xi(model, x):
    lattice = model.forward_backward(x)
    return lattice.log_alpha, lattice.log_beta, lattice.gamma, lattice.expected_transitions


OPERATIONS = {
    "forward_backward": read_all_but_xi,
    "run_em": lambda model, x: em.run_em(model, x, max_iter=1),
    "audit": lambda model, x: em.audit([model, model], x),
    "decode": lambda model, x: model.decode(x),
    "sample_posterior": lambda model, x: model.sample_posterior(x, seed=0),
}
STEPS, STATES = 400, 96
XI_BYTES = 8 * (STEPS - 1) * STATES**2


@pytest.mark.parametrize("name", OPERATIONS)
def test_no_array_of_every_xi_is_built(name):
    model = random_model(0, "categorical", STATES, structure="banded")
    x, _ = model.sample(STEPS, seed=0)
    assert peak_bytes(lambda: OPERATIONS[name](model, x)) < XI_BYTES / 2


def test_xi_is_built_when_read():
    model = random_model(0, "categorical", STATES, structure="banded")
    x, _ = model.sample(STEPS, seed=0)
    assert peak_bytes(lambda: model.forward_backward(x).xi) >= XI_BYTES


def test_a_fit_keeps_no_posterior_for_the_whole_of_the_data():
    model = random_model(0, "diag", k=16, d=1, structure="sticky")
    x, _ = model.sample(300_000, seed=0)
    assert peak_bytes(lambda: em.run_em(model, x, max_iter=1)) < 8 * len(x) * 16 / 2


def test_an_update_does_not_keep_the_counts_of_every_segment():
    rng, n_states, n_symbols = np.random.default_rng(0), 20, 50_000
    table = rng.dirichlet(np.ones(n_symbols), n_states)
    shares = np.full(n_states, 1 / n_states)
    model = em.HMM(shares, np.tile(shares, (n_states, 1)), em.Categorical(table))
    x = rng.integers(n_symbols, size=1_000_000)
    assert peak_bytes(lambda: em.run_em(model, x, max_iter=1)) < 15 * table.nbytes


@pytest.mark.parametrize("length", [700, 20_000])
def test_large_scratch_memory_is_given_back_after_a_pass(length, monkeypatch):
    monkeypatch.setattr("emlab.compute.arrays._KEPT_BYTES", 2**16)
    model = random_model(0, "diag", k=16, d=1, structure="sticky")
    x, _ = model.sample(length, seed=0)
    expected = model.posterior(x)

    def held_by_a_new_thread():
        tracemalloc.start()
        try:
            assert np.array_equal(model.posterior(x), expected)
            return tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(held_by_a_new_thread).result() < expected.nbytes / 2

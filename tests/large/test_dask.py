"""Dask arrays and frames, on a real scheduler, against the same rows in memory."""

import os
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emlab as em
from tests.analysis.conftest import emlab  # noqa: F401
from tests.examples import assert_same_fit, random_model
from tests.large.test_commands import ROLES, assert_fit_is_that_in_memory, run  # noqa: F401

distributed = pytest.importorskip("distributed")
da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")

LENGTHS = [17_000, 3, 12_997]
MODEL = random_model(0, k=2, structure="sticky")
X = MODEL.sample(LENGTHS, seed=0)[0]


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as connected:
        yield connected


@pytest.mark.parametrize("structure", ["sticky", "identity", "left_to_right", "mixture"])
def test_without_a_client_and_with_blocks_of_any_size(structure):
    model, x = random_model(1, structure=structure), X[:6000]
    blocks = da.from_array(x, chunks=((2000, 0, 1, 5, 994, 3000), (1, 1)))
    assert_same_fit(*(em.run_em(model, rows, [3000, 3000], 2, None) for rows in (blocks, x)))
    assert_array_equal(model.decode(blocks).compute(), model.decode(x))
    assert_allclose(model.posterior(blocks).compute(), model.posterior(x), 0, 1e-10)


def test_the_default_search_on_an_array(client):
    blocks = da.from_array(X, chunks=(8000, 2))
    fit = em.fit_hmm(blocks, 2, lengths=LENGTHS)
    assert_same_fit(fit, expected := em.fit_hmm(X, 2, lengths=LENGTHS))
    assert fit.bic == pytest.approx(expected.bic, rel=1e-12)
    assert any(client.has_what().values())  # The blocks stay with the workers.
    assert_array_equal(fit.model.decode(blocks, LENGTHS).compute(), fit.model.decode(X, LENGTHS))
    for call in fit.summary, lambda: fit.model.filter(blocks):
        with pytest.raises(ValueError, match=r"needs all rows in memory.*x\.compute\(\)"):
            call()


def test_a_fit_outlives_its_client(cluster):
    with distributed.Client(cluster):
        fit = em.run_em(MODEL, da.from_array(X, chunks=(16_000, 2)), LENGTHS, 1)
        stored = pickle.dumps(fit)
    expected = em.run_em(MODEL, X, LENGTHS, 1).bic
    assert [fit.bic, pickle.loads(stored).bic] == pytest.approx([expected] * 2, rel=1e-12)


def test_a_frame_with_sequences_and_symbols(client):
    word = np.where(X[:, 1] > 0, "up", "down")
    frame = pd.DataFrame({"id": np.repeat([5, 2, 9], LENGTHS), "y": X[:, 0], "word": word})
    parts = {"parts": ["gaussian", "categorical"], "n_starts": 2}
    fits = [
        em.fit_hmm(em.Data(x, columns=["y", "word"], sequence="id"), 2, "independent", **parts)
        for x in (dd.from_pandas(frame, npartitions=4), frame)
    ]
    assert_same_fit(*fits)


def test_weights_and_known_states_go_to_the_workers(client):
    path = MODEL.decode(X, LENGTHS)
    given = {"weights": [0.5, 1, 2], "states": np.where(np.arange(len(X)) % 7, -1, path)}
    blocks = da.from_array(X, chunks=(8000, 2))
    assert_same_fit(*(em.run_em(MODEL, x, LENGTHS, 2, None, **given) for x in (blocks, X)))


def test_the_fit_command_on_a_scheduler(run, cluster):  # noqa: F811
    before = cluster.scheduler.transition_counter
    run(f"fit parts {ROLES} --states 2 --out fit --scheduler {cluster.scheduler_address}")
    assert cluster.scheduler.transition_counter > before + 100
    assert_fit_is_that_in_memory("fit")


def test_a_killed_worker_costs_only_time(client):
    killed = []

    def kill(update, log_likelihood):
        if update == 2:
            held = client.has_what()
            busiest = max(held, key=lambda worker: len(held[worker]))
            killed.append(client.run(os.getpid, workers=[busiest])[busiest])
            os.kill(killed[0], 9)

    fit = em.run_em(MODEL, da.from_array(X, chunks=(5000, 2)), LENGTHS, 4, None, callback=kill)
    assert killed
    assert_same_fit(fit, em.run_em(MODEL, X, LENGTHS, 4, None))

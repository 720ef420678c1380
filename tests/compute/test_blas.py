"""A search keeps BLAS to one thread, and gives the caller's setting back."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

import emlab as em
from emlab.compute import blas


@pytest.fixture
def blas_threads():
    """What tells the threads of each BLAS, all of which start with two."""
    blas._libraries.cache_clear()
    libraries = ThreadpoolController().select(user_api="blas")
    if not libraries.info():
        pytest.skip("this BLAS has no setting for its threads")
    with libraries.limit(limits=2):
        yield lambda: {library["num_threads"] for library in libraries.info()}


@pytest.mark.parametrize("method", ["em", "variational"])
def test_a_default_fit_holds_blas_only_while_it_searches(blas_threads, method):
    x, seen = np.random.default_rng(0).normal(size=100), set()
    em.fit_hmm(x, 2, method=method, n_starts=1, callback=lambda *_: seen.update(blas_threads()))
    assert (seen, blas_threads()) == ({1}, {2})


def test_an_interrupted_fit_gives_the_threads_back(blas_threads):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        em.fit_hmm(np.arange(50.0), 2, callback=interrupt)
    assert blas_threads() == {2}


def test_a_hold_that_outlasts_the_main_threads_leaves_the_setting_as_it_was(blas_threads):
    first, second = blas.one_blas_thread(), blas.one_blas_thread()
    with ThreadPoolExecutor(1) as other:
        with first:
            other.submit(second.__enter__).result()
        other.submit(second.__exit__, None, None, None).result()
        assert blas_threads() == {2}

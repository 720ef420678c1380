"""A mapped array, read in chunks, against the referee and against the same rows in memory."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emlab as em
from emlab.chain import segments
from emlab.models import ImpossibleDataError
from emlab.models.chunked.passes import ChunkPasses
from tests.examples import STRUCTURES, assert_same_fit, random_model

LENGTHS = [7000, 0, 1, 2, 4997, 40, 6000]
FEW = {"n_starts": 2}

pytestmark = pytest.mark.filterwarnings("error:.*needs all rows in memory")


def assert_same_inference(model, x, file, lengths):
    assert model.log_likelihood(file, lengths) == pytest.approx(
        model.log_likelihood(x, lengths), rel=1e-12
    )
    assert_allclose(model.posterior(file, lengths), model.posterior(x, lengths), 0, 1e-10)
    assert_array_equal(model.decode(file, lengths), model.decode(x, lengths))
    assert_same_fit(*(em.run_em(model, rows, lengths, 2, None) for rows in (file, x)))


@pytest.mark.parametrize(
    ("structure", "lengths"),
    [*((own, LENGTHS) for own in (*STRUCTURES, "mixture")), ("left_to_right", [18_040])],
)
def test_every_kind_of_chain_crosses_chunks_exactly(mapped, structure, lengths):
    model = random_model(1, structure=structure)
    x = model.sample(lengths, seed=2)[0]
    x[np.random.default_rng(0).random(x.shape) < 0.05] = np.nan
    assert_same_inference(model, x, mapped(x), lengths)


@pytest.mark.parametrize("transition", [np.eye(2), [[1 - 1e-6, 1e-6], [1e-6, 1 - 1e-6]]])
def test_a_chain_that_never_forgets_stays_on_the_fast_route(mapped, monkeypatch, transition):
    monkeypatch.setattr(ChunkPasses, "_forward_in_logs", None)
    monkeypatch.setattr(segments, "MIN_ROWS", 1000)  # Several segments in each chunk.
    monkeypatch.setattr(segments, "CACHED_NUMBERS", 1)
    model = em.HMM([0.3, 0.7], transition, em.Gaussian([[0.0], [0.02]], [[1.0], [1.0]], "diag"))
    x = model.sample(30_000, seed=0)[0]
    assert_same_inference(model, x, mapped(x), None)
    expected = em.referee.log_likelihood(model, x[:12_000])
    assert model.log_likelihood(mapped(x[:12_000])) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("ends", [None, [0.001, 0.002]])
def test_rows_that_underflow_are_done_in_logs(mapped, ends):
    moves = np.array([[0.9, 0.1], [0.0, 1.0]]) * (1 - np.reshape(ends or [0, 0], (2, 1)))
    model = em.HMM([1, 0], moves, em.Gaussian([[0.0], [30.0]], [[1.0], [1.0]], "diag"), ends=ends)
    x = np.random.default_rng(0).normal(size=(sum(LENGTHS), 1))
    x[100:3000] += 30  # The chain must stay in its first state through these, to explain the rest.
    x[15_000:] += 30
    assert_same_inference(model, x, mapped(x), LENGTHS)


def test_ends_are_counted_once_for_each_sequence(mapped):
    plain = random_model(3)
    model = em.HMM(plain.start, plain.transition * 0.99, plain.emission, ends=[0.01] * 3)
    x = plain.sample(LENGTHS, seed=0)[0]
    assert_same_inference(model, x, mapped(x), LENGTHS)


def test_a_sequence_that_cannot_end_is_told_so(mapped):
    model = em.HMM([1, 0], [[0.9, 0.1], [0, 0.9]], em.Categorical(np.eye(2)), ends=[0, 0.1])
    with pytest.raises(ImpossibleDataError, match="cannot end at step 19999"):
        model.posterior(mapped(np.zeros(20_000, int)))


@pytest.mark.parametrize("layout", [np.float32, np.int16, ">f8", "fortran", "column"])
def test_any_type_and_layout(mapped, layout):
    model = random_model(0, "poisson", d=1 if layout == "column" else 2)
    x = random_model(0, "poisson").sample(9000, seed=0)[0]
    if layout == "column":
        x, file = x[:, 0], mapped(x)[:, 0]
    else:
        file = mapped(np.asfortranarray(x) if layout == "fortran" else x.astype(layout))
    assert_same_inference(model, x, file, None)


def test_changes_in_a_private_mapping_are_kept(mapped):
    model = random_model(0)
    file = mapped(model.sample(9000, seed=0)[0], "c")
    file[:] = 0.5
    model.log_likelihood(file)
    assert (file == 0.5).all()


def two_regimes(kind):
    rng = np.random.default_rng(4)
    high = np.repeat(rng.random(1500) < 0.4, 20)
    normal = rng.normal(3.0 * high)
    return {
        "normal": normal,
        "stuck": np.where(high, 2.0, np.where(rng.random(30_000) < 0.1, np.nan, normal.round(1))),
        "counts": rng.poisson(2 + 5 * high),
        "rare symbol": np.where(np.arange(30_000) == 17_001, 6, rng.binomial(3, 0.2 + 0.6 * high)),
        "zeros": np.exp(normal) * (rng.random(30_000) < 0.3 + 0.5 * high),
    }[kind]


@pytest.mark.parametrize(
    ("search", "kind", "emission", "options"),
    [
        (em.fit_hmm, "normal", "gaussian", {}),
        (em.fit_hmm, "normal", "gaussian", {"stationary": True, "prior": 1.0} | FEW),
        (em.fit_hmm, "stuck", "gaussian", FEW),
        (em.fit_hmm, "rare symbol", "categorical", FEW),
        (em.fit_hmm, "zeros", "gamma", {"zero_mass": True} | FEW),
        (em.fit_mixture, "counts", "poisson", {}),
        (em.fit_mixture, "normal", "gaussian", FEW),
    ],
)
def test_the_default_search_is_the_same(mapped, search, kind, emission, options):
    x = two_regimes(kind)
    fit, expected = (search(rows, 2, emission, **options) for rows in (mapped(x), x))
    assert fit.problem.data.chunks is not None
    assert_same_fit(fit, expected)
    for name in "bic", "icl", "discount", "n_parameters", "n_observations":
        assert getattr(fit, name) == pytest.approx(getattr(expected, name), rel=1e-10)
    assert (fit.spikes, fit.floored_states) == (expected.spikes, expected.floored_states)
    assert bool(fit.discount) == (kind == "stuck")
    assert pickle.loads(pickle.dumps(fit)).model == fit.model
    assert str(fit).splitlines()[:4] == str(expected).splitlines()[:4]


def test_errors_name_the_row_among_all(mapped):
    x = np.ones(20_000)
    x[15_001] = -1
    model = em.HMM([1, 0], np.eye(2), em.Poisson([[0.0], [1.0]]))
    for call in model.log_likelihood, lambda rows: em.fit_hmm(rows, 2, "poisson"):
        with pytest.raises(ValueError, match=r"x\[15001, 0\] is -1"):
            call(mapped(x))
    impossible = mapped(np.where(x < 0, 3, 0))
    assert model.log_likelihood(impossible) == -np.inf
    for call in model.decode, model.posterior, lambda *rows: em.run_em(model, *rows):
        with pytest.raises(ImpossibleDataError, match="step 5001 of sequence 1"):
            call(impossible, [10_000, 10_000])
    with pytest.raises(ValueError, match="no observations that are not missing"):
        em.fit_hmm(mapped(x * np.nan), 2)


def test_what_needs_all_rows_says_so_and_loads_them(mapped):
    model = random_model(0, k=2, d=1)
    x = model.sample(6000, seed=0)[0]
    for call in (
        model.filter,
        lambda rows: model.log_likelihood([rows[:3000], rows[3000:]]),
        lambda rows: model.log_likelihood(rows, [3000, 3000], weights=[2.0, 0.0]),
        lambda rows: em.run_em(model, rows, max_iter=3).residuals(),
    ):
        with pytest.warns(RuntimeWarning, match="needs all rows in memory"):
            found = call(mapped(x))
        assert_allclose(found, call(x), 1e-8)


def test_a_small_mapped_array_is_an_ordinary_one(tmp_path):
    model = random_model(0)
    np.save(tmp_path / "x.npy", x := model.sample(500, seed=0)[0])
    assert_array_equal(
        model.log_density(np.load(tmp_path / "x.npy", mmap_mode="r")), model.log_density(x)
    )


MEASURE = """
import sys, numpy as np, emlab as em
def peak():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line)
model = em.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], em.Gaussian([0.0, 2.0], [1.0, 1.0]))
x = np.load(sys.argv[1], mmap_mode="r")
def work(rows):
    em.run_em(model, rows, max_iter=1)
    model.decode(rows)
work(x[:4_200_000])
before = peak()
work(x)
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_the_file(tmp_path):
    np.save(path := tmp_path / "x.npy", np.tile(np.random.default_rng(0).normal(size=10**6), 12))
    added = subprocess.check_output([sys.executable, "-c", MEASURE, path])
    path.unlink()
    assert int(added) < 30_000  # In kB. The file has 96,000.

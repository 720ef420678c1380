"""Streams and online EM for models with covariates and lags, each batch given as a `Data`."""

import pickle
import tracemalloc
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import emlab as em
from emlab import referee
from emlab.family import draw_of
from emlab.models.perturbing import perturbed

STICKY = [[0.9, 0.1], [0.2, 0.8]]
MOVES = em.Logit("~ z", [[[0, 0], [-2, 1]], [[-1.5, -0.7], [0, 0]]])
SHARES = em.Logit("~ z", [[0, 0], [0.3, 1.0]])


def emission(name="gaussian", **options):
    return draw_of(name, np.random.default_rng(0), 2, 1, 3.0, options=options)


MODELS = {
    "moves": em.HMM([0.5, 0.5], MOVES, emission()),
    "start": em.HMM(SHARES, STICKY, emission()),
    "membership": em.Mixture(SHARES, emission()),
    "poisson": em.HMM([0.5, 0.5], STICKY, emission("poisson", regression="~ z")),
    "lags": em.HMM([0.5, 0.5], STICKY, emission(lags=2)),
    "all": em.HMM(SHARES, MOVES, emission(regression="~ z", lags=2, shared=["lags"])),
}


def drawn(model, lengths):
    frame = pd.DataFrame({"z": np.random.default_rng(0).normal(size=np.sum(lengths))})
    return model.sample(lengths, 0, covariates=frame)[0].reshape(-1, 1).astype(float), frame


def batch(x, frame, begin, end, lengths=None):
    return em.Data(x[begin:end], lengths, covariates=frame[begin:end])


@pytest.mark.parametrize("case", MODELS)
def test_a_stream_equals_the_referee(case):
    model, bounds = MODELS[case], [0, 1, 2, 3, 4, 9, 400, 401, 420]
    (x, frame), lags = drawn(model, 423), model.emission.lags
    x[[6, 399, 410]] = np.nan
    stream, found = model.stream(2), []
    for begin, end in pairwise(bounds):
        found.append(stream.update(batch(x, frame, begin, end)))
        stream = pickle.loads(pickle.dumps(stream))
    exact = referee.lattice_of(model, x[:420], covariates=frame[:420])
    np.testing.assert_allclose(np.vstack(found)[lags:], exact.filtered[lags - 420 :], atol=1e-10)
    assert stream.log_likelihood == pytest.approx(exact.log_likelihood, rel=1e-11)
    np.testing.assert_allclose(stream.recent, exact.gamma[-3:], atol=1e-10)

    ours = stream.forecast(3, frame[420:])
    whole = model.forecast(batch(x, frame, 0, 420), 3, covariates=frame[420:])
    np.testing.assert_allclose(ours.states, whole.states, atol=1e-10)
    np.testing.assert_allclose(ours.mean, whole.mean, atol=1e-10)
    lagged = stream.smooth(batch(x, frame, 420, 423))[-1]
    np.testing.assert_allclose(
        lagged, referee.posterior(model, x, covariates=frame)[-3], atol=1e-10
    )


@pytest.mark.parametrize("method", ["update", "smooth"])
def test_a_batch_never_has_a_matrix_for_each_row(method):
    size, n_rows, rng = 12, 90_000, np.random.default_rng(0)
    slopes = rng.normal(size=(size, size, 2)) * (1 - np.eye(size))[:, :, None]
    slopes[:-1, -1, 0] -= 400  # Only logs can hold this state.
    model = em.HMM(np.eye(size)[0], em.Logit("~ z", slopes), em.Poisson(np.arange(1.0, size + 1)))
    (x, frame), stream = drawn(model, n_rows), model.stream(2)
    getattr(stream, method)(batch(x, frame, 0, 300))
    tracemalloc.start()
    found = getattr(stream, method)(batch(x, frame, 300, n_rows))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * n_rows * size**2
    for row in (2119, 2120, 2122):  # Round the end of the first stretch.
        exact = referee.posterior(model, x[: row + 1], covariates=frame[: row + 1])
        np.testing.assert_allclose(
            found[row - 300], exact[-3 if method == "smooth" else -1], 0, 1e-10
        )
    assert stream.log_likelihood == pytest.approx(model.log_likelihood(batch(x, frame, 0, n_rows)))


@pytest.mark.parametrize("case", ["moves", "lags"])
@pytest.mark.parametrize("form", ["dict", "iterrows", "itertuples"])
def test_records_are_single_rows(case, form):
    model = MODELS[case].evolve(columns=("y",))
    x, frame = drawn(model, 12)
    frame = frame.assign(y=x[:, 0], note="text").set_axis(pd.date_range("2020", periods=12))
    records = {
        "dict": frame.to_dict("records"),
        "iterrows": [row for _, row in frame.iterrows()],
        "itertuples": list(frame.itertuples()),
    }[form]
    if form != "dict" and case == "lags":  # These rows have times, so an absent one is a gap.
        x[7] = np.nan
        del records[7]
    stream, learner = model.stream(), em.OnlineEM(model)
    for record in records:
        stream.update(record)
        learner.update(record, continues=True)
    assert stream.log_likelihood == pytest.approx(referee.log_likelihood(model, x, None, frame))
    assert learner.n_rows >= stream.n_steps == 12 - model.emission.lags


def test_a_stream_needs_the_starts_covariates_only_once():
    model = MODELS["start"]
    (x, frame), stream = drawn(model, 10), model.stream()
    stream.update(batch(x, frame, 0, 1))
    stream.update(x[1:])
    assert stream.log_likelihood == pytest.approx(referee.log_likelihood(model, x, None, frame))


@pytest.mark.parametrize("case", MODELS)
def test_one_pass_ends_at_the_batch_fit(case):
    """The batches hold whole sequences, and the parts of others."""
    truth, lengths = MODELS[case], [100] * 300
    (x, frame), start = drawn(truth, lengths), perturbed(truth, np.random.default_rng(0))
    learner = em.OnlineEM(start)
    for begin in range(0, len(x), 1250):
        parts = [50] + [100] * 12 if begin % 100 else [100] * 12 + [50]
        learner.update(batch(x, frame, begin, begin + 1250, parts), continues=bool(begin % 100))
    best = em.run_em(start, batch(x, frame, 0, len(x), lengths), tol=0.01, accelerate=True).model
    scores = [referee.log_likelihood(m, x, lengths, frame) for m in (best, learner.model)]
    assert (scores[0] - scores[1]) / len(x) < 0.001


def test_a_missing_covariate_changes_nothing():
    model = MODELS["moves"]
    x, frame = drawn(model, 600)
    frame.loc[550, "z"] = np.nan
    stream, learner = model.stream(), em.OnlineEM(model)
    stream.update(batch(x, frame, 0, 300))
    before = learner.update(batch(x, frame, 0, 300)).model
    for taker in (stream, learner):
        with pytest.raises(ValueError, match="z"):
            taker.update(batch(x, frame, 300, 600))
    assert (stream.n_steps, learner.n_rows, learner.model) == (300, 300, before)

"""One pass of stepwise EM ends where batch EM does, by the referee's score."""

import pickle

import numpy as np
import pandas as pd
import pytest

import emlab as em
from emlab import referee
from emlab.family import draw_of
from emlab.models.perturbing import perturbed
from tests.emissions.cases import CASES, emission_of, sticky


def normal(means, variance=1.0):
    return em.Gaussian(np.c_[means], np.full((len(means), 1), variance), "diag")


TRUTH, GUESS = sticky(normal([0.0, 3.0, 6.0])), sticky(normal([1.0, 2.5, 5.0], 2.0))


def learnt(start, x, size, **options):
    learner = em.OnlineEM(start, **options)
    for begin in range(0, len(x), size):
        learner.update(x[begin : begin + size], continues=True)
    return learner


def shortfall(model, start, x, lengths=None):
    """In nats a row, from batch EM with the same start."""
    best = em.run_em(start, x, lengths, 100, 0.01, accelerate=True).model
    scores = [referee.log_likelihood(m, x.reshape(len(x), -1), lengths) for m in (best, model)]
    return (scores[0] - scores[1]) / len(x)


@pytest.mark.parametrize("case", CASES)
def test_every_family(case):
    emission, rng = emission_of(case, 2, 3.0), np.random.default_rng(0)
    is_chain = sorted(CASES).index(case) % 3
    truth = sticky(emission) if is_chain else em.Mixture([0.4, 0.6], emission)
    x, start = truth.sample(30_000, 0)[0], perturbed(truth, rng)
    assert shortfall(learnt(start, x, 5000).model, start, x) < 0.001


@pytest.mark.parametrize("size", [20, 30_000])
def test_small_and_large_batches_of_rounded_data_with_gaps(size):
    x = TRUTH.sample(30_000, 1)[0].round()
    x[::11] = np.nan
    assert shortfall(learnt(GUESS, x, size).model, GUESS, x) < 0.001


@pytest.mark.parametrize(
    ("family", "seed", "n_rows"), [("poisson", 103, 60_000), ("categorical", 203, 30_000)]
)
def test_a_start_whose_five_states_are_nearly_alike(family, seed, n_rows):
    """Stepwise EM alone ends in a poorer optimum than batch EM, or crawls."""
    rng = np.random.default_rng(seed)
    truth = em.HMM([0.2] * 5, 0.9 * np.eye(5) + 0.02, draw_of(family, rng, 5, 1, 2.0, options={}))
    alike = perturbed(truth.evolve(emission=truth.emission.take(np.full(5, 2))), rng, 0.4)
    start, x = em.HMM([0.2] * 5, np.full((5, 5), 0.2), alike.emission), truth.sample(n_rows, 3)[0]
    assert shortfall(learnt(start, x, 1000).model, truth, x) < 0.001


def test_moves_between_batches_count():
    x = np.tile([0.0, 6.0], 300) + np.random.default_rng(0).normal(size=600)
    assert learnt(sticky(normal([0.0, 6.0])), x, 1).model.transition.diagonal().max() < 0.02


def test_whole_sequences_give_the_start_and_zeros_stay():
    transition = np.array([[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]])
    truth = em.HMM([0.7, 0.3, 0], transition, TRUTH.emission)
    start = em.HMM([0.5, 0.5, 0], [[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]], GUESS.emission)
    x, learner = truth.sample([30] * 1000, 0)[0], em.OnlineEM(start)
    for batch in np.split(x, 100):
        learner.update(batch, [30] * 10)
    assert shortfall(learner.model, start, x, [30] * 1000) < 0.001
    assert learner.model.start[2] == 0
    np.testing.assert_array_equal(learner.model.transition == 0, transition == 0)


@pytest.mark.parametrize("start", [GUESS, em.Mixture([1 / 3] * 3, GUESS.emission)])
def test_a_state_that_the_first_batches_lack(start):
    x = np.vstack([sticky(normal([0.0, 3.0])).sample(3000, 0)[0], TRUTH.sample(57_000, 0)[0]])
    assert shortfall(learnt(start, x, 1000).model, start, x) < 0.001


def test_a_symbol_that_the_first_batches_lack():
    early = sticky(em.Categorical([[0.8, 0.2, 0], [0.1, 0.9, 0]]))
    late = sticky(em.Categorical([[0.8, 0.1, 0.1], [0.1, 0.6, 0.3]]))
    start = sticky(em.Categorical([[0.5, 0.3, 0.2], [0.3, 0.5, 0.2]]))
    x = np.concatenate([early.sample(1500, 0)[0], late.sample(58_500, 0)[0]])
    assert shortfall(learnt(start, x, 500).model, start, x) < 0.001


def test_stays_that_are_longer_than_the_window():
    truth = em.HMM(TRUTH.start, 0.999 * np.eye(3) + 0.001 / 3, normal([0.0, 2.0, 4.0]))
    x = truth.sample(50_000, 0)[0]
    assert shortfall(learnt(GUESS, x, 1000).model, GUESS, x) < 0.001


def test_a_model_with_ends_takes_only_whole_sequences():
    truth = em.HMM([0.8, 0.2], [[0.8, 0.19], [0.1, 0.85]], normal([0.0, 3.0]), ends=[0.01, 0.05])
    start = em.HMM([0.5, 0.5], [[0.5, 0.4], [0.4, 0.5]], normal([1.0, 2.0]), ends=[0.1, 0.1])
    x, _, lengths = truth.sample_sequences(1000, seed=0)
    learner = em.OnlineEM(start).update(x, lengths)
    assert shortfall(learner.model, start, x, lengths) < 0.001
    for call in (start.stream, lambda: learner.update(x, continues=True)):
        with pytest.raises(ValueError, match="whole sequences"):
            call()


def test_frozen_entries_stay():
    held = np.eye(3, dtype=bool)
    model = learnt(GUESS, TRUTH.sample(8000, 0)[0], 1000, frozen={"transition": held}).model
    np.testing.assert_allclose(model.transition[held], GUESS.transition[held], rtol=1e-12)
    np.testing.assert_allclose(model.transition.sum(axis=1), 1.0)


def test_memory_follows_a_change():
    x = TRUTH.sample(10_000, 0)[0]
    x[5000:] += 1.0
    means = learnt(TRUTH, x, 500, memory=1000).model.emission.means
    np.testing.assert_allclose(means[:, 0], [1, 4, 7], atol=0.4)


def test_frozen_blocks_and_priors():
    x = TRUTH.sample(3000, 0)[0]
    model = learnt(GUESS, x, 500, frozen="covariances", prior={"transition": 1e7}).model
    np.testing.assert_array_equal(model.emission.covariances, GUESS.emission.covariances)
    np.testing.assert_allclose(model.transition, 1 / 3, atol=0.001)
    with pytest.raises(ValueError, match="frozen holds 'rates'"):
        em.OnlineEM(GUESS, frozen="rates")


@pytest.mark.parametrize(("bad", "message"), [(2, "impossible at step 2999"), (7, "from 0 to 2")])
def test_a_bad_batch_changes_nothing(bad, message):
    model = sticky(em.Categorical([[0.7, 0.3, 0], [0.2, 0.8, 0]]))
    x = model.sample(3000, 0)[0]
    learner, untouched = learnt(model, x, 1000), learnt(model, x, 1000)
    with pytest.raises(ValueError, match=message):
        learner.update(np.append(x[1:], bad), continues=True)
    assert learner.update(x, continues=True).model == untouched.update(x, continues=True).model


def test_it_pickles_and_does_not_grow():
    truth = sticky(em.NegativeBinomial([[20.0], [200.0]], [[0.2], [0.2]]))
    x = truth.sample(60_000, 0)[0]
    learner = learnt(truth, x[:20_000], 1000)
    stored = pickle.dumps(learner)
    assert pickle.loads(stored).update(x).model == learner.update(x).model
    assert len(pickle.dumps(learner)) < 3 * len(stored)


def test_frames_with_labels_and_an_empty_first_batch():
    letters = em.Categorical([[0.9, 0.1], [0.2, 0.8]], ["a", "b"])
    truth = sticky(em.Independent([normal([0.0, 3.0]), letters]))
    frame = pd.DataFrame(truth.sample(8000, 0)[0], columns=["size", "kind"]).infer_objects()
    learner = em.OnlineEM(truth).update(frame[:0]).update(frame[:4000])
    model = learner.update(frame[4000:][["kind", "size"]], continues=True).model
    assert model.columns == ("size", "kind")
    np.testing.assert_allclose(
        model.emission.parts[1].probabilities, letters.probabilities, atol=0.03
    )

"""End states and log-normal emissions, to pomegranate and back, beside the referee."""

import numpy as np
import pytest

import emlab as em
from emlab import referee
from tests.backends.test_adapters import assert_same, installed

pytest.importorskip("pomegranate")

COUNTS = em.Poisson([1.0, 6.0, 3.0])
MOVES = [[0.6, 0.3, 0.0], [0.0, 0.7, 0.3], [0.1, 0.0, 0.6]]
WORDS = em.HMM([0.7, 0.3, 0.0], MOVES, COUNTS, ends=[0.1, 0.0, 0.3])
X, _, LENGTHS = WORDS.sample_sequences(25, seed=0)
# DenseHMM cannot fit a sequence of one step.
X, LENGTHS = X[np.repeat(LENGTHS > 1, LENGTHS)], LENGTHS[LENGTHS > 1]
SEQUENCES = np.split(X, np.cumsum(LENGTHS)[:-1])


def score(theirs):
    return sum(theirs.log_probability(sequence[None]).item() for sequence in SEQUENCES)


def by_hand(edges, ends):
    from pomegranate.distributions import Poisson
    from pomegranate.hmm import DenseHMM

    theirs = DenseHMM([Poisson([1.0]), Poisson([6.0])], edges, [0.5, 0.5], ends)
    score(theirs)  # It fills in its default ends at its first use.
    return theirs


@pytest.mark.parametrize("sparse", [False, True])
def test_conversion_keeps_the_ends(sparse):
    theirs = em.to_pomegranate(WORDS, sparse=sparse)
    assert theirs.name == ("SparseHMM" if sparse else "DenseHMM")
    assert score(theirs) == pytest.approx(referee.log_likelihood(WORDS, X, LENGTHS), rel=1e-6)
    assert_same(em.from_pomegranate(theirs), WORDS, 1e-14)
    assert em.from_pomegranate(em.to_pomegranate(WORDS.relaxed(), sparse=sparse)).ends is None


def test_a_model_that_pomegranate_fitted_scores_the_same():
    theirs = by_hand([[0.8, 0.2], [0.3, 0.7]], None).fit([s.astype("float32") for s in SEQUENCES])
    ours = em.from_pomegranate(theirs)
    assert referee.log_likelihood(ours, X, LENGTHS) == pytest.approx(score(theirs), rel=1e-5)


def test_its_default_ends_only_scale_the_likelihood_and_give_a_plain_chain():
    theirs = by_hand([[0.8, 0.2], [0.3, 0.7]], None)
    ours = em.from_pomegranate(theirs)
    assert ours.ends is None
    right = score(theirs) + len(LENGTHS) * np.log(2)
    assert referee.log_likelihood(ours, X, LENGTHS) == pytest.approx(right, rel=1e-5)


@pytest.mark.parametrize("end", [0.5, 1e-5])
def test_equal_ends_that_complete_the_rows_are_kept(end):
    theirs = by_hand(np.full((2, 2), (1 - end) / 2).tolist(), [end, end])
    np.testing.assert_allclose(em.from_pomegranate(theirs).ends, end, rtol=1e-5)


def test_ways_out_that_do_not_sum_to_one_are_rescaled_with_a_warning():
    with pytest.warns(UserWarning, match="state 1 sum to 2"):
        ours = em.from_pomegranate(by_hand([[0.8, 0.2], [0.3, 0.7]], [0.0, 1.0]))
    np.testing.assert_allclose(ours.ends, [0, 0.5], atol=1e-7)


@pytest.mark.parametrize(("options", "tolerance"), [({}, 1e-9), ({"sparse": True}, 1e-4)])
def test_its_own_update_is_the_referees(options, tolerance):
    backend, right = installed("pomegranate", **options), WORDS
    for _ in range(2):
        right = right.with_parameters(referee.lattice_of(right, X, LENGTHS).updated().blocks())
    assert_same(backend.prepare("em", WORDS, X, LENGTHS, n_iter=2).answer(), right, tolerance)
    path = backend.prepare("viterbi", WORDS, X, LENGTHS).answer()
    np.testing.assert_equal(path, referee.viterbi(WORDS, X, LENGTHS))


def test_a_default_fit_has_ends_only_if_the_model_asks():
    backend = installed("pomegranate", arguments={"max_iter": 2})
    counts = X + 1  # Its k-means start fails on a cluster of zeros.
    assert backend.prepare("fit", WORDS, counts, LENGTHS).answer().model.ends is not None
    assert backend.prepare("fit", WORDS.relaxed(), counts, LENGTHS).answer().model.ends is None


def test_its_log_normal_is_no_gaussian_and_lacks_the_jacobian():
    from pomegranate.distributions import LogNormal
    from pomegranate.gmm import GeneralMixtureModel

    theirs = GeneralMixtureModel([LogNormal([m], [4.0], "diag") for m in (0.0, 3.0)], [0.5, 0.5])
    ours, x = em.from_pomegranate(theirs), np.array([[0.5], [30.0]], "float32")
    assert_same(ours, em.Mixture([0.5, 0.5], em.LogNormal([0.0, 3.0], [2.0, 2.0])), 1e-7)
    right = theirs.log_probability(x).sum().item() - np.log(x).sum()
    assert referee.log_likelihood(ours, x.astype(float), np.array([2])) == pytest.approx(right)
    with pytest.raises(ValueError, match="Jacobian"):
        em.to_pomegranate(ours)
    correlated = [LogNormal([m, m], [[2.0, 1.0], [1.0, 2.0]]) for m in (0.0, 3.0)]
    with pytest.raises(ValueError, match="LogNormal on 2 columns"):
        em.from_pomegranate(GeneralMixtureModel(correlated, [0.5, 0.5]))

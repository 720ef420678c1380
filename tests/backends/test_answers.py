"""An answer of the wrong type or shape is named for what it is."""

import numpy as np
import pytest

import emlab as em
from emlab.backends import Backend, Fitted, Step
from emlab.backends.answers import WrongAnswer, checked, checked_step
from emlab.check.compare import compare
from emlab.check.suite import suite

(CASE,) = suite(pattern="hmm/poisson/zeros")  # 240 rows of 2 columns, and 3 states
MODEL, X = CASE.model, CASE.x
ONE_STATE = em.HMM([1.0], [[1.0]], em.Poisson([[1.0, 2.0]]))


@pytest.mark.parametrize(
    ("method", "answer", "words"),
    [
        ("log_likelihood", None, "should be one number, but it is None."),
        ("log_likelihood", "high", "it is a str."),
        ("log_likelihood", [-1.0] * 6, "summed over the sequences, should be one number"),
        ("posterior", np.ones((3, 240)), "shape (240, 3), with the sequences end to end, but it"),
        ("posterior", np.ones((240, 2)), "it has the shape (240, 2)"),
        ("posterior", [np.ones((200, 3)), np.ones((40, 3))], "but it is a list of 2 items"),
        ("viterbi", (0.0, np.zeros(240)), "but it is a tuple"),
        ("viterbi", np.full(240, 3), "the state 3, but they are numbered from 0 to 2"),
        ("viterbi", np.full(240, 0.5), "the state 0.5"),
        ("em_step", None, "It gave None, and should give an em.HMM."),
        ("em_step", (MODEL.start, MODEL.transition), "It gave a tuple"),
        ("em_step", em.Mixture(MODEL.start, MODEL.emission), "It gave an em.Mixture"),
        ("em_step", ONE_STATE, "a 1-state poisson hmm, where a 3-state poisson hmm was"),
        ("em_step", MODEL.evolve(emission=em.Poisson([1, 2, 3])), "rates of shape (3, 1), where"),
        ("em_step", MODEL.evolve(emission=em.Exponential(np.ones((3, 2)))), "exponential"),
        ("em_step", Step(MODEL, "none"), "reported log-likelihood should be one number"),
    ],
)
def test_the_check_names_it(method, answer, words):
    backend = type("Wrong", (Backend,), {method: lambda self, model, x, lengths: answer})()
    (difference,) = compare(backend, CASE).differences
    assert difference.verdict == "no valid answer"
    assert words in difference.detail


@pytest.mark.parametrize(
    ("operation", "answer", "words"),
    [
        ("sample", X.T, r"it has the shape \(2, 240\)"),
        ("sample", (X, np.zeros(240)), "it is a tuple"),
        ("fit", MODEL, "should give an emlab.backends.Fitted"),
        ("fit", Fitted(MODEL, models=[ONE_STATE]), "1-state"),
        ("fit", Fitted(MODEL, reported=None), "reported is None"),
        ("fit", Fitted(MODEL, n_iter=-1), "should be a count"),
        ("fit", Fitted(MODEL, converged="yes"), "True, False or None"),
    ],
)
def test_what_only_studies_ask_for(operation, answer, words):
    with pytest.raises(WrongAnswer, match=words):
        checked(operation, answer, MODEL, X)


def test_steps_must_be_steps():
    with pytest.raises(WrongAnswer, match=r"steps gave an em\.HMM"):
        checked_step(MODEL, MODEL)


def test_an_estimate_may_constrain_its_covariances_but_not_free_them():
    diagonal = em.Mixture([1.0], em.Gaussian([[0, 0]], [[1, 1]], "diag"))
    full = em.Mixture([1.0], em.Gaussian([[0, 0]], [np.eye(2)]))
    assert checked("em", diagonal, full, X) is diagonal
    with pytest.raises(WrongAnswer, match=r"covariances of shape \(1, 2, 2\), where \(1, 2\)"):
        checked("em", full, diagonal, X)

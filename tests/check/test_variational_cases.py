"""The check of variational Bayes: the real libraries pass it, and planted faults do not."""

from dataclasses import replace

import numpy as np
import pytest

from emlab.backends.hmmlearn import Hmmlearn
from emlab.backends.native import Native
from emlab.backends.variational.native import NativeVariational
from emlab.check.case import load_case, save_case
from emlab.check.compare import compare
from emlab.check.run import run_check
from emlab.check.suite import suite

(CASE,) = suite(pattern="variational/*full/ragged")


def test_the_libraries_agree_but_for_scikit_learns_tied_covariance():
    results = run_check(["native", "hmmlearn", "scikit-learn"], 1, ["core"], "variational/").results
    compared = [result for result in results if result.compared]
    counts = {b: sum(r.backend == b for r in compared) for b in {r.backend for r in compared}}
    assert counts == {"native": 18, "hmmlearn": 5, "hmmlearn (log)": 5, "scikit-learn": 4}
    assert [(r.backend, r.case, r.status) for r in compared if r.status != "agrees"] == [
        ("scikit-learn", "variational/mixture/gaussian/tied", "known")
    ]


def test_hmmlearn_is_not_given_an_empty_sequence():
    case = replace(CASE, lengths=np.insert(CASE.lengths, 1, 0))
    assert "sequence of length 0" in compare(Hmmlearn(), case).declined


def with_moves(step, change):
    blocks = step.model.posterior
    changed = blocks | {"transition": change(blocks["transition"])}
    return replace(step, model=step.model.with_posterior(changed))


@pytest.mark.parametrize(
    ("fault", "found"),
    [
        (lambda step: with_moves(step, lambda a: a + 1e-3), ("update", "short of the best ELBO")),
        (lambda step: with_moves(step, lambda a: a[::-1]), ("update", "lowers the ELBO")),
        (lambda step: replace(step, reported=step.reported + 1e-4), ("trace", "wrong score")),
    ],
)
def test_a_fault_is_named_and_its_saved_case_shows_it_again(fault, found, monkeypatch, tmp_path):
    steps = NativeVariational.steps
    monkeypatch.setattr(NativeVariational, "steps", lambda *given: map(fault, steps(*given)))
    (difference,) = compare(Native(), CASE).differences
    assert (difference.quantity, difference.verdict) == found
    saved = load_case(save_case(CASE, tmp_path / "case.json", "native", ""))[0]
    assert compare(Native(), saved).differences == (difference,)

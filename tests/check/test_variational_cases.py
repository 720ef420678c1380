"""The check of variational Bayes: the real libraries pass it, and planted faults do not."""

from dataclasses import replace

import numpy as np
import pytest

from emlab.backends.hmmlearn import Hmmlearn
from emlab.backends.native import Native
from emlab.backends.scikit_learn import ScikitLearn
from emlab.backends.variational.native import NativeVariational
from emlab.backends.variational.scikit_learn import ScikitLearnVariational
from emlab.check.case import load_case, save_case
from emlab.check.compare import compare
from emlab.check.run import run_check
from emlab.check.suite import suite
from emlab.referee.variational_update import updated

(CASE,) = suite(pattern="variational/*full/ragged")


def test_the_libraries_agree():
    results = run_check(["native", "hmmlearn", "scikit-learn"], 1, ["core"], "variational/").results
    compared = [result for result in results if result.compared]
    counts = {b: sum(r.backend == b for r in compared) for b in {r.backend for r in compared}}
    assert counts == {"native": 18, "hmmlearn": 5, "hmmlearn (log)": 5, "scikit-learn": 4}
    assert {result.status for result in compared} == {"agrees"}


def test_scikit_learns_tied_covariance_is_shown_as_shipped():
    (result,) = run_check(["scikit-learn"], pattern="tied-evidence").results
    assert result.status == "known"
    assert result.note.endswith(": 3, for 5.")


def test_scikit_learns_default_fit_of_a_tied_covariance_ends_where_the_referees_update_rests():
    (case,) = suite(pattern="variational/mixture/gaussian/tied")
    backend = ScikitLearnVariational({"tol": 1e-12, "max_iter": 5000, "reg_covar": 0, "n_init": 2})
    end = backend.prepare("fit", case.start, case.x, case.lengths).answer().model
    onward = end.with_posterior(updated(end, case.x))
    assert onward.elbo(case.x) == pytest.approx(end.elbo(case.x), abs=1e-8)


def test_scikit_learn_takes_a_tied_covariance_from_the_fewest_rows_that_it_can():
    (case,) = suite(pattern="variational/mixture/gaussian/tied")
    enough, too_few = (compare(ScikitLearn(), case.of_rows([np.arange(n)])) for n in (3, 2))
    assert (enough.compared, enough.differences) == (("update",), ())
    assert "needs 3 rows" in too_few.declined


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

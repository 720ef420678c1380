"""The check can fail, says why, and does not fail what is right."""

import functools

import numpy as np
import pytest
from hmmlearn import _hmmc, hmm

import emlab as em
from emlab.backends import Backend, Unsupported, get_backend
from emlab.backends.support import family_of
from emlab.check.case import Case
from emlab.check.compare import compare
from emlab.check.known import load_weaknesses
from emlab.check.run import judge, run_check
from emlab.check.suite import suite
from emlab.family import families
from emlab.testing import backend_tests
from tests.check.toy import Toy

SHORT = "short of Q's maximum"

# The fault, a case that shows it, then the first quantity, the verdict and words of the account.
FAULTS = [
    ("xi off by one", "poisson/equal", "update", "lowers Q", "ξ"),
    ("transposed xi", "poisson/ragged", "update", None, "counts are transposed"),
    ("transposed matrix", "categorical/equal", "log_likelihood", "wrong score", "transposed"),
    ("early start", "poisson/equal", "log_likelihood", "wrong score", "before the first row"),
    ("no start", "poisson/equal", "log_likelihood", "wrong score", "not being used"),
    ("no constant", "poisson/equal", "log_likelihood", "wrong score", "log x!"),
    ("no constant", "diag/equal", "log_likelihood", "wrong score", "log(2π)"),
    ("loss", "diag/equal", "log_likelihood", "wrong score", "wrong sign"),
    ("log posterior", "diag/equal", "posterior", "wrong posterior", "logarithms"),
    ("stale means", "diag/equal", "update", SHORT, "previous means"),
    ("joined sequences", "poisson/equal", "log_likelihood", "wrong score", "joined end to end"),
    ("equal lengths assumed", "poisson/ragged", "log_likelihood", "wrong score", "relative error"),
    ("hidden prior", "poisson/equal", "update", SHORT, "prior or a pseudocount"),
    ("float32 parameters", "diag/equal", "update", SHORT, "single precision"),
    ("float32 posterior", "poisson/equal", "posterior", "wrong posterior", "single precision"),
    ("argmax for viterbi", "diag/ragged", "viterbi", "wrong path", "argmax of each posterior"),
    ("path not reversed", "poisson/equal", "viterbi", "wrong path", "backwards"),
    ("rate off by 1e-5", "poisson/equal", "update", SHORT, "differs by 1.0e-05"),
    ("added variance", "diag/equal", "update", SHORT, "same amount, 1e-06"),
    ("no backward pass", "poisson/equal", "posterior", "wrong posterior", "filtered"),
    ("mean likelihood", "poisson/equal", "log_likelihood", "wrong score", "mean per observation"),
    ("last score only", "poisson/equal", "log_likelihood", "wrong score", "one sequence alone"),
    ("unscaled", "poisson/long", "log_likelihood", "wrong score", "underflow"),
    ("variance as deviation", "diag/equal", "log_likelihood", "wrong score", "relative error"),
    ("first sequence's start", "poisson/equal", "update", None, "how several are combined"),
    ("start from all rows", "poisson/equal", "update", None, "posteriors of all rows"),
    ("hard states", "poisson/equal", "update", None, "one state alone"),
    ("frozen start", "poisson/equal", "update", SHORT, "leaves start as it was"),
    ("floored transitions", "poisson/zeros", "zeros", "loses a zero", "was 0 and is"),
    ("unnormalised rows", "poisson/equal", "update", "no valid answer", "transition[0] sums to"),
    ("overshoot", "diag/equal", "update", "lowers Q", "Q"),
    ("centres in place", "diag/equal", "input", "changes its input", "written to"),
]


@functools.cache
def cases():
    return suite(seed=0)


def case_named(ending):
    plain = (c for c in cases() if c.model.emission.name not in ("mixture", "inflated"))
    return next(c for c in plain if c.name.endswith(ending))


@pytest.mark.parametrize(("fault", "case", "quantity", "verdict", "words"), FAULTS)
def test_a_planted_fault_is_caught_and_described(fault, case, quantity, verdict, words):
    first = compare(Toy(fault), case_named(case)).differences[0]
    assert first.quantity == quantity
    assert first.verdict in ([verdict] if verdict else ["lowers Q", SHORT])
    assert words in str(first)


def test_the_toy_without_a_fault_passes_both_tiers():
    outcome = run_check([f"{Toy.__module__}:Toy"])
    assert outcome.exit_status == 0
    assert sum(result.status == "agrees" for result in outcome.results) > 20


def test_the_native_engine_needs_no_allowance():
    results = run_check(["native"]).results
    assert {(r.case, r.status) for r in results if r.status != "agrees"} == set()


@functools.cache
def offered_by_hmmlearn():
    declines = get_backend("hmmlearn").declines
    return [
        c.name for c in cases() if c.method == "em" and not declines("em", c.model, c.x, c.lengths)
    ]


@pytest.mark.parametrize("seed", range(1, 51))
def test_no_false_alarm(seed):
    """Each seed takes its turn of the cases; `emlab check --seed` runs them all."""
    backend, offered = get_backend("hmmlearn"), offered_by_hmmlearn()
    case = suite(seed, pattern=offered[seed % len(offered)])[0]
    result = judge("hmmlearn", backend.version(), backend, case, load_weaknesses())
    assert result.status in ("agrees", "known"), result.explanation()


def test_a_state_that_collapses_on_the_way_is_no_alarm():
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=60), 7.0)[:, None]
    emission = em.Gaussian([[0.0], [5.0]], [[1.0], [2.0]], "diag")
    model = em.HMM([0.5, 0.5], [[0.9, 0.1], [0.5, 0.5]], emission)
    case = Case("collapse", "core", "", model, np.roll(x, 30), np.array([61]), 10)
    assert em.run_em(model, case.x, max_iter=10, tol=None).floored_states == (1,)
    assert compare(Toy(), case).differences == ()
    assert compare(Toy("stale means"), case).differences[0].step == 1


def test_a_fault_in_hmmlearns_update_is_caught(monkeypatch):
    original = hmm.PoissonHMM._do_mstep

    def inflated(self, stats):
        original(self, stats)
        self.lambdas_ *= 1 + 1e-5

    monkeypatch.setattr(hmm.PoissonHMM, "_do_mstep", inflated)
    outcome = run_check(["hmmlearn"], pattern="hmm/poisson/equal")
    assert outcome.exit_status == 1
    assert "rates[" in outcome.results[0].explanation()
    assert "same factor" in outcome.results[0].explanation()


def test_a_fault_in_only_one_of_hmmlearns_routes_is_caught(monkeypatch):
    original = _hmmc.compute_log_xi_sum
    monkeypatch.setattr(_hmmc, "compute_log_xi_sum", lambda *a: original(*a).T)
    results = run_check(["hmmlearn"], pattern="hmm/categorical/ragged").results
    assert {r.backend: r.status for r in results} == {
        "hmmlearn": "agrees",
        "hmmlearn (log)": "differs",
    }


def test_a_fault_in_pomegranates_own_loop_is_caught(monkeypatch):
    dense = pytest.importorskip("pomegranate.hmm").DenseHMM
    original = dense.fit

    def one_short(self, x):
        self.max_iter -= 1
        return original(self, x)

    monkeypatch.setattr(dense, "fit", one_short)
    (result,) = run_check(["pomegranate"], pattern="hmm/poisson/equal").results
    assert [difference.quantity for difference in result.differences] == ["loop"]


@pytest.mark.parametrize(
    ("error", "words"), [(SystemExit(0), "SystemExit"), (KeyError("k"), "(test_faults.py, line")]
)
def test_an_exception_is_a_difference_that_says_where_it_arose(error, words):
    class Raising(Toy):
        def log_likelihood(self, model, x, lengths):
            raise error

    first = compare(Raising(), case_named("poisson/zeros")).differences[0]
    assert (first.quantity, first.verdict) == ("log_likelihood", "no valid answer")
    assert words in first.detail


class Misspelt(Backend):
    models = ("HMM",)
    families = ("poison", "gaussian", "mixture/gamma")

    def log_likelihood(self, model, x, lengths):
        return Toy().log_likelihood(model, x, lengths)

    def emstep(self, model, x, lengths):
        return Toy().em_step(model, x, lengths)


def test_a_misspelt_model_family_or_method_is_pointed_out(monkeypatch):
    monkeypatch.setattr("emlab.check.run.suite", lambda *choice: cases())
    assert run_check([f"{__name__}:Misspelt"]).notes == [
        "Misspelt lists the model 'HMM', which no case has. Did you mean 'hmm'?",
        "Misspelt lists the family 'poison', which no case has. Did you mean 'poisson'?",
        "Misspelt has no posterior or viterbi or em_step, so that was not checked.",
    ]


class OneColumn(Toy):
    """Turns wider data down only once it runs, as a first attempt at Baum-Welch would."""

    def _densities(self, emission, x):
        if x.ndim > 1 and x.shape[1] > 1:
            raise Unsupported("one column only")
        return super()._densities(emission, x)


@pytest.mark.parametrize("fault", ["joined sequences", "equal lengths assumed", "hidden prior"])
@pytest.mark.parametrize("family", ["poisson", "gaussian/diag"])
def test_an_implementation_for_one_column_meets_its_faults(family, fault):
    own = [case for case in cases() if case.name.startswith(f"hmm/{family}/")]
    assert any(compare(OneColumn(fault), case).differences for case in own)
    assert not any(compare(OneColumn(), case).differences for case in own)


@pytest.mark.parametrize("model", [em.HMM, em.Mixture])
def test_every_family_that_can_have_one_column_is_checked_with_one(model):
    core = [case.model for case in cases() if case.tier == "core" and type(case.model) is model]
    narrow = {family_of(each.emission) for each in core if each.emission.n_features == 1}
    assert {family_of(each.emission) for each in core} - narrow == {"multinomial"}


class NoCore(Toy):
    def _chains(self, model, x, lengths):
        if len(x) != 120:
            raise Unsupported("120 rows only")
        return super()._chains(model, x, lengths)


def test_the_hard_tier_alone_is_a_pass_only_if_it_was_chosen():
    some = ["poisson/equal", "hard/zero-rate"]
    outcome = run_check([f"{__name__}:NoCore"], pattern=some)
    assert outcome.exit_status == 2
    assert "no core case" in outcome.results[-1].note
    assert run_check([f"{__name__}:NoCore"], tiers=["hard"], pattern=some[1]).exit_status == 0
    with pytest.raises(ValueError, match="no core case"):
        backend_tests(NoCore, pattern=some)


def test_a_student_t_that_never_fits_its_degrees_of_freedom_is_caught():
    class Lazy(Backend):
        def em_step(self, model, x, lengths):
            model = em.run_em(model, x, lengths, max_iter=1, frozen="dof").model
            return model.with_parameters({"dof": model.emission.dof * (1 + 1e-7)})

    (difference,) = compare(Lazy(), case_named("student_t/equal")).differences
    assert "still gains" in str(difference)


def test_a_family_that_the_referee_cannot_judge_leaves_the_other_cases_alone(monkeypatch):
    class Unknown(em.Gaussian):
        pass

    Unknown.name = "unknown"
    monkeypatch.setattr("emlab.check.core.families", lambda: families() | {"unknown": Unknown})
    names = [case.name for case in suite(tiers=["core"], pattern="unknown")]
    assert len(names) == 3
    assert all("one-column" in name for name in names)

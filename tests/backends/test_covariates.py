"""How covariates reach a backend, here and in another process, and who is never given any."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import emlab as em
from emlab import referee
from emlab.backends import Backend, backend_names, get_backend
from emlab.backends.covariates import covariates_for
from emlab.backends.extensions import extensions_of
from emlab.backends.native import Native
from emlab.backends.programs import messages
from emlab.backends.programs.interpreter import OtherPython
from emlab.backends.support import refusal
from emlab.data.design import Design
from emlab.emissions.regression import GaussianRegression

WITHOUT_EMLAB = Path(__file__).parents[2] / ".environments/old/bin/python"
LENGTHS = np.array([260, 140])
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"u": RNG.normal(3, 2, 400), "site": RNG.choice(["a", "b"], 400)})
MOVES = em.Logit(
    Design.of("~ scale(u) + site", FRAME),
    [[[0, 0, 0], [-1, 0.8, 0.3]], [[-1.5, -0.5, 0.2], [0, 0, 0]]],
)
LINES = GaussianRegression("~ u", [[0, 0.5, 0.3], [4, -0.5, 0.3]], [1, 2], "diag", 1, ["lags"])
MODEL = em.HMM([0.5, 0.5], MOVES, LINES)
X = MODEL.sample(LENGTHS, 0, FRAME)[0]
MORE = covariates_for(MODEL, X, LENGTHS, FRAME)


def test_the_matrices_hold_the_governed_rows_and_lags_within_a_sequence():
    covariates = MORE["covariates"]
    assert extensions_of(MODEL) == ("transition", "regression", "lags", "shared")
    assert covariates.terms["coefficients"] == ("Intercept", "u", "lag1")
    lines, moves = (covariates.matrices[b] for b in ("coefficients", "transition.coefficients"))
    np.testing.assert_equal(lines[[0, 260]], [[0, 0, np.nan]] * 2)
    np.testing.assert_equal(lines[261], [1, FRAME.u[261], X[260, 0]])
    assert np.flatnonzero(moves[:, 0] == 0).tolist() == [0, 1, 260, 261]
    np.testing.assert_equal(moves[2:260, 2], FRAME.site[2:260] == "b")


def test_a_plain_model_comes_with_no_keyword():
    plain = em.Mixture([0.5, 0.5], em.Poisson([1.0, 4.0]))
    assert covariates_for(plain, X, LENGTHS, FRAME) == {}


class Trusting(Backend):
    """Written before there were covariates, with a `declines` that asks nobody else."""

    def declines(self, operation, model, x=None, lengths=None):
        return None if model.transition.min() > 0 else "a zero"

    def em_step(self, model, x, lengths):
        return model


class Wrapped(Native):
    def prepare(self, operation, model, x, lengths, n_iter=1, seed=0):
        return super().prepare(operation, model, x, lengths, n_iter, seed)


class Forgetful(Backend):
    extensions = Native.extensions

    def em_step(self, model, x, lengths):
        return model


@pytest.mark.parametrize(
    ("backend", "reason"),
    [
        (Trusting(), "Trusting does not take covariates on the transitions"),
        (Wrapped(), "Wrapped's method prepare has no parameter `covariates`"),
        (Forgetful(), "Forgetful's method em_step has no parameter `covariates`"),
    ],
)
def test_a_backend_that_cannot_know_the_model_is_declined(backend, reason):
    assert refusal(backend, "em", MODEL, X, LENGTHS) == reason


@pytest.mark.parametrize("name", [n for n in backend_names() if not get_backend(n).extensions])
def test_an_adapter_without_extensions_declines_each(name):
    levels = em.Gaussian([[0.0], [3.0]], [[1.0], [1.0]], "diag")
    first = em.Logit("~ u", [[0, 0], [1, 1]])
    for model in (
        em.HMM([0.5, 0.5], MOVES, levels),
        em.HMM(first, np.eye(2), levels),
        em.Mixture(first, levels),
        em.Mixture([0.5, 0.5], LINES),
        em.HMM([0.5, 0.5], np.eye(2), LINES),
    ):
        assert get_backend(name).declines("em", model, X, np.array([200, 200]))


def test_a_misspelt_extension_is_refused():
    with pytest.raises(ValueError, match="extensions hold 'transitions'"):
        type("Mine", (Backend,), {"extensions": ("transitions",)})


def test_the_native_backend_uses_them_in_every_operation():
    def answer(operation):
        return Native().prepare(operation, MODEL, X, LENGTHS, 3, **MORE).answer()

    lattice = referee.lattice_of(MODEL, X, LENGTHS, covariates=FRAME)
    assert answer("log_likelihood") == pytest.approx(lattice.log_likelihood, abs=1e-9)
    np.testing.assert_allclose(answer("posterior"), lattice.gamma, atol=1e-10)
    np.testing.assert_equal(answer("viterbi"), lattice.best_path())
    np.testing.assert_equal(answer("sample"), X)
    assert answer("em") == Native().trace(MODEL, X, LENGTHS, 3, **MORE)[-1].model
    # The scale of u is not learned again, from other rows, so the coefficients can be compared.
    fitted = answer("fit").model
    assert (fitted.designs, fitted.emission.shared_terms) == (MODEL.designs, ("lag1",))
    assert referee.log_likelihood(fitted, X, LENGTHS, FRAME) > lattice.log_likelihood


ELSEWHERE = """
import numpy as np
import emlab as em
from emlab.backends import Backend


class Sums(Backend):
    extensions = ("transition", "regression", "lags", "shared")

    def log_likelihood(self, model, x, lengths, covariates):
        parts = [covariates.matrices[b] @ model.parameters()[b][1, 0] for b in covariates.terms]
        return np.nansum(parts) + (covariates.columns["site"] == "b").sum()

    def em_step(self, model, x, lengths, covariates):
        moves = em.Logit(model.transition.design, 2 * model.transition.coefficients)
        return em.HMM(model.start, moves, model.emission)
"""


@pytest.mark.parametrize("python", [Path(sys.executable), WITHOUT_EMLAB])
def test_another_interpreter_gets_the_same_matrices(tmp_path, python):
    if not python.exists():
        pytest.skip("`make environments` has not made the environment without emlab")
    (tmp_path / "elsewhere.py").write_text(ELSEWHERE)
    here = {}
    exec(ELSEWHERE, here)
    there = OtherPython("elsewhere:Sums", str(python), folder=tmp_path)
    with there.threads(1):
        assert refusal(there, "em", MODEL, X, LENGTHS) is None
        for operation in ("log_likelihood", "em"):
            job = operation, MODEL, X, LENGTHS
            ours, theirs = (b.prepare(*job, **MORE).answer() for b in (here["Sums"](), there))
            assert theirs == (ours if operation == "em" else pytest.approx(ours))


def test_a_program_gets_plain_json_and_replies_with_parameters_alone():
    request = messages.data_request(X, LENGTHS, MORE["covariates"])
    request = json.loads(json.dumps(request, allow_nan=False))
    assert request["designs"]["coefficients"]["columns"][2][:2] == [None, X[0, 0]]
    assert request["covariates"]["site"] == FRAME.site.tolist()

    def read(entries):
        return messages.read_answer(messages.Update(model=entries, seconds=0), MODEL, X)

    entries = {name: block.tolist() for name, block in MODEL.parameters().items()}
    moves = {"coefficients": entries.pop("transition.coefficients")}
    assert read(entries | {"transition": moves}) == MODEL
    with pytest.raises(ValueError, match="coefficients"):
        read(entries)

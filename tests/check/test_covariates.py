"""The check on models with covariates, lags or ends: it passes right code and names the faults."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import optimize, special, stats

from emlab.backends import Backend
from emlab.backends.extensions import EXTENSIONS, extensions_of
from emlab.check import misreadings
from emlab.check.case import load_case, save_case
from emlab.check.compare import compare
from emlab.check.shrink import shrink
from emlab.check.suite import suite

CASES = {case.name: case for case in suite(pattern=["covariates/", "ends/"])}
MOVES, LAGS = "covariates/transition/gaussian/three-states", "covariates/lags/gaussian/ragged"


@dataclass(frozen=True)
class Textbook(Backend):
    """One Gaussian column, with a logit on the moves or a regression, from the textbook."""

    fault: str = ""

    models = ("hmm",)
    families = ("gaussian",)
    extensions = ("transition", "regression", "lags")

    def _design(self, model, x, lengths, covariates):
        """The emission's terms, and each sequence's rows."""
        z = covariates.matrices.get("coefficients", np.ones((len(x), 1))).copy()
        sequences = np.split(np.arange(len(x)), np.cumsum(lengths)[:-1])
        if self.fault == "lags across":
            z[1:] = np.c_[np.ones(len(x)), covariates.columns["u"], np.roll(x, 1)][1:]
            return z, [sequences[0][1:], *sequences[1:]]
        return z, [rows[model.emission.lags :] for rows in sequences]

    def _moves(self, covariates):
        z = covariates.matrices["transition.coefficients"]
        return z if self.fault != "late" else np.c_[z[:, 0], np.roll(covariates.columns["u"], 1)]

    def _e_step(self, model, x, lengths, covariates):
        blocks, k = model.parameters(), model.n_states
        z, sequences = self._design(model, x, lengths, covariates)
        lines = blocks.get("coefficients", blocks.get("means")).reshape(k, -1)
        b = stats.norm.pdf(x, z @ lines.T, np.sqrt(blocks["covariances"].ravel()))
        if (beta := blocks.get("transition.coefficients")) is None:
            a = np.broadcast_to(model.transition, (len(x), k, k))
        else:
            if self.fault == "reference":
                beta = np.array([[0 * r[0], *np.delete(r, i, 0)] for i, r in enumerate(beta)])
            a = special.softmax(np.einsum("ijp,tp->tij", beta, self._moves(covariates)), axis=2)
        gamma, xi, score = np.zeros((len(x), k)), np.zeros((len(x), k, k)), 0.0
        for rows in sequences:
            for t in rows:
                joint = b[t] * (model.start if t == rows[0] else gamma[t - 1] @ a[t])
                gamma[t], score = joint / joint.sum(), score + np.log(joint.sum())
            for t in rows[:0:-1]:
                xi[t] = gamma[t - 1, :, None] * a[t] * gamma[t] / (gamma[t - 1] @ a[t])
                gamma[t - 1] = xi[t].sum(axis=1)
        return score, gamma, xi

    def log_likelihood(self, model, x, lengths, covariates=None):
        return self._e_step(model, x, lengths, covariates)[0]

    def em_step(self, model, x, lengths, covariates=None):
        _, gamma, xi = self._e_step(model, x, lengths, covariates)
        z, sequences = self._design(model, x, lengths, covariates)
        z, old = np.nan_to_num(z), model.parameters()
        lines = np.array([np.linalg.solve(z.T * g @ z, z.T * g @ x[:, 0]) for g in gamma.T])
        variances = (gamma * (x - z @ lines.T) ** 2).sum(axis=0) / gamma.sum(axis=0)
        new = {"start": gamma[[rows[0] for rows in sequences]].mean(axis=0)}
        new["covariances"] = variances + 1e-7 * (self.fault == "added variance")
        new["means" if "means" in old else "coefficients"] = lines
        if "transition" in old:
            new["transition"] = xi.sum(axis=0) / xi.sum(axis=(0, 2))[:, None]
        else:
            w = self._moves(covariates)
            if self.fault == "late in the M-step":
                w = Textbook("late")._moves(covariates)
            starts = enumerate(old["transition.coefficients"])
            new["transition.coefficients"] = [_logit(w, xi[:, i], own) for i, own in starts]
        return model.with_parameters({n: np.reshape(v, old[n].shape) for n, v in new.items()})


def _logit(z, counts, start):
    """The root of the multinomial logit's score, against state 0."""

    def full(free):
        return np.vstack([0 * start[0], free.reshape(-1, z.shape[1])])

    def score(free):
        expected = counts.sum(axis=1, keepdims=True) * special.softmax(z @ full(free).T, axis=1)
        return ((counts - expected).T @ z)[1:].ravel()

    return full(optimize.root(score, (start - start[0])[1:].ravel(), tol=1e-13).x)


def test_the_suite_has_every_kind_of_model():
    found = {name for case in CASES.values() for name in extensions_of(case.model)}
    assert found == set(EXTENSIONS) - {"structure"}


@pytest.mark.parametrize("name", [MOVES, LAGS])
def test_a_whole_m_step_passes_beside_a_newton_step(name):
    found = compare(Textbook(), CASES[name])
    assert (found.compared, found.differences) == (("log_likelihood", "update"), ())


@pytest.mark.parametrize(
    ("fault", "name", "quantity", "hint"),
    [
        ("late", MOVES, "log_likelihood", misreadings.ROW_BEFORE),
        ("reference", MOVES, "log_likelihood", misreadings.REFERENCE),
        ("lags across", LAGS, "log_likelihood", misreadings.LAGS_ACROSS),
        ("late in the M-step", MOVES, "update", ""),
        # The logit has no single right update, but the variances beside it have.
        ("added variance", MOVES, "update", "The same amount, 1e-07, is added throughout."),
    ],
)
def test_a_planted_fault_is_caught_and_named(fault, name, quantity, hint):
    first = compare(Textbook(fault), CASES[name]).differences[0]
    assert first.quantity == quantity
    assert hint in first.hint


def test_a_failure_is_cut_down_with_its_covariates_and_replays(tmp_path):
    backend, case = Textbook("lags across"), CASES[LAGS]
    small, difference = shrink(backend, case, compare(backend, case).differences[0])
    assert len(small.x) < 10
    again = load_case(save_case(small, tmp_path / "case.json", "mine", ""))[0]
    assert compare(backend, again).differences == (difference,)
    assert not compare(Textbook(), again).differences
    labelled = CASES["covariates/transition/categories"]
    again = load_case(save_case(labelled, tmp_path / "labels.json", "mine", ""))[0]
    assert again.lattice().log_likelihood == labelled.lattice().log_likelihood

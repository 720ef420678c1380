"""The result of a fit."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from emlab.arguments import Seed
from emlab.chain.logspace import expectation
from emlab.compute.arrays import Floats
from emlab.diagnostics.criteria import count_observations, posterior_entropy
from emlab.diagnostics.entries import Entries
from emlab.diagnostics.information import separation_note
from emlab.diagnostics.own.vector import Vector, free_directions
from emlab.display import Described, Description, counted
from emlab.driver.problem import ModelProblem, Problem
from emlab.driver.run import Run, StopReason
from emlab.models import Prepared
from emlab.models.chunked.prepared import PreparedChunks
from emlab.models.inference import Expectations
from emlab.search.spikes import Caps

if TYPE_CHECKING:
    import pandas as pd

    from emlab.diagnostics.uncertainty import Uncertainty

M = TypeVar("M")

EMPTY = 1e-3  # Expected observations below which a state is reported as empty.

_ENDINGS = {
    "converged": "converged",
    "max_iter": "not converged: stopped at the cap",
    "decreased": "not converged: the likelihood fell",
    "not_finite": "not converged: the likelihood is not finite",
}


@dataclass(frozen=True, eq=False)
class Fit(Described, Generic[M]):
    """A fitted model, and how EM got there.

    `stop_reason` is "converged" if the gain fell below the tolerance and "max_iter" if the cap
    came first. Only a faulty E- or M-step leads to "decreased" or "not_finite".
    """

    model: M  # For use. After `fit_hmm` it is `maximum` with a start that suits new sequences.
    history: Floats  # Log-likelihoods: the start's, then after each update.
    objective: Floats  # The same plus the log-prior; this is what never falls.
    stop_reason: StopReason
    n_e_steps: int  # Including those of rejected extrapolations and of abandoned starts.
    models: tuple[M, ...]  # If kept: one for each of `history`.
    problem: Problem  # The data and the options.
    solution: Any  # `maximum` as the driver had it, under any constraints between its blocks.
    origin: tuple[Any, bool]  # The first model and `accelerate`, which are enough to replay it.
    n_starts: int = 1
    n_best: int = 1  # How many of the starts reached this value.
    initial: Any = None  # The start, if the caller chose it. Its zeros are structural.
    blank: Any = None  # If a search chose the starts: the unfitted model that it was given.

    @classmethod
    def of(cls, run: Run, **more: Any) -> "Fit[Any]":
        """The result of a run, with any of the fields that have defaults given."""
        problem = run.problem
        return cls(
            model=problem.result(run.point.model),
            history=np.array(run.history),
            objective=np.array(run.objective),
            stop_reason=run.stop_reason,
            n_e_steps=problem.n_e_steps,
            models=tuple(map(problem.result, run.models)),
            problem=problem,
            solution=run.point.model,
            origin=(run.start, run.accelerator is not None),
            **more,
        )

    @property
    def maximum(self) -> M:
        """The model that EM ended with, which the criteria and the summary describe."""
        return self.problem.result(self.solution)

    @property
    def log_likelihood(self) -> float:
        """That of `maximum`."""
        return float(self.history[-1])

    @property
    def n_iter(self) -> int:
        """The number of updates."""
        return len(self.history) - 1

    @property
    def converged(self) -> bool:
        """Whether the gain fell below the tolerance. Reaching the cap is not convergence."""
        return self.stop_reason == "converged"

    @property
    def _built_in(self) -> ModelProblem:
        if not isinstance(self.problem, ModelProblem):
            raise ValueError("this needs an HMM or a Mixture, and the model has its own e_step")
        return self.problem

    @property
    def data(self) -> Prepared:
        """What was fitted, with its weights and known states."""
        return self._in_memory("this").data

    def _in_memory(self, what: str) -> ModelProblem:
        """The problem with all its rows at hand, for `what`."""
        problem = self._built_in
        if isinstance(problem.data, PreparedChunks):
            return replace(problem, data=problem.data.in_memory(what))
        return problem

    @cached_property
    def _expected(self) -> Expectations | None:
        """The E-step at the fitted model, which the last update did not need."""
        if not isinstance(self.problem, ModelProblem) or self.stop_reason == "not_finite":
            return None
        return self.solution.expect(self.problem.data)

    @property
    def empty_states(self) -> tuple[int, ...]:
        """The states that account for almost no observation."""
        if self._expected is None:
            return ()
        visits = self._expected.dynamics.visits
        return tuple(np.flatnonzero(visits < EMPTY * min(1.0, visits.sum())).tolist())

    @property
    def floored_states(self) -> tuple[int, ...]:
        """The states whose spread is held up by a floor."""
        if self._expected is None:
            return ()
        floored = self.solution.emission.floored(self._expected.emission, self._built_in.context)
        return tuple(np.flatnonzero(floored).tolist())

    @cached_property
    def separated(self) -> tuple[str, ...]:
        """The coefficients whose optimum is at infinity, named as in `summary`."""
        if self._expected is None or self.problem.data.chunks is not None:  # Then there are none.
            return ()
        entries = Entries(self.solution)
        marked = entries.separated(self._built_in, self._expected)
        return tuple(compress(entries.names(), marked)) if marked.any() else ()

    @property
    def separation_note(self) -> str:
        """What `separated` means, in a sentence; empty if there is no separation."""
        return separation_note(self.solution, self.separated)

    @cached_property
    def n_parameters(self) -> int:
        """The free ones: not those frozen, structurally zero, or determined by the others."""
        if not isinstance(self.problem, ModelProblem):
            return len(free_directions(Vector(self.solution), self.problem.data))
        problem, entries = self.problem, Entries(self.solution)
        if problem.data.chunks is not None:  # Only the symbols that occur matter here.
            problem = replace(problem, data=problem.data.chunks.witnesses)
        return int(entries.free(entries.fixed(problem, self.initial)).sum())

    @cached_property
    def n_observations(self) -> float:
        """The rows with at least one value, each counted as often as its weight says."""
        if (chunks := self._built_in.data.chunks) is not None:
            return sum(chunks.in_pieces(_observations_in))
        return count_observations(self.data)

    @cached_property
    def discount(self) -> float:
        """The nats of `log_likelihood` that are due to spikes in the density; usually zero."""
        return 0.0 if self._expected is None else self.caps().discount()

    @cached_property
    def spikes(self) -> tuple[int, ...]:
        """The states that are narrower than the data's resolution, or than their few rows show."""
        return self.caps().spikes() if self.discount else ()

    def caps(self, whole: Prepared | None = None) -> Caps:
        """The limits on the model's densities, set by its data or by the `whole` that has them."""
        expected = self._expected or self.solution.expect(self.problem.data)
        return Caps(self._built_in, self.solution, expected.dynamics.visits, whole)

    @property
    def _deviance(self) -> float:
        return -2 * (self.log_likelihood - self.discount)

    @property
    def aic(self) -> float:
        """−2 log L + 2 p, with `discount` off log L. Lower is better, as for `bic` and `icl`."""
        return self._deviance + 2 * self.n_parameters

    @property
    def bic(self) -> float:
        """−2 log L + p log n."""
        return self._deviance + self.n_parameters * math.log(max(self.n_observations, 1))

    @cached_property
    def icl(self) -> float:
        """BIC plus twice the entropy of the hidden states given the data."""
        model, chunks = self.solution, self._built_in.data.chunks
        if chunks is None:
            return self.bic + 2 * posterior_entropy(model, self.data)
        expected = self._expected or model.expect(self.problem.data)
        emitted = chunks.posterior_sum(model, partial(_expected_log_density, model.emission))
        entropy = expected.log_likelihood - model.dynamics.q(expected.dynamics) - emitted
        return self.bic + 2 * max(entropy, 0.0)

    @cached_property
    def _uncertainty(self) -> "Uncertainty":
        from emlab.diagnostics.intervals import ModelUncertainty
        from emlab.diagnostics.own.errors import OwnUncertainty

        if isinstance(self.problem, ModelProblem):
            return ModelUncertainty(
                self._in_memory("a standard error"), self.solution, self.initial
            )
        return OwnUncertainty(self.solution, self.problem.data)

    def summary(
        self, level: float = 0.95, method: str = "information", n_boot: int = 200, seed: Seed = 0
    ) -> "pd.DataFrame":
        """A row for each entry, such as "transition[0,1]": estimate, std_error, lower, upper, flag.

        Where the model has names, further columns give each row's state, column, label and term.
        `method` is "information", or "bootstrap" for `n_boot` parametric refits. An entry flagged
        "fixed", "boundary", "floored", "separated" or "unidentified" has NaN for its error and its
        interval. Doubts about the whole table are raised as warnings, and kept in attrs["notes"].
        """
        return _warning_of_notes(self._uncertainty.summary(level, method, n_boot, seed))

    def cov(self, method: str = "information", n_boot: int = 200, seed: Seed = 0) -> "pd.DataFrame":
        """The covariance of the estimates, indexed both ways like `summary`; NaN where flagged."""
        return _warning_of_notes(self._uncertainty.cov(method, n_boot, seed))

    def interval(
        self,
        function: Callable[[M], Any],
        level: float = 0.95,
        method: str = "information",
        n_boot: int = 200,
        seed: Seed = 0,
        *,
        limits: tuple[float, float] | None = None,
    ) -> "pd.DataFrame":
        """`summary` for function(model), with a row for each number that it returns.

        The function may return a number, an array, a dict of numbers, a Series or a DataFrame.
        With method="information" it must be smooth. The ends are values that it takes at valid
        models, which costs two calls for each number; given its `limits`, such as (0, 1), they
        come from a logit or a logarithm at no such cost. A row flagged "conditional" depends on
        entries at a boundary or a floor, and its interval takes them as known.
        """
        table = self._uncertainty.interval(function, level, method, n_boot, seed, limits)
        return _warning_of_notes(table)

    def residuals(self, kind: str = "forecast", seed: Seed = 0) -> Any:
        """The `pseudo_residuals` of the data that was fitted, (N, D)."""
        from emlab.diagnostics.residuals import residuals_of

        return residuals_of(self.solution, self._in_memory("a residual").data, kind, seed)

    def describe(self) -> Description:
        """How the fit ended, its criteria, whatever needs attention, and the model."""
        ending = f"{_ENDINGS[self.stop_reason]} after {counted(self.n_iter, 'update')}"
        notes = [f"Log-likelihood {self.log_likelihood:,.3f}; {ending}."]
        if not isinstance(self.problem, ModelProblem):
            return Description(f"Fit: {self.model!r}", {}, notes)
        notes.append(
            f"{counted(self.n_parameters, 'free parameter')}, n = {self.n_observations:,.12g}; "
            f"AIC {self.aic:,.2f}, BIC {self.bic:,.2f}."
        )
        if self.discount:
            notes.append(f"The criteria leave out {self.discount:,.2f} nats that spikes gain.")
        if self.n_starts > 1:
            notes.append(f"{self.n_best} of {self.n_starts} starts reached this value.")
        for what, states in ("Empty", self.empty_states), ("Floored", self.floored_states):
            if states:
                notes.append(f"{what} states: {', '.join(map(str, states))}.")
        if self.separated:
            notes.append(self.separation_note)
        if self.model != self.maximum:
            notes.append("This is the maximum. The start of `model` is spread, for new sequences.")
        model = self.solution.describe()
        return replace(model, title=f"Fit: {model.title}", notes=notes)


def _observations_in(first: int, rows: Prepared) -> float:
    return count_observations(rows)


def _expected_log_density(emission: Any, rows: Prepared, gamma: Floats) -> float:
    return expectation(gamma, rows.log_density(emission))


def _warning_of_notes(table: "pd.DataFrame") -> "pd.DataFrame":
    for note in table.attrs["notes"]:
        warnings.warn(note, RuntimeWarning, stacklevel=3)
    return table

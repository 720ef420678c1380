"""The default fit by variational Bayes, and its result."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from emlab.arguments import Seed, whole
from emlab.compute.arrays import Array, Floats, Ints
from emlab.diagnostics.entries import Entries
from emlab.display import Description, counted
from emlab.driver.problem import ModelProblem
from emlab.fitting.fit import Fit
from emlab.fitting.ordering import by_ascending_mean
from emlab.models import Model
from emlab.search.settings import Settings
from emlab.variational.posterior import Posterior
from emlab.variational.priors import (
    check_offered,
    check_proper,
    columns_of,
    default_prior,
    least_deviations,
)
from emlab.variational.problem import VariationalProblem
from emlab.variational.search import Search, is_exchangeable, occupied, of_states

if TYPE_CHECKING:
    import pandas as pd

M = TypeVar("M", bound=Model)


def fit_variational(
    posed: ModelProblem,
    blank: Model,
    rng: np.random.Generator,
    settings: Settings,
    options: dict[str, Any],
) -> "VariationalFit[Any]":
    """What `fit_hmm` and `fit_mixture` return for method="variational", given their problem."""
    check_offered(blank)
    data, given = posed.data, posed.context.prior
    check_proper(blank, given, blank.emission.unused(data.counted().values))
    prior = Posterior.of(blank, default_prior(blank, data, _with_n_symbols(blank, options)) | given)
    problem = VariationalProblem.of(data, prior, least_deviations(prior.model, data))
    found = Search(problem, blank, rng, settings).best()
    run, is_used = found.run, occupied(found.run.point)
    order = numbering(problem, run.point.model.model, is_used)
    posterior = run.point.model.permute(order)
    return VariationalFit(
        model=posterior.model,
        history=np.array(run.history),
        objective=np.array(run.objective),
        stop_reason=run.stop_reason,
        n_e_steps=found.n_e_steps,
        models=tuple(each.model.permute(order) for each in run.models),
        problem=problem.plain,
        solution=posterior.model,
        origin=(run.start.model, True),
        n_starts=found.n_starts,
        n_best=found.n_best,
        blank=blank,
        posterior=posterior,
        prior=prior,
        is_used=is_used[order],
    )


def _with_n_symbols(blank: Model, options: dict[str, Any]) -> list[str]:
    """The prefixes of the emission, or of those of its parts, for which the caller gave it."""
    parts = zip(columns_of(blank), options.get("parts") or [options], strict=False)
    return [
        prefix for (prefix, _, _), own in parts if isinstance(own, dict) and own.get("n_symbols")
    ]


def numbering(problem: VariationalProblem, model: Model, is_used: Array) -> Ints:
    """The used states by ascending mean, and then the empty ones; unless they have numbers."""
    if problem.data.states is not None or not is_exchangeable(problem.prior):
        return np.arange(model.n_states)
    order = by_ascending_mean(model, problem.context.scale)
    return np.append(order[is_used[order]], order[~is_used[order]])


@dataclass(frozen=True, eq=False, kw_only=True)
class VariationalFit(Fit[M]):
    """A posterior over the parameters, whose centre is `model`.

    `objective` is the ELBO at the start and after each update. `history` is the same before the
    posterior's divergence from the prior is taken off.
    """

    posterior: Posterior
    prior: Posterior
    is_used: Array  # (K,): whether each state accounts for some of the data.

    @property
    def elbo(self) -> float:
        """The lower bound on the log-probability of the data under the prior."""
        return float(self.objective[-1])

    @cached_property
    def log_likelihood(self) -> float:
        """That of `model`."""
        return self.model.score(self.data)

    @property
    def empty_states(self) -> tuple[int, ...]:
        """The states that account for less than half an observation."""
        return tuple(np.flatnonzero(~self.is_used).tolist())

    @property
    def floored_states(self) -> tuple[int, ...]:
        """The used states whose spread is held up by a floor."""
        return tuple(state for state in super().floored_states if self.is_used[state])

    @cached_property
    def discount(self) -> float:
        """Zero, since the prior and the floors leave no spikes to discount."""
        return 0.0

    @cached_property
    def pruned(self) -> Model:
        """`model` without its empty states."""
        return of_states(self.model, np.flatnonzero(self.is_used))

    @cached_property
    def n_parameters(self) -> int:
        """The free ones of `pruned`."""
        entries = Entries(self.pruned)
        return int(entries.free(entries.fixed(self._built_in, None)).sum())

    def summary(self, level: float = 0.95, *, seed: Seed = 0) -> "pd.DataFrame":  # type: ignore[override]
        """A row for each entry: estimate, std_error, and the credible interval, lower and upper.

        An entry flagged "empty" describes an empty state, so its interval is the prior's. One
        flagged "fixed" can have only its one value.
        """
        from emlab.diagnostics.table import estimates, naming_columns

        entries, marginals = Entries(self.model), self.posterior.marginals(_checked(level), seed)
        errors, *ends = (entries.join({n: m[i] for n, m in marginals.items()}) for i in range(3))
        flags = np.where(entries.of_states(~self.is_used), "empty", "").astype(object)
        flags[errors == 0] = "fixed"
        errors, *ends = np.where(errors == 0, np.nan, [errors, *ends])
        table = estimates(self._index(), entries.values, errors, ends, flags, [])
        return table.assign(**naming_columns(self.model))

    def interval(  # type: ignore[override]
        self,
        function: Callable[[M], Any],
        level: float = 0.95,
        *,
        n_draws: int = 2000,
        seed: Seed = 0,
    ) -> "pd.DataFrame":
        """`summary` for function(model), from its values at models drawn from the posterior."""
        from emlab.diagnostics.quantity import Quantity
        from emlab.diagnostics.table import estimates
        from emlab.diagnostics.uncertainty import percentiles

        quantity = Quantity(function, self.model)
        errors, ends = percentiles(self._draws(quantity, n_draws, seed), _checked(level))
        flags = np.where(ends[0] == ends[1], "fixed", "")
        return estimates(quantity.index, quantity.values, errors, ends, flags, [])

    def cov(self, *, n_draws: int = 2000, seed: Seed = 0) -> "pd.DataFrame":  # type: ignore[override]
        """The entries' covariance among drawn models; NaN where a variance is infinite."""
        import pandas as pd

        draws = self._draws(lambda model: Entries(model).values, n_draws, seed)
        draws[:, np.isinf(self.summary()["std_error"])] = np.nan
        return pd.DataFrame(np.cov(draws, rowvar=False), self._index(), self._index())

    def _index(self) -> "pd.Index":
        import pandas as pd

        return pd.Index(Entries(self.model).names(), name="parameter")

    def _draws(self, function: Callable[[Model], Floats], count: int, seed: Seed) -> Floats:
        models = self.posterior.sample(whole("n_draws", count, 2, 10**6), seed)
        return np.array([function(model) for model in models])

    def describe(self) -> Description:
        """How the fit ended, which states it uses, and the centre of the posterior."""
        ending = "converged" if self.converged else f"not converged ({self.stop_reason})"
        notes = [
            f"ELBO {self.elbo:,.3f}; {ending} after {counted(self.n_iter, 'update')}.",
            f"{self.is_used.sum()} of {counted(len(self.is_used), 'state')} in use.",
        ]
        for what, states in ("Empty", self.empty_states), ("Floored", self.floored_states):
            if states:
                notes.append(f"{what} states: {', '.join(map(str, states))}.")
        model = self.model.describe()
        return replace(model, title=f"Variational fit: {model.title}", notes=notes)


def _checked(level: float) -> float:
    from emlab.diagnostics.uncertainty import check_level

    check_level(level)
    return level

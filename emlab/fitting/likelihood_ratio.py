"""The bootstrap likelihood-ratio test between two fits to the same data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from emlab.arguments import Seed, generator, whole
from emlab.compute.arrays import Floats
from emlab.diagnostics.simulation import simulate
from emlab.display import Described, Description, counted
from emlab.driver.problem import ModelProblem
from emlab.driver.run import MAX_ITER
from emlab.fitting.again import fitted_again
from emlab.fitting.fit import Fit
from emlab.models.continuing import has_ends
from emlab.search.settings import Settings

_TOL = 1e-4  # Nats: far less than the statistics of two replicates differ by.
_TIE = 1e-2  # Statistics this close are equal but for where EM stopped.


@dataclass(frozen=True, eq=False)
class LikelihoodRatio(Described):
    """The result of `likelihood_ratio_test`."""

    statistic: float  # Twice the log-likelihood that the alternative gains.
    extra_parameters: int  # How many more the alternative has.
    replicates: Floats  # The same statistic on each data set that was drawn from the null.

    @property
    def p_value(self) -> float:
        """The share of all the statistics, the data's among them, that reach the data's."""
        reached = np.count_nonzero(self.replicates >= self.statistic - _TIE)
        return float((1 + reached) / (1 + len(self.replicates)))

    def describe(self) -> Description:
        count = len(self.replicates)
        notes = [
            f"Statistic {self.statistic:,.2f} for "
            f"{counted(self.extra_parameters, 'more parameter')}; p = {self.p_value:.3g}.",
            f"Under the null, 95% of {counted(count, 'replicate')} stayed below "
            f"{np.quantile(self.replicates, 0.95):,.2f}.",
        ]
        if self.p_value == 1 / (1 + count):
            notes.append("None reached the statistic, so a larger n_boot may give a smaller p.")
        return Description("Bootstrap likelihood-ratio test", {}, notes)


def likelihood_ratio_test(
    null: Fit[Any],
    alternative: Fit[Any],
    n_boot: int = 199,
    seed: Seed = 0,
    *,
    n_starts: int | None = None,
) -> LikelihoodRatio:
    """Whether `alternative` gains more over `null` than it does on data drawn from `null`.

    The chi-squared distribution does not hold between numbers of states, so the statistic's own is
    simulated. Each of `n_boot` data sets is fitted twice, as the data were: by the default search,
    with `n_starts` if that is given, or from the start that `run_em` had.
    """
    _check_fits(null, alternative)
    whole("n_boot", n_boot, 1, 100_000)
    if n_starts is not None:
        whole("n_starts", n_starts, 1, 100_000)
    # Only a chain's rows know their sequences, and the steps that are absent between them.
    # Between two of a kind, only a fit that reads covariates is sure to have them.
    richer = max(alternative, null, key=lambda fit: (fit.data.has_neighbours, _n_covariates(fit)))
    settings, replicates = Settings(n_starts, MAX_ITER, _TOL), []
    for rng in generator(seed).spawn(n_boot):
        drawn = simulate(null.solution, richer.data, rng)[0]
        fits = (fitted_again(fit, drawn, rng, settings) for fit in (null, alternative))
        replicates.append(_statistic(*fits))
    extra = alternative.n_parameters - null.n_parameters
    return LikelihoodRatio(_statistic(null, alternative), extra, np.array(replicates))


def _n_covariates(fit: Fit[Any]) -> int:
    return len({name for design in fit.model.designs for name in design.variables})


def _statistic(null: Fit[Any], alternative: Fit[Any]) -> float:
    """As in the criteria, what spikes gain does not count."""
    gain = alternative.log_likelihood - null.log_likelihood
    return 2 * (gain - alternative.discount + null.discount)


def _check_fits(null: Any, alternative: Any) -> None:
    for name, fit in ("null", null), ("alternative", alternative):
        is_built_in = isinstance(fit, Fit) and isinstance(fit.problem, ModelProblem)
        if not is_built_in or hasattr(fit, "elbo") or (fit.blank is None and fit.initial is None):
            raise ValueError(
                f"{name} must be a fit of an HMM or a mixture by EM, "
                "from fit_hmm, fit_mixture or run_em"
            )
    if null.n_parameters > alternative.n_parameters:
        raise ValueError(
            f"null has {null.n_parameters} parameters and alternative only "
            f"{alternative.n_parameters}; give the simpler fit first"
        )
    lags = null.model.emission.lags, alternative.model.emission.lags
    if lags[0] != lags[1]:
        raise ValueError(
            f"the fits have {lags[0]} and {lags[1]} lags, so their likelihoods are of different "
            "rows; give both the larger number, and freeze the null's further lags at zero"
        )
    if has_ends(null.model) != has_ends(alternative.model):
        raise ValueError(
            "only one of the fits has ends, so only its likelihood counts the sequences' lengths; "
            "give ends to both or to neither"
        )
    if not _have_same_data(null, alternative):
        raise ValueError(
            "null and alternative were fitted to different observations, weights or known states, "
            "so their likelihoods cannot be compared"
        )


def _have_same_data(*fits: Fit[Any]) -> bool:
    first, second = (fit.data.without_absent() for fit in fits)
    if first.has_neighbours != second.has_neighbours and first.weights is not None:
        return False  # One fit weighs sequences, and the other rows.
    return all(
        a is b or (a is not None and b is not None and np.array_equal(a, b, equal_nan=True))
        for a, b in [
            (first.values, second.values),
            (first.weights, second.weights),
            (first.states, second.states),
        ]
    )

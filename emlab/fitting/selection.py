"""Choosing the number of states, and the type of covariance."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from emlab.arguments import Seed, generator, whole
from emlab.data import Data
from emlab.data.dataset import MAX_STATES
from emlab.diagnostics.held_out import Candidate, held_out
from emlab.display import counted
from emlab.driver.progress import show_progress
from emlab.driver.run import MAX_ITER
from emlab.emissions.gaussian.family import COVARIANCE_TYPES
from emlab.fitting.again import fitted_again
from emlab.fitting.default import fit_hmm, fit_mixture
from emlab.fitting.fit import Fit
from emlab.models.building import data_for
from emlab.search.settings import Settings, is_worth_threads

_CRITERIA = ("aic", "bic", "icl", "held_out")
_MAX_CANDIDATES = 100
_FOLD_TOL = 0.05
_FOLD_STARTS = 12
_SPARE_STARTS = 3  # In a fold, for more states than BIC chooses.


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """`table` has a row, and `fits` an entry, for each candidate.

    A candidate's key is its number of states or, if several covariance types were tried, the pair
    (number of states, covariance type).
    """

    table: pd.DataFrame
    fits: dict[Any, Fit[Any]]

    @property
    def choices(self) -> dict[str, Any]:
        """The key that each criterion prefers; of equals, the first.

        A fit that was set aside is no candidate.
        """
        losses = self.losses()[~self.table["set_aside"]]
        keys = losses.index.tolist()
        return {name: keys[loss.argmin()] for name, loss in losses.items()}

    @property
    def set_aside(self) -> list[Any]:
        """The keys whose fits have spikes that the data do not bear out."""
        return self.table.index[self.table["set_aside"]].tolist()

    def losses(self) -> pd.DataFrame:
        """The criteria on one scale, where lower is better: held_out is multiplied by −2."""
        losses = self.table.filter(_CRITERIA)
        return losses * np.where(losses.columns == "held_out", -2, 1)

    def best(self, criterion: str = "bic") -> Fit[Any]:
        """The fit that this criterion prefers."""
        if criterion not in self.choices:
            raise ValueError(f"criterion is {criterion!r}; choose one of {', '.join(self.choices)}")
        return self.fits[self.choices[criterion]]

    def _verdict(self) -> str:
        verdict = "States chosen: " + ", ".join(
            f"{_said(k)} by {c}" for c, k in self.choices.items()
        )
        if self.set_aside:
            verdict += ". Set aside for spikes: " + ", ".join(map(_said, self.set_aside))
        return verdict

    def __repr__(self) -> str:
        return f"{self.table.to_string(float_format='{:.2f}'.format)}\n{self._verdict()}"

    def _repr_html_(self) -> str:
        return f"{self.table.to_html(float_format='{:.2f}'.format)}<p>{self._verdict()}</p>"


def select_states(
    x: Any,
    n_states: int | Iterable[int] = range(1, 6),
    emission: str = "gaussian",
    lengths: Any = None,
    seed: Seed = 0,
    *,
    model: str = "hmm",
    folds: int = 5,
    progress: bool = False,
    map_jobs: Callable[..., Iterable[Any]] = map,
    **options: Any,
) -> Selection:
    """A default fit for each number of states, compared by AIC, BIC, ICL and held-out likelihood.

    A single number n stands for 1 to n. `model` is "hmm" or "mixture". The held-out likelihood is
    cross-validated, at the cost of `folds` more fits for each number; folds=0 leaves it out.
    `options` go to `fit_hmm` or `fit_mixture`. If `covariance_type` is a list, each of its types
    is tried with each number. `map_jobs` works like `map`, and may share the fits among processes.
    """
    counts = _counts(n_states)
    if whole("folds", folds, 0, 100) == 1:
        raise ValueError("folds is 1; give 2 or more, or 0 for no held-out likelihood")
    if options.get("method") == "variational":
        raise ValueError(
            "these criteria are for maximum likelihood; a variational fit empties the states that "
            "it does not need, so give fit_hmm or fit_mixture the most that you would consider"
        )
    weights, states = options.pop("weights", None), options.pop("states", None)
    data = data_for(model, emission, x, lengths, weights, states, in_chunks=not folds)
    if folds > len(data):
        raise ValueError(f"folds is {folds} but x has {len(data)} row(s); give fewer, or 0")
    default_fit = fit_hmm if model == "hmm" else fit_mixture
    then = options.pop("callback", None)
    candidates = _candidates(counts, options)
    if isinstance(seed, np.random.Generator):  # Fits that run at once cannot share it.
        seed = int(seed.integers(2**63))

    def following(key: Any, stage: str = "") -> Any:
        n = candidates[key].n_states
        title = counted(n, "state") + ("" if key == n else f", {key[1]}") + stage
        return show_progress(title, then) if progress else nullcontext(then)

    def fitted(key: Any) -> Fit[Any]:
        n, given = candidates[key]
        with following(key) as callback:
            return default_fit(data, n, emission, seed=seed, callback=callback, **given)

    # Processes end together if the slowest fits come first.
    keys = list(candidates) if map_jobs is map else list(reversed(candidates))
    found = dict(zip(keys, map_jobs(fitted, keys), strict=True))
    fits = {key: found[key] for key in candidates}
    index = pd.Index(list(fits))
    columns = ["log_likelihood", "n_parameters", "aic", "bic", "icl", "converged", "discount"]
    table = pd.DataFrame(
        {name: [getattr(fit, name) for fit in fits.values()] for name in columns},
        index.set_names(["n_states", "covariance_type"][: index.nlevels]),
    )
    # The spikes of BIC's choice, such as a stuck sensor, have paid for their parameters.
    likeliest = min(fits, key=lambda key: fits[key].bic)
    table["set_aside"] = [len(fit.spikes) > len(fits[likeliest].spikes) for fit in fits.values()]

    def refit(train: Data, key: Any) -> Candidate:
        full, n_starts = fits[key], options.get("n_starts")
        if n_starts is None:
            # Spare states have many optima, which differ in the noise that they fit. Searching
            # among those would take most of the time, and predict new rows no better.
            has_spare = full.model.n_states > fits[likeliest].model.n_states
            n_starts = min(full.n_starts, _SPARE_STARTS if has_spare else _FOLD_STARTS)
        stopping = options.get("max_iter", MAX_ITER), options.get("tol", _FOLD_TOL)
        with following(key, ", without one fold") as callback:
            settings = Settings(n_starts, *stopping, callback=callback)
            fit = fitted_again(full, train, generator(seed), settings)
        return fit.model, fit.caps(full.data).log_density

    if folds:
        prepared = fits[likeliest].data
        threaded = is_worth_threads(prepared) and then is None and not progress
        scores = held_out(prepared, list(fits), refit, folds, seed, threaded, map_jobs)
        table.insert(5, "held_out", scores)
    return Selection(table, fits)


def _said(key: Any) -> str:
    return f"{key[0]} ({key[1]})" if isinstance(key, tuple) else str(key)


class _Request(NamedTuple):
    """The arguments of one candidate's fit."""

    n_states: int
    options: dict[str, Any]


def _candidates(counts: list[int], options: dict[str, Any]) -> dict[Any, _Request]:
    """Each candidate under its key, those with fewer states first."""
    kinds = options.get("covariance_type")
    if isinstance(kinds, str) or not isinstance(kinds, Iterable):
        return {n: _Request(n, options) for n in counts}
    kinds = list(kinds)
    if not kinds or any(kind not in COVARIANCE_TYPES for kind in kinds):
        raise ValueError(
            f"covariance_type is {kinds!r}; list one or more of {', '.join(COVARIANCE_TYPES)}"
        )
    return {
        (n, str(kind)): _Request(n, options | {"covariance_type": str(kind)})
        for n in counts
        for kind in kinds
    }


def _counts(n_states: int | Iterable[int]) -> list[int]:
    if not isinstance(n_states, Iterable):
        n_states = range(1, whole("n_states", n_states, 1, _MAX_CANDIDATES) + 1)
    counts = sorted({whole("n_states", n, 1, MAX_STATES) for n in n_states})
    if not 1 <= len(counts) <= _MAX_CANDIDATES:
        raise ValueError(f"n_states holds {len(counts)} numbers; give 1 to {_MAX_CANDIDATES}")
    return counts

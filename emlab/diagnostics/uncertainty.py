"""The tables of a fit's uncertainty: of its entries, their covariance, and functions of them."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from numbers import Real
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from emlab.arguments import Seed, generator, whole
from emlab.compute.arrays import Array, Floats
from emlab.diagnostics.information import MAX_PARAMETERS, Precision
from emlab.diagnostics.normal import differs
from emlab.diagnostics.quantity import Quantity, checked_limits, within_limits
from emlab.diagnostics.table import estimates

MAX_FOLLOWED = 10_000  # Values of a function, each of which costs two more calls of it.
MAX_NUMBERS = 10**8  # Slopes or bootstrap draws of all of a function's values.
UNFINISHED = "stopped before converging"

_FELT = 1e-6  # The share of its error by which a nudge must move a function to count.
_CONDITIONAL = (
    "The rows flagged 'conditional' depend on entries at a boundary or a floor, which are taken as "
    "known, so their intervals may be too narrow."
)


def check_level(level: float) -> None:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ValueError(f"level is {level!r}; give a share between 0 and 1, such as 0.95")


def check_options(level: float, method: str, n_boot: int) -> None:
    """Those of any table of intervals."""
    check_level(level)
    if method not in ("information", "bootstrap"):
        raise ValueError(f"method is {method!r}; choose 'information' or 'bootstrap'")
    whole("n_boot", n_boot, 2, 100_000)


class Uncertainty(ABC):
    """What is the same for a built-in model and for a user's own. The model has E entries."""

    model: Any
    values: Floats  # (E,)

    @property
    @abstractmethod
    def found(self) -> Precision:
        """What the information says. It costs E-steps, so it is kept."""

    @abstractmethod
    def names(self) -> list[str]:
        """The entries' names."""

    @abstractmethod
    def moved(self, change: Floats) -> Any:
        """The model, as its user knows it, with a small change (E,) added to its entries."""

    @abstractmethod
    def refits(self, count: int, rng: np.random.Generator) -> Iterator[tuple[Any, Floats, str]]:
        """For each bootstrap replicate: the model, its entries, and anything amiss with its fit."""

    @abstractmethod
    def entry_bounds(self, z: float, wanted: Array, notes: list[str]) -> Floats:
        """The ends (2, E) of at least the `wanted` entries' intervals. It may add to `notes`."""

    @abstractmethod
    def followed(self, quantity: Quantity, value: int, change: Floats) -> list[float] | None:
        """The least and the most of one value as the model moves by up to ±change (E,).

        None if the model's range is not known, so that it cannot be moved so far.
        """

    def nudged(self) -> dict[str, Any]:
        """For each flag that holds entries in place, the model with those entries moved."""
        return {}

    def summary(self, level: float, method: str, n_boot: int, seed: Seed) -> pd.DataFrame:
        """What `Fit.summary` returns."""
        check_options(level, method, n_boot)
        errors, flags, notes = self.found.std_errors, self.found.flags, list(self.found.notes)
        if method == "information":
            bounds = self.entry_bounds(_z(level), flags == "", notes)
        else:
            draws = self._draws(None, n_boot, seed, notes)
            errors, bounds = percentiles(np.where(flags == "", draws, np.nan), level)
        return estimates(self._index(), self.values, errors, bounds, flags, notes)

    def cov(self, method: str, n_boot: int, seed: Seed) -> pd.DataFrame:
        """What `Fit.cov` returns."""
        check_options(0.5, method, n_boot)
        if len(self.values) > 2 * MAX_PARAMETERS:
            raise ValueError(
                f"the model has {len(self.values):,} entries, and a covariance matrix is limited "
                f"to {2 * MAX_PARAMETERS:,}; use interval for the quantities of interest"
            )
        flagged, notes = self.found.flags != "", list(self.found.notes)
        if method == "information":
            matrix = self.found.normal.covariance()
        else:
            matrix = np.atleast_2d(np.cov(self._draws(None, n_boot, seed, notes), rowvar=False))
        matrix[flagged] = matrix[:, flagged] = np.nan
        table = pd.DataFrame(matrix, self._index(), self._index())
        table.attrs["notes"] = notes
        return table

    def interval(
        self,
        function: Callable[[Any], Any],
        level: float,
        method: str,
        n_boot: int,
        seed: Seed,
        limits: Any,
    ) -> pd.DataFrame:
        """What `Fit.interval` returns."""
        check_options(level, method, n_boot)
        quantity = Quantity(function, self.model)
        limits = None if limits is None else checked_limits(limits, quantity.values)
        self._check_size(len(quantity.values), method, n_boot, limits)
        normal, notes, z = self.found.normal, list(self.found.notes), _z(level)
        with np.errstate(all="ignore"):  # A value may be infinite, and is then flagged.
            slopes = normal.slopes(lambda step: quantity(self.moved(step)), len(quantity.values))
            errors = np.hypot.reduce(normal.root.T @ slopes, axis=0, initial=0.0)
            flags = self._flags(quantity, slopes, errors)
            copies, entries = self._copies(quantity, slopes)
            flags[copies] = self.found.flags[entries]
            if method == "bootstrap":
                draws = self._draws(quantity, n_boot, seed, notes)
                # A function that is not smooth, such as a threshold, has no slope and still varies.
                flags[(flags == "fixed") & differs(draws, quantity.values).any(axis=0)] = ""
                errors, bounds = percentiles(draws, level)
            elif limits is not None:
                ends = (within_limits(quantity.values, s * errors, *limits) for s in (-z, z))
                bounds = np.array(list(ends))
            else:
                others = _have_intervals(flags)
                others[copies] = False
                bounds = self._along_paths(quantity, slopes, errors, z, others)
                wanted = np.isin(np.arange(len(self.values)), entries)
                bounds[:, copies] = self.entry_bounds(z, wanted, notes)[:, entries]
        if (flags == "conditional").any():
            notes.append(_CONDITIONAL)
        errors, *ends_given = np.where(_have_intervals(flags), [errors, *bounds], np.nan)
        return estimates(quantity.index, quantity.values, errors, ends_given, flags, notes)

    def _index(self) -> pd.Index:
        return pd.Index(self.names(), name="parameter")

    def _check_size(self, size: int, method: str, n_boot: int, limits: Any) -> None:
        if method == "information" and limits is None and size > MAX_FOLLOWED:
            raise ValueError(
                f"function returns {size:,} values; for more than {MAX_FOLLOWED:,}, give their "
                "limits, such as (0, 1) or (-np.inf, np.inf)"
            )
        most = MAX_NUMBERS // max(len(self.found.normal.steps), n_boot * (method == "bootstrap"), 1)
        if size > most:
            raise ValueError(
                f"function returns {size:,} values; for this fit the limit is {most:,}"
            )

    def _draws(self, quantity: Quantity | None, count: int, seed: Seed, notes: list[str]) -> Floats:
        """A row for each bootstrap replicate: the quantity's values, or else the entries."""
        draws, troubles = [], Counter[str]()
        for model, entries, trouble in self.refits(count, generator(seed)):
            draws.append(entries if quantity is None else quantity(model))
            troubles[trouble] += 1
        notes += [f"{n} of {count} bootstrap fits {what}." for what, n in troubles.items() if what]
        return np.array(draws)

    def _flags(self, quantity: Quantity, slopes: Floats, errors: Floats) -> Array:
        """Why each value has no interval, or only a conditional one."""
        is_finite = np.isfinite(quantity.values + errors)
        varies = is_finite & (errors > 0)
        flags = np.where(varies, "", np.where(is_finite, "fixed", "boundary")).astype(object)
        for flag, model in self.nudged().items():
            felt = differs(quantity.values, quantity(model), np.where(varies, _FELT * errors, 0.0))
            flags[felt & ~varies] = flag
            if flag != "separated":  # Such entries are not held: they move along the directions.
                flags[felt & varies] = flag if flag == "unidentified" else "conditional"
        is_separation = "separated" in self.found.flags and "unidentified" not in self.found.flags
        flags[self.found.normal.is_open(slopes)] = "separated" if is_separation else "unidentified"
        return flags

    def _copies(self, quantity: Quantity, slopes: Floats) -> tuple[list[int], list[int]]:
        """The values that are simply entries, and those entries. They get the summary's rows."""
        normal, copies, entries = self.found.normal, [], []
        live = np.flatnonzero(normal.live)
        for value in np.flatnonzero(np.isin(quantity.values, self.values[live]) & slopes.any(0)):
            for column in np.flatnonzero(self.values[live] == quantity.values[value]):
                own = normal.directions[:, column]
                if abs(slopes[:, value] - own).max() <= 1e-5 * abs(own).max():
                    copies.append(int(value))
                    entries.append(live[column])
                    break
        return copies, entries

    def _along_paths(
        self, quantity: Quantity, slopes: Floats, errors: Floats, z: float, wanted: Array
    ) -> Floats:
        """The ends (2, Q): each value at the models z errors away, in the way that moves it most.

        To first order this is the delta method's interval. But its ends are values that the
        function takes at valid models, so they lie in its range, whatever that is.
        """
        normal, bounds = self.found.normal, quantity.values + np.outer([-z, z], errors)
        for value in np.flatnonzero(wanted).tolist():
            amounts = normal.root @ (normal.root.T @ slopes[:, value] / errors[value])
            if ends := self.followed(quantity, value, normal.change(z * amounts)):
                bounds[:, value] = ends
        return bounds


def _z(level: float) -> float:
    return NormalDist().inv_cdf(0.5 + level / 2)


def _have_intervals(flags: Array) -> Array:
    return (flags == "") | (flags == "conditional")


def percentiles(draws: Floats, level: float) -> tuple[Floats, Floats]:
    """The standard deviation of each column, and the ends of the interval that it gives."""
    shares = [0.5 - level / 2, 0.5 + level / 2]
    ends = np.quantile(draws, shares, axis=0)
    # Interpolation fails beside an infinite draw, such as the dwell time of a state never left.
    nearest = np.quantile(draws, shares, axis=0, method="nearest")
    errors = np.where(np.isinf(draws).any(axis=0), np.inf, draws.std(axis=0, ddof=1))
    return errors, np.where(np.isfinite(ends), ends, nearest)

"""The uncertainty of an HMM or a mixture, whose entries have ranges that intervals respect."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from emlab.arguments import Seed
from emlab.compute.arrays import Array, Floats
from emlab.diagnostics.bootstrap import replicates
from emlab.diagnostics.entries import Entries
from emlab.diagnostics.information import Precision, precision
from emlab.diagnostics.profile import Profiles, near_bound
from emlab.diagnostics.quantity import Quantity
from emlab.diagnostics.table import naming_columns
from emlab.diagnostics.uncertainty import Uncertainty
from emlab.driver.problem import ModelProblem
from emlab.models import Model


class ModelUncertainty(Uncertainty):
    """The zeros of `initial` are structural.

    No further profile is begun once those of a table have taken `profile_e_steps` E-steps.
    """

    def __init__(
        self,
        problem: ModelProblem,
        model: Model,
        initial: Model | None,
        profile_e_steps: float = math.inf,
    ) -> None:
        self.problem, self.entries, self.profile_e_steps = problem, Entries(model), profile_e_steps
        self.model, self.values = problem.result(model), self.entries.values
        self.fixed = self.entries.fixed(problem, initial)

    @cached_property
    def found(self) -> Precision:
        return precision(self.problem, self.entries.model, self.fixed)

    def names(self) -> list[str]:
        return self.entries.names()

    def summary(self, level: float, method: str, n_boot: int, seed: Seed) -> pd.DataFrame:
        return super().summary(level, method, n_boot, seed).assign(**naming_columns(self.model))

    def moved(self, change: Floats) -> Model:
        return self.problem.result(self.entries.moved(change))

    def refits(self, count: int, rng: np.random.Generator) -> Iterator[tuple[Model, Floats, str]]:
        for model, trouble in replicates(self.problem, self.entries.model, self.fixed, count, rng):
            yield self.problem.result(model), Entries(model).values, trouble

    def entry_bounds(self, z: float, wanted: Array, notes: list[str]) -> Floats:
        entries, errors = self.entries, self.found.std_errors
        profiles = Profiles(self.problem, entries, self.fixed, z)
        ceilings = entries.ceilings(self.fixed)
        bounds, n_rough = _wald(entries, errors, z, ceilings), 0
        for entry in np.flatnonzero(wanted & near_bound(entries, errors, ceilings)).tolist():
            if profiles.n_e_steps < self.profile_e_steps:
                bounds[:, entry] = profiles.interval(entry, errors[entry])
            else:
                ends = entries.values[entry] + np.array([-z, z]) * errors[entry]
                bounds[:, entry] = ends.clip(0, ceilings[entry])
                n_rough += 1
        if n_rough:
            notes.append(
                f"For {n_rough:,} of the entries near a bound, the profile likelihood would take "
                "long, so the interval is a rough one, symmetric and cut at the bound. In Python, "
                "emlab.summarize computes them all."
            )
        return bounds

    def followed(self, quantity: Quantity, value: int, change: Floats) -> list[float]:
        def at(share: float) -> float:
            return quantity(self.problem.result(self.entries.along(share * change)))[value]

        reached = [at(-1.0), quantity.values[value], at(1.0)]
        if not reached[0] < reached[1] < reached[2]:  # It turns back somewhere on the way.
            reached += [at(share) for share in np.linspace(-1, 1, 21)[1:-1]]
        return [np.nanmin(reached), np.nanmax(reached)]

    def nudged(self) -> dict[str, Model]:
        flags, models = self.found.flags, {}
        held = {flag: flags == flag for flag in ("boundary", "floored")}
        for flag, marked in (held | {"unidentified": self.found.unseen}).items():
            if marked.any():
                models[flag] = self.problem.result(self.entries.nudged(marked, self.fixed))
        # Far out on the way to infinity a small move shows nothing, so these go back to zero.
        if (separated := flags == "separated").any():
            models = {"separated": self.moved(-self.values * separated)} | models
        return models


def summary_table(
    problem: ModelProblem,
    model: Model,
    initial: Model | None,
    level: float = 0.95,
    method: str = "information",
    n_boot: int = 200,
    seed: Seed = 0,
    profile_e_steps: float = math.inf,
) -> pd.DataFrame:
    """What `Fit.summary` returns. See `ModelUncertainty`."""
    uncertainty = ModelUncertainty(problem, model, initial, profile_e_steps)
    return uncertainty.summary(level, method, n_boot, seed)


def _wald(entries: Entries, errors: Floats, z: float, ceilings: Floats) -> Floats:
    """The lower and the upper ends, (2, E), each block's on the scale that suits its space."""
    ends, ranges = [], np.where(entries.are_probabilities, ceilings, 1.0)
    with np.errstate(all="ignore"):  # An entry on a boundary has NaN for its error anyway.
        shares = entries.split(entries.values / ranges)
        for reach in (entries.split(-z * errors / ranges), entries.split(z * errors / ranges)):
            blocks = {n: entries.spaces[n].interval(b, reach[n]) for n, b in shares.items()}
            ends.append(entries.join(blocks) * ranges)
    return np.array(ends)

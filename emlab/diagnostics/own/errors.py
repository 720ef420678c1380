"""Standard errors for a user's model: its E-step's log-likelihood, differenced twice."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from emlab.arguments import Seed
from emlab.compute.arrays import Array, Floats
from emlab.diagnostics.information import Precision, shortfall_notes
from emlab.diagnostics.normal import INVOLVED, Normal
from emlab.diagnostics.own.vector import BEND, Vector, calibrated, free_directions
from emlab.diagnostics.quantity import Quantity
from emlab.diagnostics.uncertainty import UNFINISHED, Uncertainty
from emlab.driver.acceleration import can_accelerate
from emlab.driver.problem import Problem
from emlab.driver.run import MAX_ITER, TOL, Run

# Slopes and curvatures are in units of each parameter's standard error when the others are known.
_STEEP = 0.05  # A slope that EM leaves above this has something other than the data against it.
_FLAT = 1e-6  # A curvature below this is rounding.
_NUDGE = 1e-3  # The share of itself by which an entry is moved off a boundary.


def errors_at(model: Any, x: Any, fitted: bool = True) -> Precision:
    """From the observed information. A slope is a sign of a bound only in a `fitted` model."""
    vector = Vector(model)
    likelihood, size = vector.likelihood(x), len(vector.values)
    steps, notes = [], []
    stopped, steep = np.zeros((2, size), bool)
    for direction in free_directions(vector, x):
        if (step := calibrated(likelihood, direction)) is None:
            stopped |= direction != 0
        elif fitted and abs(_slope(likelihood, step)) > _STEEP:
            steep |= direction != 0
        else:
            steps.append(step)
    if steep.any():
        notes.append(
            "The likelihood still rises along some entries flagged 'boundary', but EM does not "
            "follow it. If they are not at a bound, m_step is at fault or a constraint ties them; "
            "parameters() should then give only the free ones."
        )

    # Just beside a flat ridge the likelihood curves by about as much as it slopes.
    slope = max((abs(_slope(likelihood, step)) for step in steps), default=0.0)
    curvatures, axes = np.linalg.eigh(_information(likelihood, steps))
    curved = curvatures > _FLAT + (slope if fitted else 0.0)
    units = np.reshape(steps, (-1, size)) / math.sqrt(BEND)
    root = axes[:, curved] / np.sqrt(curvatures[curved])
    errors = np.linalg.norm(root.T @ units, axis=0)
    reach = np.linalg.norm(units, axis=0)
    if not curved.all():
        notes.append(
            f"The information matrix is singular or indefinite in {(~curved).sum()} direction(s), "
            "so the entries flagged 'unidentified' have no interval."
        )

    flags = np.full(size, "", object)
    flags[reach == 0] = "fixed"
    flags[(reach == 0) & (stopped | steep)] = "boundary"
    flags[np.linalg.norm(axes[:, ~curved].T @ units, axis=0) > INVOLVED * reach] = "unidentified"
    live, shares = np.ones(size, bool), np.full(len(steps), math.sqrt(BEND) / 10)
    normal = Normal(live, units, shares, root, axes[:, ~curved])
    return Precision(np.where(flags == "", errors, np.nan), flags, notes, normal, ~live)


def _slope(likelihood: Callable[[Floats], float], step: Floats) -> float:
    return (likelihood(step) - likelihood(-step)) / (2 * math.sqrt(BEND))


def _information(likelihood: Callable[[Floats], float], steps: list[Floats]) -> Floats:
    """Minus the second derivatives, (P, P), at P² + P E-steps."""
    information = np.zeros((len(steps), len(steps)))
    if not steps:
        return information
    centre = likelihood(0 * steps[0])

    def bend(step: Floats) -> float:
        return (2 * centre - likelihood(step) - likelihood(-step)) / BEND

    for i, step in enumerate(steps):
        information[i, i] = bend(step)
        for j in range(i):
            both = bend(step + steps[j])
            if not math.isfinite(both):  # Two steps left the space, so go half of each.
                both = 4 * bend((step + steps[j]) / 2)
            information[i, j] = (both - information[i, i] - information[j, j]) / 2
            information[j, i] = information[i, j]
    return information


class OwnUncertainty(Uncertainty):
    """The entries' ranges are not known, so every interval from the information is symmetric."""

    def __init__(self, model: Any, x: Any) -> None:
        self.model, self.x, self.vector = model, x, Vector(model)
        self.values = self.vector.values

    @cached_property
    def found(self) -> Precision:
        # Only at the maximum itself can a ridge be told from a direction that is merely vague.
        run = Run(Problem(self.x), self.model, can_accelerate(self.model)).advance(MAX_ITER, 1e-13)
        if run.stop_reason in ("decreased", "not_finite"):
            raise ValueError(
                f"further EM steps end with {run.stop_reason!r}, so e_step or m_step is at fault; "
                "em.audit shows which"
            )
        found = errors_at(run.point.model, self.x)
        found.notes.extend(shortfall_notes(run.history[-1] - run.history[0], "at least"))
        return found

    def names(self) -> list[str]:
        return self.vector.names()

    def moved(self, change: Floats) -> Any:
        return self.vector.moved(change)

    def refits(self, count: int, rng: np.random.Generator) -> Iterator[tuple[Any, Floats, str]]:
        needed = "the bootstrap needs sample(n, rng), which returns (x, hidden) with len(x) == n"
        if not hasattr(self.model, "sample"):
            raise ValueError(needed)
        for _ in range(count):
            drawn = self.model.sample(len(self.x), rng)
            if not (isinstance(drawn, tuple) and len(drawn) == 2 and len(drawn[0]) == len(self.x)):
                raise ValueError(needed)
            run = Run(Problem(drawn[0]), self.model).advance(MAX_ITER, TOL)
            trouble = "" if run.stop_reason == "converged" else UNFINISHED
            yield run.point.model, Vector(run.point.model).values, trouble

    def entry_bounds(self, z: float, wanted: Array, notes: list[str]) -> Floats:
        return self.values + np.outer([-z, z], self.found.std_errors)

    def followed(self, quantity: Quantity, value: int, change: Floats) -> None:
        return None

    def nudged(self) -> dict[str, Any]:
        """Only one way off a boundary is open, so both are tried."""
        held = self.found.flags == "boundary"
        step = _NUDGE * held * np.where(self.values == 0, 1.0, self.values)
        likelihood = self.vector.likelihood(self.x)
        for change in step, -step:
            if held.any() and math.isfinite(likelihood(change)):
                return {"boundary": self.moved(change)}
        return {}


def summary_table(
    model: Any, x: Any, level: float, method: str, n_boot: int, seed: Seed
) -> pd.DataFrame:
    """What `Fit.summary` returns."""
    return OwnUncertainty(model, x).summary(level, method, n_boot, seed)

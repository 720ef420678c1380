"""Tables of estimates with standard errors and intervals."""

import math
from numbers import Real
from statistics import NormalDist

import numpy as np
import pandas as pd

from emlab.arguments import Seed, whole
from emlab.compute.arrays import Floats
from emlab.diagnostics.entries import Entries
from emlab.diagnostics.information import precision
from emlab.diagnostics.profile import Profiles, near_bound
from emlab.diagnostics.table import estimates, naming_columns
from emlab.driver.problem import ModelProblem
from emlab.models import Model


def check_options(level: float, method: str, n_boot: int) -> None:
    """Those of a summary, for a built-in model or a user's own."""
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ValueError(f"level is {level!r}; give a share between 0 and 1, such as 0.95")
    if method not in ("information", "bootstrap"):
        raise ValueError(f"method is {method!r}; choose 'information' or 'bootstrap'")
    whole("n_boot", n_boot, 2, 100_000)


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
    """What `Fit.summary` returns. The zeros of `initial` are structural.

    No further profile is begun once they have taken `profile_e_steps` E-steps.
    """
    check_options(level, method, n_boot)
    entries = Entries(model)
    fixed = entries.fixed(problem, initial)
    found = precision(problem, model, fixed)
    errors, notes = found.std_errors, found.notes
    if method == "information":
        profiles = Profiles(problem, entries, fixed, NormalDist().inv_cdf(0.5 + level / 2))
        bounds, n_rough = _bounds(profiles, errors, profile_e_steps)
        if n_rough:
            notes.append(
                f"For {n_rough:,} of the entries near a bound, the profile likelihood would take "
                "long, so the interval is a rough one, symmetric and cut at the bound. In Python, "
                "emlab.summarize computes them all."
            )
    else:
        from emlab.diagnostics.bootstrap import replicates  # It loads scipy.optimize.

        draws, unfinished = replicates(problem, model, fixed, n_boot, np.random.default_rng(seed))
        draws[:, found.flags != ""] = np.nan
        errors = draws.std(axis=0, ddof=1)
        bounds = np.quantile(draws, [0.5 - level / 2, 0.5 + level / 2], axis=0)
        if unfinished:
            notes.append(f"{unfinished} of {n_boot} bootstrap fits stopped before converging.")
    index = pd.Index(entries.names(), name="parameter")
    table = estimates(index, entries.values, errors, bounds, found.flags, notes)
    return table.assign(**naming_columns(model))


def _bounds(profiles: Profiles, errors: Floats, e_steps: float) -> tuple[Floats, int]:
    """The ends (2, E), and for how many entries there was no time to take the profile."""
    entries, z = profiles.entries, profiles.z
    bounds, n_rough = _wald(entries, errors, z), 0
    for entry in np.flatnonzero(near_bound(entries, errors)).tolist():
        if profiles.n_e_steps < e_steps:
            bounds[:, entry] = profiles.interval(entry, errors[entry])
        else:
            ends = entries.values[entry] + np.array([-z, z]) * errors[entry]
            bounds[:, entry] = ends.clip(0, 1 if entries.are_probabilities[entry] else math.inf)
            n_rough += 1
    return bounds, n_rough


def _wald(entries: Entries, errors: Floats, z: float) -> Floats:
    """The lower and the upper ends, (2, E), each block's on the scale that suits its space."""
    ends = []
    for reach in (entries.split(-z * errors), entries.split(z * errors)):
        with np.errstate(all="ignore"):  # An entry on a boundary has NaN for its error anyway.
            blocks = {n: entries.spaces[n].interval(b, reach[n]) for n, b in entries.blocks.items()}
        ends.append(entries.join(blocks))
    return np.array(ends)

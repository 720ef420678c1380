"""The proof that EM never lowers the likelihood, carried out on a sequence of models."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from emlab.referee.families import NoMaximum
from emlab.referee.lattice import Lattice, lattice_of
from emlab.referee.model import read_model

COLUMNS = ["log_likelihood", "gain", "q", "h", "q_gain", "kl", "elbo", "q_shortfall"]


def audit(
    models: Sequence[Any],
    x: Any,
    lengths: Any = None,
    weights: Any = None,
    states: Any = None,
    covariates: Any = None,
) -> pd.DataFrame:
    """A row for each step from one model to the next. `em.audit` describes the columns."""
    rows, before = [], lattice_of(models[0], x, lengths, weights, states, covariates)
    for successor in models[1:]:
        after = Lattice(read_model(successor), before.data)
        rows.append(audit_step(before, after))
        before = after
    return table(rows)


def table(rows: list[dict[str, float]]) -> pd.DataFrame:
    """The rows of an audit, numbered by step."""
    return pd.DataFrame(rows, columns=COLUMNS, dtype=float).rename_axis("step")


def audit_step(before: Lattice, after: Lattice) -> dict[str, float]:
    """One row of the audit."""
    q, h = before.q(after), before.h(before)
    kl = h - before.h(after) if after.log_likelihood > -math.inf else math.nan
    try:
        shortfall = before.q(Lattice(before.updated(), before.data)) - q
    except NoMaximum:
        shortfall = math.nan
    return {
        "log_likelihood": before.log_likelihood,
        "gain": after.log_likelihood - before.log_likelihood,
        "q": q,
        "h": h,
        "q_gain": q - before.q(before),
        "kl": kl,
        "elbo": q - h,
        "q_shortfall": shortfall,
    }

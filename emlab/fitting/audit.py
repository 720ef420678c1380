"""`em.audit`: read a user's models and data, and hand them to the referee."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from emlab.diagnostics.own.audit import audit_rows
from emlab.fitting.from_start import refuse_options
from emlab.models import Model
from emlab.referee import Impossible
from emlab.referee import audit as referee


def audit(
    models: Iterable[Any], x: Any, lengths: Any = None, *, weights: Any = None, states: Any = None
) -> pd.DataFrame:
    """A row for each step from a model θ to the next, θ', all computed by the referee.

    log_likelihood: that of θ. gain: that of θ' less that of θ.
    q, h: Q(θ', θ) and H(θ, θ). elbo: q − h, the bound on the log-likelihood of θ'.
    q_gain: Q(θ', θ) − Q(θ, θ), which no EM step makes negative.
    kl: H(θ, θ) − H(θ', θ), from the two posteriors. q_gain + kl = gain.
    q_shortfall: how much higher the maximum-likelihood M-step from θ takes Q; NaN if Q has no
    maximum there, because a state has collapsed. emlab's own steps leave none if the table's
    attrs["is_exact"] is true. Otherwise they are Newton steps, which only have to raise Q.

    A model of your own needs `e_step`, `m_step` and `q`, and the columns then come from those:
    kl is gain − q_gain, and a negative one shows that `q` and the log-likelihood disagree.
    """
    models = list(models)
    if models and all(hasattr(model, "e_step") for model in models):
        return _audit_own(models, x, lengths, weights, states)
    if not models or not all(isinstance(model, Model) for model in models):
        raise ValueError(
            "models must be a list of HMMs, of mixtures or of your own models, such as "
            "fit.models after run_em(..., keep_models=True)"
        )
    shapes = [(type(m), m.emission.name, m.n_states, m.emission.n_features) for m in models]
    if odd := [i for i, shape in enumerate(shapes) if shape != shapes[0]]:
        raise ValueError(f"models[{odd[0]}] differs from models[0] in kind or size; give one fit's")
    data = models[0].prepare(x, lengths, weights, states)
    # The referee finds the lags for itself, so it gets the rows that supply them too.
    rows = data.data.whole or data.data
    values = rows.read_by(models[0].emission.encode).values
    try:
        table = referee.audit(models, values, rows.lengths, rows.weights, rows.states, rows)
    except Impossible as error:
        raise data.impossible(error.row) from None
    table.attrs["is_exact"] = models[0].dynamics.is_exact and models[0].emission.is_exact
    return table


def _audit_own(models: list[Any], x: Any, lengths: Any, weights: Any, states: Any) -> pd.DataFrame:
    refuse_options(lengths, weights=weights, states=states)
    if not all(hasattr(model, "q") and hasattr(model, "m_step") for model in models):
        raise ValueError(
            "the audit of your own model needs m_step and q(statistics), the expected complete "
            "log-likelihood of its parameters under the statistics of an earlier E-step"
        )
    return referee.table(audit_rows(models, x))

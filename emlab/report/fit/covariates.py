"""How covariates act in a model: its coefficients by name, and its probabilities against them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from emlab import plot
from emlab.analysis.decoding import Decoding
from emlab.analysis.diagnosis import Diagnosis
from emlab.diagnostics.entries import Entries
from emlab.escaping import one_line
from emlab.models import Model
from emlab.report.fit.tables import estimate_columns, is_coefficient, naming_columns_of
from emlab.report.page.document import Element, Picture, Table
from emlab.report.page.figures import picture
from emlab.report.page.tables import tabulate
from emlab.report.page.text import shorten

_COVARIATES_SHOWN = 6  # Of each formula.
_OPEN_ROWS = 40
_MOVES_SHOWN = 12  # More curves in one plot cannot be told apart.

# By the block that a logit stands for: the title of its table, and what a coefficient means.
_LOGITS = {
    "transition": (
        "Transitions",
        "A coefficient adds to the log-odds of the move against staying. A row's covariates "
        "govern the move into that row.",
    ),
    "start": ("Start", "A coefficient adds to the log-odds of beginning in the state, against 0."),
    "weights": ("Membership", "A coefficient adds to the log-odds of the state, against state 0."),
}
_REGRESSION = (
    "Regression",
    "A coefficient adds to the state's mean in a Gaussian or Student t column, to its logarithm in "
    "a Poisson, negative binomial or gamma column, and otherwise to the log-odds.",
)


def coefficient_tables(decoding: Decoding, diagnosis: Diagnosis) -> list[Table]:
    """One for each logit of the chain, and one for the emission's regression."""
    estimates = _parameters_among(diagnosis.estimates, decoding.named.model)
    estimates = estimates[is_coefficient(estimates)]
    blocks = [name.partition(".")[0] for name in estimates.index]
    groups = np.array([block if block in _LOGITS else "regression" for block in blocks])
    tables = []
    for group, rows in estimates.groupby(groups, sort=False):
        title, note = _LOGITS.get(str(group), _REGRESSION)
        naming = naming_columns_of(rows)
        columns, folded = naming | estimate_columns(diagnosis.has_errors), len(rows) > _OPEN_ROWS
        tables.append(tabulate(title, rows.itertuples(), columns, note, len(naming), folded))
    return tables


def _parameters_among(estimates: pd.DataFrame, model: Model) -> pd.DataFrame:
    """Without the zeros of a reference, and with a term that all states share given once."""
    entries = Entries(model)
    if entries.shared.any():
        estimates = estimates.assign(state=estimates["state"].mask(entries.shared, "all"))
    of_later_states = np.array(["[0," not in name for name in estimates.index])
    return estimates[~entries.join(model.fixed_entries()) & ~(entries.shared & of_later_states)]


def curves(decoding: Decoding, diagnosis: Diagnosis) -> list[Element]:
    """For each covariate of the chain, a picture of the probabilities that it moves."""
    model = decoding.named.model
    if decoding.fit is None or model.n_states == 1:
        return []
    pictures: list[Element] = []
    for prefix, logit in model.dynamics.factors():
        block, variables = prefix.rstrip("."), logit.design.variables
        for covariate in variables[:_COVARIATES_SHOWN]:
            name = f"{block}-{len(pictures)}"
            pictures.append(_against(name, block, covariate, variables, decoding, diagnosis))
    return pictures


def _against(
    name: str,
    block: str,
    covariate: str,
    variables: tuple[str, ...],
    decoding: Decoding,
    diagnosis: Diagnosis,
) -> Picture:
    size = decoding.named.model.n_states
    draws: list[Callable[..., Any]] = [plot.membership_curves]
    caption = "Each state's probability."
    if block == "transition":
        draws = [plot.long_run_curves]
        caption = "Each state's share in the long run, if the covariates stayed as they are."
        if size * (size - 1) <= _MOVES_SHOWN:
            draws.insert(0, plot.transition_curves)
            caption = f"Above: the probability of each move. Below: {caption.lower()}"
    figure = Figure(figsize=(7.2, 0.4 + 1.8 * len(draws)), layout="constrained")
    axes = figure.subplots(len(draws), squeeze=False)[:, 0]
    for ax, draw in zip(axes, draws, strict=True):
        draw(decoding.fit, covariate, level=0.95 if diagnosis.has_errors else None, ax=ax)
        ax.set_xlabel(label := shorten(one_line(covariate), 60))
        ax.tick_params(pad=2)
    if len(variables) > 1:
        caption += " Other covariates are at their median or their commonest category."
    if len(variables) > _COVARIATES_SHOWN:
        caption += f" The first {_COVARIATES_SHOWN} of {len(variables)} covariates are shown."
    return picture(name, f"{_LOGITS[block][0]} against {label}", caption, figure, with_pdf=False)

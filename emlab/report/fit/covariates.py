"""How covariates act in a model: its coefficients by name, and its probabilities against them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from emlab import plot
from emlab.analysis.decoding import Decoding
from emlab.analysis.diagnosis import Diagnosis
from emlab.diagnostics.entries import Entries
from emlab.escaping import one_line
from emlab.family.layers import innermost
from emlab.models import Model
from emlab.report.fit.pictures import name_states
from emlab.report.fit.tables import (
    COLUMNS_SHOWN,
    estimate_columns,
    is_coefficient,
    naming_columns_of,
)
from emlab.report.page.document import Element, Table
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
    "start": (
        "Start",
        "A coefficient adds to the log-odds of beginning in the state, against the first.",
    ),
    "weights": (
        "Membership",
        "A coefficient adds to the log-odds of the state, against the first.",
    ),
}
_REGRESSION = (
    "Regression",
    "A coefficient adds to the state's mean in a Gaussian or Student t column, to its logarithm in "
    "a Poisson, negative binomial or gamma column, and otherwise to the log-odds.",
)


def formula_of(name: str) -> tuple[str, str]:
    """For the name of a block of coefficients or of an entry: its title, and what it means."""
    return _LOGITS.get(name.partition(".")[0], _REGRESSION)


def coefficient_tables(decoding: Decoding, diagnosis: Diagnosis) -> list[Table]:
    """One for each logit of the chain, and one for the emission's regression."""
    estimates = _parameters_among(diagnosis.estimates, decoding.named.model)
    estimates = estimates[is_coefficient(estimates)]
    tables = []
    for _, rows in estimates.groupby(lambda name: formula_of(name)[0], sort=False):
        title, note = formula_of(rows.index[0])
        naming = naming_columns_of(rows, decoding.named)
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
    """For each covariate of each formula, a picture of the probabilities or means that it moves."""
    if (fit := decoding.fit) is None:
        return []
    level = 0.95 if diagnosis.has_errors else None
    pictures: list[Element] = []
    for title, variables, draws, caption in _effects(decoding):
        if len(variables) > 1:
            caption += " Other covariates are at their median or their commonest category."
        if len(variables) > _COVARIATES_SHOWN:
            caption += f" The first {_COVARIATES_SHOWN} of {len(variables)} covariates are shown."
        for covariate in variables[:_COVARIATES_SHOWN]:
            label = shorten(one_line(covariate), 60)
            figure = Figure(figsize=(7.2, 0.4 + 1.8 * len(draws)), layout="constrained")
            for ax, draw in zip(
                figure.subplots(len(draws), squeeze=False).flat, draws, strict=True
            ):
                draw(fit, covariate, level=level, ax=ax)
                ax.set(xlabel=label, ylabel=shorten(one_line(ax.get_ylabel()), 40))
                ax.tick_params(pad=2)
                name_states(ax, decoding.named)
            name, heading = f"effect-{len(pictures)}", f"{title} against {label}"
            pictures.append(picture(name, heading, caption, figure, with_pdf=False))
    return pictures


class _Effect(NamedTuple):
    """What one formula moves, and the plots that show it."""

    title: str
    variables: tuple[str, ...]
    draws: list[Callable[..., Any]]
    caption: str


def _effects(decoding: Decoding) -> Iterator[_Effect]:
    model = decoding.named.model
    size = model.n_states
    for prefix, logit in model.dynamics.factors() if size > 1 else ():
        shown: dict[Callable[..., Any], str] = {}
        if prefix != "transition.":
            shown[plot.membership_curves] = "Each state's probability."
        else:
            if np.count_nonzero(logit.allowed & ~np.eye(size, dtype=bool)) <= _MOVES_SHOWN:
                shown[plot.transition_curves] = "The probability of each move."
            if _reaches_every_state(logit.allowed):
                shown[plot.long_run_curves] = (
                    "A long-run share is that which a state would have if the covariates stayed "
                    "as they are."
                )
        if shown:
            title, caption = formula_of(prefix)[0], " ".join(shown.values())
            yield _Effect(title, logit.design.variables, list(shown), caption)
    # The commands give every column the same formula.
    if regression := next((own for own in innermost(model.emission) if own.designs), None):
        columns = range(min(model.emission.n_features, COLUMNS_SHOWN))
        draws: list[Callable[..., Any]] = [
            partial(plot.regression_curves, column=column) for column in columns
        ]
        yield _Effect("Means", regression.design.variables, draws, "Each state's regression.")


def _reaches_every_state(allowed: np.ndarray) -> bool:
    """Whether each state leads to each other. If not, long-run shares would show only a trap."""
    steps = allowed | np.eye(len(allowed), dtype=bool)
    return bool(np.linalg.matrix_power(steps, len(allowed)).all())

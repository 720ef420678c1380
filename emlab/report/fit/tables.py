"""The tables of the report on a user's own data."""

import math
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from emlab.analysis.decoding import Decoding
from emlab.analysis.diagnosis import Diagnosis
from emlab.analysis.saved import NamedModel
from emlab.display import ROLES
from emlab.family.blend import atoms_of, is_circular
from emlab.family.naming import has_terms
from emlab.fitting.selection import Selection
from emlab.models import HMM, Model
from emlab.report.page.document import Cell, Table
from emlab.report.page.tables import tabulate
from emlab.report.page.text import MISSING, listing, number, percent

CRITERIA = {"aic": "AIC", "bic": "BIC", "icl": "ICL", "held_out": "Held-out likelihood"}
COLUMNS_SHOWN = 4  # In a picture or the table of states.
_STATES_ACROSS = 12


def beside(value: float, spread: float) -> str:
    """A value with the digits that its spread makes meaningful, and at least three."""
    if not (value and spread > 0 and math.isfinite(value + spread)):
        return number(value)
    digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(spread)) + 2
    return number(value, min(max(digits, 3), 12))


def by_name(text: str, named: NamedModel) -> str:
    """Words that number states, such as "0 to 1" or "2, component 0", with their own names."""
    return re.sub(r"(?<!component )\b\d+", lambda number: named.states[int(number[0])], text)


def state_table(decoding: Decoding) -> Table:
    named, varies = decoding.named, "transition" in decoding.prepared.inputs
    shares = np.bincount(decoding.path, minlength=named.model.n_states) / len(decoding.path)
    return table_of_states(named, shares, decoding.table.names, decoding.mean_chain, varies)


def table_of_states(
    named: NamedModel, shares: np.ndarray, observed: Sequence[str], mean_chain: Model, varies: bool
) -> Table:
    """`varies` says whether the transitions do, so that `mean_chain` is not the model itself."""
    model, names = named.model, named.states
    columns: dict[str, Any] = {
        "State": names.__getitem__,
        "Rows": lambda k: percent(float(shares[k])),
    }
    note = "Rows: the share decoded as the state."
    if model.is_chain and model.n_states > 1:
        stays = mean_chain.mean_dwell_times.tolist()
        columns["Mean stay"] = lambda k: number(stays[k]) if stays[k] < 1e9 else "never left"
        how = "at the state's mean chance of being left" if varies else "under the model"
        note += f" Mean stay: in steps, {how}."
    if isinstance(model, HMM) and (ends := model.ends) is not None:
        columns["Ends"] = lambda k: percent(float(ends[k]))
        note += " Ends: the chance that a sequence ends after a step in the state."
    if model.emission.designs:
        note += " The columns are described with each term of the regression at its mean."
    for d, name in enumerate(observed[:COLUMNS_SHOWN]):
        columns |= {title: own.__getitem__ for title, own in _described(model, d, name).items()}
        if is_circular(model.emission.marginal(d)):
            note += f" The mean and SD of {name} are circular, in radians."
    if len(observed) > COLUMNS_SHOWN:
        note += f" {COLUMNS_SHOWN} of {len(observed):,} columns are shown here."
    return tabulate("States", range(model.n_states), columns, note, folded=False)


def column_tables(named: NamedModel, observed: Sequence[str]) -> list[Table]:
    """Every column in each state, if the table of states has no room for them all."""
    if len(observed) <= COLUMNS_SHOWN or len(named.states) > _STATES_ACROSS:
        return []
    rows = (row for pair in enumerate(observed) for row in _described(named.model, *pair).items())
    columns: dict[str, Any] = {"Column": lambda row: row[0]}
    columns |= {f"State {name}": lambda row, k=k: row[1][k] for k, name in enumerate(named.states)}
    return [tabulate("Each column in each state", rows, columns)]


def _described(model: Model, column: int, name: str) -> dict[str, list[str]]:
    """A few figures on a column, by their titles, each with an entry for every state."""
    marginal = model.emission.marginal(column)
    if alphabet := model.emission.labels_of(column):
        chances = marginal.pmf(np.arange(len(alphabet))[:, None]).T
        likeliest = [f"{alphabet[row.argmax()]} ({percent(row.max())})" for row in chances]
        return {f"Likeliest {name}": likeliest}
    means, deviations = marginal.mean(), np.sqrt(marginal.var())
    figures = {
        f"Mean {name}": list(map(beside, means, deviations)),
        f"SD {name}": list(map(number, deviations)),
    }
    for atom in atoms_of(marginal):
        figures[f"{name} exactly {atom:g}"] = list(map(percent, marginal.pdf(atom).tolist()))
    return figures


def candidate(key: Any) -> str:
    """A key of a `Selection`, such as '3' or '3 (tied)'."""
    return f"{key[0]} ({key[1]})" if isinstance(key, tuple) else str(key)


def selection_table(selection: Selection) -> Table:
    table, choices = selection.table, selection.choices

    def criterion(name: str, key: Any) -> Cell:
        tone = "good" if choices.get(name) == key else ""
        return Cell(f"{table[name][key]:,.1f}".replace("-", "−"), tone=tone)

    def states(key: Any) -> Cell:
        remarks = ["set aside"] if table["set_aside"][key] else []
        if not table["converged"][key]:
            remarks.append("not converged")
        return Cell(candidate(key), ", ".join(remarks))

    has_types = table.index.nlevels > 1
    columns: dict[str, Any] = {
        "States (covariance)" if has_types else "States": states,
        "Parameters": lambda key: f"{table['n_parameters'][key]:,}",
        "Log-likelihood": lambda key: criterion("log_likelihood", key),
    }
    if has_spikes := table["discount"].any():
        columns["Due to spikes"] = lambda key: criterion("discount", key)
    for name in filter(table.__contains__, CRITERIA):
        columns[CRITERIA[name]] = lambda key, name=name: criterion(name, key)
    note = "Each criterion's choice is in bold. AIC, BIC and ICL are best when lowest"
    note += ", and held-out likelihood when highest." if "held_out" in table else "."
    if has_spikes:
        note += " They leave out the log-likelihood that is due to spikes: states narrower than"
        note += " the data's resolution, or than their few rows can show."
    title = "Each number of states" + (" and type of covariance" if has_types else "")
    return tabulate(title, table.index, columns, note, folded=False)


def parameter_tables(diagnosis: Diagnosis, named: NamedModel) -> list[Table]:
    """Every estimate but the coefficients, which have tables of their own."""
    rows = diagnosis.estimates[~is_coefficient(diagnosis.estimates)]
    naming = {"Parameter": lambda row: row.Index} | naming_columns_of(rows, named)
    if not named.has_own_names:
        naming.pop("State", None)  # The index says as much.
    note = "An index counts from 0: the state, then the next state, the column or the symbol."
    if named.has_own_names:
        note += f" The states are in the order {listing(named.states, 20)}."
    if diagnosis.has_errors:
        note += " Errors come from the observed information, and assume that the model is right."
    title, folded = ("Estimates", len(rows) > 40) if diagnosis.has_errors else ("Values", None)
    columns = naming | estimate_columns(diagnosis.has_errors)
    table = tabulate(title, rows.itertuples(), columns, note, len(naming), folded)
    return [table] if table.rows else []


def is_coefficient(estimates: pd.DataFrame) -> np.ndarray:
    """Which rows are the coefficients of a formula's terms or of lags."""
    return np.array([has_terms(name.rpartition("[")[0]) for name in estimates.index], bool)


def naming_columns_of(estimates: pd.DataFrame, named: NamedModel) -> dict[str, Any]:
    """Columns for the state, the column, the label and the term, if the estimates have them."""

    def cell(role: str, row: Any) -> str:
        text = getattr(row, role)
        return (by_name(text, named) if role == "state" else text) or MISSING

    return {role.capitalize(): partial(cell, role) for role in ROLES if role in estimates}


def estimate_columns(has_errors: bool) -> dict[str, Any]:
    """Columns for a row of `Diagnosis.estimates`."""
    if not has_errors:
        return {"Value": lambda row: number(row.estimate, 6)}

    def interval(row: Any) -> str:
        ends = (beside(end, row.std_error) for end in (row.lower, row.upper))
        return " to ".join(ends) if math.isfinite(row.std_error) else MISSING

    return {
        "Estimate": lambda row: beside(
            round(row.estimate, 6) if row.flag == "boundary" else row.estimate, row.std_error
        ),
        "Standard error": lambda row: number(row.std_error, 2),
        "95% interval": interval,
        "No interval because": lambda row: row.flag or MISSING,
    }

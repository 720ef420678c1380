"""What to conclude from a fit to a user's own data, and what to doubt."""

from collections.abc import Iterator

import numpy as np

from emlab.analysis.decoding import Decoding
from emlab.analysis.diagnosis import Diagnosis
from emlab.report.fit.covariates import formula_of
from emlab.report.fit.frame import taken_over
from emlab.report.fit.misfit import misfit
from emlab.report.fit.tables import CRITERIA, by_name, candidate
from emlab.report.page.document import Finding
from emlab.report.page.text import count, listing, number, percent

_SURE = 0.9


def findings(decoding: Decoding, diagnosis: Diagnosis) -> list[Finding]:
    return [
        *_choice(decoding),
        *_search(decoding),
        *_separation(decoding, diagnosis),
        *_certainty(decoding),
        *misfit(decoding, diagnosis),
        *taken_over(decoding.source),
        *_default_columns(decoding),
        *(Finding("In the file:", note, warning=True) for note in decoding.table.notes),
    ]


def _choice(decoding: Decoding) -> Iterator[Finding]:
    if not (selection := decoding.selection):
        return
    name, table = decoding.criterion, selection.table
    chosen, n_states = selection.choices[name], decoding.named.model.n_states
    gaps = (table[name].drop([chosen, *selection.set_aside]) - table[name][chosen]).abs()
    evidence = "Every other fit was set aside."
    if len(gaps):
        evidence = f"The next best is {candidate(gaps.idxmin())}, worse by {number(gaps.min())}."
    tried = table.index.unique("n_states")
    if at_end := len(tried) > 1 and n_states == tried.max():
        evidence = f"That is the most that were tried, so try more. {evidence}"
    choices = selection.choices.items()
    others = [f"{CRITERIA[c]} {candidate(key)}" for c, key in choices if key != chosen]
    evidence += f" Other choices: {listing(others)}." if others else " The other criteria agree."
    covariance = f" with {chosen[1]} covariance" if isinstance(chosen, tuple) else ""
    claim = f"{CRITERIA[name]} chooses {count(n_states, 'state')}{covariance}."
    yield Finding(claim, evidence, warning=bool(at_end))
    if selection.set_aside:
        yield Finding(
            f"Set aside: {listing(map(candidate, selection.set_aside))} states.",
            "Each such fit has a spike: a state on a few rows, or on values that rounding made "
            "equal. Its likelihood is high only because the state is narrow.",
        )


def _search(decoding: Decoding) -> Iterator[Finding]:
    total = decoding.fit.log_likelihood if decoding.fit else decoding.log_likelihood
    n_rows = max(len(decoding.prepared.data.without_absent()), 1)  # Less those that are only lags.
    score = f"The log-likelihood is {total:,.2f}, or {total / n_rows:.4f} a row"
    score = score.replace(" -", " −")
    if not (fit := decoding.fit):
        yield Finding("The saved model was applied as it is.", f"{score}.")
        return
    starts = f"{score}; {fit.n_best} of {count(fit.n_starts, 'start')} reached it."
    if fit.converged:
        yield Finding("The fit converged.", starts)
    else:
        stopped = f"It stopped after {count(fit.n_iter, 'update')}; fewer states may help."
        yield Finding("The fit did not converge.", f"{stopped} {starts}", warning=True)
    names = decoding.named.states
    if fit.empty_states:
        claim = f"Empty: state {listing(names[k] for k in fit.empty_states)}."
        yield Finding(claim, "It accounts for no rows; fit fewer states.", warning=True)
    if fit.floored_states:
        yield Finding(
            f"No spread: state {listing(names[k] for k in fit.floored_states)}.",
            "In some column it sits on a single value, such as an outlier, a code or a stuck "
            "sensor, which inflates the log-likelihood. The criteria allow for that.",
            warning=True,
        )


def _separation(decoding: Decoding, diagnosis: Diagnosis) -> Iterator[Finding]:
    if not (decoding.fit and decoding.named.model.designs and decoding.fit.separated):
        return
    rows = diagnosis.estimates.loc[list(decoding.fit.separated)]
    names = [
        f"{row.term} ({formula_of(row.Index)[0].lower()}, {by_name(row.state, decoding.named)})"
        for row in rows.itertuples()
    ]
    yield Finding(
        f"Perfect separation: {listing(dict.fromkeys(names), 4)}.",
        "At some values of the covariates an outcome always or never occurs, so the likelihood "
        "keeps rising as these coefficients grow, and their sizes mean nothing. Drop the term, "
        "merge rare categories, or fit fewer states.",
        warning=True,
    )


def _default_columns(decoding: Decoding) -> Iterator[Finding]:
    if decoding.source.are_columns_default:
        yield Finding(
            f"Observed: {listing(decoding.table.names, 12)}.",
            "Those are the columns that have no other use. To choose among them, give --columns.",
            warning=len(decoding.table.names) > 1,
        )


def _certainty(decoding: Decoding) -> Iterator[Finding]:
    unknown = np.ones(len(decoding.path), bool) if decoding.known is None else decoding.known < 0
    if decoding.named.model.n_states == 1 or not unknown.any():
        return
    own = np.take_along_axis(decoding.probabilities, decoding.path[:, None], 1)[unknown]
    share = float((own >= _SURE).mean())
    rows = "rows" if unknown.all() else f"the {count(unknown.sum(), 'row')} with no known state"
    yield Finding(
        f"The state is clear on {percent(share)} of {rows}.",
        f"There the decoded state has a probability of at least {_SURE}.",
        warning=share < 0.5,
    )

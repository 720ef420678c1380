"""From a file and a choice of model to a fit and its decoded states."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from emlab.analysis.decoding import Decoding, decode, naming_lines
from emlab.analysis.forking import SMALL, each_forked
from emlab.analysis.request import Request, fit_arguments, state_counts, symbols_by_column
from emlab.analysis.saved import NamedModel
from emlab.analysis.source import Source
from emlab.compute.arrays import Ints
from emlab.data import Data
from emlab.data.formulas.grammar import quoted
from emlab.fitting.default import fit_hmm, fit_mixture
from emlab.fitting.fit import Fit
from emlab.fitting.selection import Selection, select_states

FOLDS = 5
HELD_OUT_ROWS = 20_000  # Above this, held-out likelihood is computed only if it is the criterion.


def fit_file(
    source: Source, request: Request, meanwhile: Callable[[], object] | None = None
) -> Decoding:
    """`meanwhile` may be called, once or more, while another process is busy with the search."""
    formulas = list(request.formulas.values())
    if request.exposure:  # Its column is read like those of the formulas.
        formulas.append(quoted(request.exposure))
    if not source.columns:
        source = source.with_default_columns(formulas)
    table = source.read(symbols_by_column(source, request))
    if (empty := np.isnan(table.x).all(axis=0)).any():
        raise ValueError(f"{source.path}: column {table.names[empty.argmax()]!r} has no values")
    table = source.with_covariates_of(formulas, table)
    counts, known, labels = settle_states(
        source, request, table.lengths, *source.known_states(table)
    )
    data = table.data(states=known, step=source.step)
    with naming_lines(table, known is not None):
        fit, selection = search_request(source, request, data, counts, meanwhile)
    model = fit.model.evolve(columns=tuple(table.names))
    named = NamedModel(model, state_names(labels, fit), source.reading)
    decoding = decode(source, table, named, known)
    return replace(decoding, fit=fit, selection=selection, criterion=request.criterion)


def settle_states(
    source: Source, request: Request, lengths: Ints, known: Ints | None, labels: tuple[str, ...]
) -> tuple[list[int], Ints | None, tuple[str, ...]]:
    """The numbers of states to try, each row's known state, and the known states' names."""
    counts = state_counts(source, request, lengths, len(labels))
    if known is not None and set(labels) <= set(map(str, range(min(counts)))):
        known, labels = np.array([*map(int, labels), -1])[known], ()  # They are states' numbers.
    return counts, known, labels


def state_names(labels: tuple[str, ...], fit: Fit[Any]) -> tuple[str, ...]:
    """The known states' names, and then one for each other state."""
    prefix = "unnamed " if labels else ""
    return (*labels, *(f"{prefix}{k}" for k in range(len(labels), fit.model.n_states)))


def search_request(
    source: Source,
    request: Request,
    data: Data,
    counts: list[int],
    meanwhile: Callable[[], object] | None = None,
) -> tuple[Fit[Any], Selection | None]:
    """Fit what was asked for."""
    emission, options = fit_arguments(source, request)
    with warnings.catch_warnings():
        # The report tells of separation in the chosen fit. That of the others does not matter.
        warnings.filterwarnings("ignore", "Perfect separation", RuntimeWarning)
        return _search(data, counts, emission, request, options, meanwhile)


def _search(
    data: Data,
    counts: list[int],
    emission: str,
    request: Request,
    options: dict[str, Any],
    meanwhile: Callable[[], object] | None,
) -> tuple[Fit[Any], Selection | None]:
    """The fit, and the candidates that it was chosen from if there were several."""
    if len(counts) == 1 and len(request.covariances) <= 1:
        search = fit_hmm if request.model == "hmm" else fit_mixture
        return search(data, counts[0], emission, **options), None
    is_held = data.store is None
    is_asked = request.criterion == "held_out"
    if is_asked and len(data) < FOLDS:
        raise ValueError(f"--criterion held_out needs at least {FOLDS} rows; choose another")
    folds = FOLDS if is_held and (is_asked or FOLDS <= len(data) <= HELD_OUT_ROWS) else 0
    if is_held and len(data) <= SMALL:
        options = options | {"map_jobs": partial(each_forked, meanwhile=meanwhile)}
    selection = select_states(data, counts, emission, model=request.model, folds=folds, **options)
    return selection.best(request.criterion), selection

"""How often each information criterion chooses each number of states."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pandas as pd

from emlab.report.study.data import Study, cell_without
from emlab.study import statistics
from emlab.study.statistics import Estimate

CRITERIA = ("aic", "bic", "icl")


@dataclass(frozen=True)
class Choices:
    """One backend on the grid points that differ in the fitted number of states alone."""

    title: str  # the cells' name, without that axis
    backend: str
    mode: str
    rows: pd.DataFrame  # the attempted fits on the data sets that count
    true_states: int | None
    # By criterion, its choice on each data set; NaN where no fit was a candidate.
    chosen: Mapping[str, pd.Series]

    @property
    def candidates(self) -> list[int]:
        return sorted(map(int, self.rows.fit_states.unique()))

    @property
    def data_sets(self) -> int:
        return self.rows.replicate.nunique()

    def share(self, criterion: str, states: int) -> Estimate:
        """Of all the data sets, including those that gave no choice."""
        return statistics.rate(self.chosen[criterion] == states)

    def no_choice(self, criterion: str) -> int:
        return int(self.chosen[criterion].isna().sum())

    @property
    def doubts(self) -> dict[str, int]:
        """How many data sets have a fit of each kind that can sway a choice."""
        rows = self.rows
        sound = rows.ok & ~rows.has_collapsed
        kinds = {
            "failed": ~rows.ok,
            "collapsed": rows.has_collapsed,
            "capped": rows.cut_short,
            "below_the_best": sound & ~rows.reached & rows.best.notna(),
        }
        return {kind: rows.replicate[marked].nunique() for kind, marked in kinds.items()}


def find_choices(study: Study) -> list[Choices]:
    """In the order of the cells, then of the backends."""
    trials = study.trials[study.trials.operation == "fit"]
    names = zip(trials.scenario, trials.cell, strict=True)
    titles = [cell_without(scenario, cell, "fit_states") for scenario, cell in names]
    return [
        choices
        for title, rows in trials.groupby(pd.Series(titles, trials.index, object), sort=False)
        if rows.fit_states.nunique() > 1 and rows.bic.notna().any()
        for choices in _by_backend(study, title, rows)
    ]


def _by_backend(study: Study, title: str, trials: pd.DataFrame) -> Iterator[Choices]:
    true_states = trials.states.dropna().unique()
    for backend in study.backends(trials):
        rows = trials[trials.backend == backend]
        # An interrupted run leaves data sets on which some sizes have not had their turn.
        stored = rows.groupby("replicate").fit_states.transform("nunique")
        rows = rows[(stored == trials.fit_states.nunique()) & rows.attempted]
        # Results of format 1 have no criteria, and must not count as wrong choices.
        if rows.fit_states.nunique() < 2 or (rows.ok.any() and rows.bic.isna().all()):
            continue
        sound = rows[rows.ok & ~rows.has_collapsed]
        chosen = {c: _lowest(sound, c).reindex(rows.replicate.unique()) for c in CRITERIA}
        truth = int(true_states[0]) if len(true_states) == 1 else None
        yield Choices(title, backend, rows["mode"].iloc[0], rows, truth, chosen)


def _lowest(fits: pd.DataFrame, criterion: str) -> pd.Series:
    """By replicate, the number of states with the lowest value. A tie goes to the smaller."""
    ranked = fits[fits[criterion] < float("inf")].sort_values([criterion, "fit_states"])
    return ranked.groupby("replicate").fit_states.first()

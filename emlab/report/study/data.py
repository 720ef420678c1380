"""One table of trials from one or more results folders."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from emlab.escaping import one_line
from emlab.palette import Look, assign_looks
from emlab.report.study import WITHIN
from emlab.study.errors import StudyError
from emlab.study.pairing import pair_problems
from emlab.study.record import BackendInfo, Details, StudyInfo
from emlab.study.results import Folder, load_details, load_info, load_results

NOT_ATTEMPTED = ("unsupported", "unavailable")
MODES = {
    "matched": "the same start and stopping rule for all",
    "default": "each library as its users call it",
}
# Settings that a cell's name leaves out unless they vary, which they may do between runs.
_SETTINGS = {"mode": "mode", "start": "start", "threads": "thread_setting"}
# In `Study.trials` these go before the names of further axes and of users' measures, which could
# otherwise be those of the report's own columns.
AXIS, METRIC = "axis:", "metric:"


@dataclass(frozen=True)
class Run:
    """One results folder."""

    name: str
    folder: Path
    info: StudyInfo
    n_stored: int


@dataclass(frozen=True)
class Entrant:
    """A backend as the report names it: with its run, where several runs of it are compared."""

    info: BackendInfo
    runs: list[str]
    look: Look


@dataclass(frozen=True)
class Study:
    """`trials` has the columns of `load_results`, and those that `_judge` adds."""

    runs: Sequence[Run]
    entrants: Mapping[str, Entrant]
    trials: pd.DataFrame
    within: float  # nats: a fit this close to the best known likelihood has reached it

    @property
    def nearness(self) -> str:
        return "within 1 nat" if self.within == 1 else f"within {self.within:g} nats"

    @property
    def axis_names(self) -> list[str]:
        return [c.removeprefix(AXIS) for c in self.trials if c.startswith(AXIS)]

    @property
    def metric_names(self) -> list[str]:
        return [c.removeprefix(METRIC) for c in self.trials if c.startswith(METRIC)]

    @cached_property
    def fits(self) -> pd.DataFrame:
        """The whole fits that a library attempted, failures included."""
        return self.trials[(self.trials.operation == "fit") & self.trials.attempted]

    def backends(self, rows: pd.DataFrame) -> list[str]:
        """The backends among `rows`, in the config's order."""
        present = set(rows.backend)
        return [name for name in self.entrants if name in present]

    def not_em(self, rows: pd.DataFrame) -> list[str]:
        """The backends among `rows` that are not held to EM's guarantees."""
        return [name for name in self.backends(rows) if not self.entrants[name].info.is_em]

    def legend(self, backends: Iterable[str]) -> dict[str, Look]:
        wanted = set(backends)
        return {name: entrant.look for name, entrant in self.entrants.items() if name in wanted}

    def baseline(self, rows: pd.DataFrame) -> str:
        """The backend that others are set against: the native engine, or else the busiest."""
        counts = Counter(rows.backend)
        native = (b for b in self.backends(rows) if self.entrants[b].info.library == "native")
        return next(native, max(self.backends(rows), key=counts.__getitem__))

    def details(self, rows: pd.DataFrame) -> Iterator[tuple[int, Details]]:
        """Yield each row's index and arrays, one trial at a time."""
        for run in self.runs:
            keys = rows.key[rows.run == run.name]
            stored = (details for _, details in load_details(run.folder, keys))
            yield from zip(keys.index, stored, strict=True)


def objective_of(fits: pd.DataFrame, likelihood: str = "likelihood", elbo: str = "ELBO") -> str:
    """The name of what these fits climb: one of the two words, or both."""
    if not fits.variational.any():
        return likelihood
    return elbo if fits.variational.all() else f"{likelihood} or {elbo}"


def file_caveat(fits: pd.DataFrame) -> str:
    """A sentence to follow any error of these fits, if replicates of them share their data."""
    if not (fits.groupby("problem").replicate.nunique() > 1).any():
        return ""
    return (
        " A data file is the same in every replicate, so there ± reflects only the starts, and "
        "other data could give another answer."
    )


def grid_point(scenario: str, cell: str) -> dict[str, str]:
    """The axes and values that a cell's name lists after its scenario's."""
    parts = re.split(r", (?=[^\s,=]+=)", cell.removeprefix(scenario))  # A value may hold commas.
    pairs = (part.partition("=") for part in parts[1:])
    return {axis: value for axis, _, value in pairs}


def cell_without(scenario: str, cell: str, *axes: str) -> str:
    kept = (f"{a}={v}" for a, v in grid_point(scenario, cell).items() if a not in axes)
    return ", ".join([scenario, *kept])


def load_study(folders: Folder | Iterable[Folder], within: float = WITHIN) -> Study:
    """Merge the folders, keeping apart whatever shares a name but is not the same thing."""
    if not 0 < within < math.inf:
        raise StudyError(f"within is {within}; give a positive number of nats, such as 0.1.")
    given = [folders] if isinstance(folders, str | PathLike) else folders
    paths = list({Path(folder).resolve(): Path(folder) for folder in given}.values())
    if not paths:
        raise StudyError("Name at least one folder that `emlab run` wrote.")
    runs, tables = [], []
    for name, path in zip(_run_names(paths), paths, strict=True):
        table = load_results(path)
        runs.append(Run(name, path, load_info(path), len(table)))
        tables.append(table)
    renamings = [
        {name: AXIS + name for name in table.attrs["axis_names"]}
        | {name: METRIC + name for name in table.attrs["metric_names"]}
        for table in tables
    ]
    if len(runs) > 1:
        tables = pair_problems(tables, [run.info for run in runs])
    tables = [
        table.rename(columns=names).assign(run=run.name)
        for table, names, run in zip(tables, renamings, runs, strict=True)
    ]
    trials = pd.concat([t for t in tables if len(t)] or tables, ignore_index=True)
    if len(runs) > 1 and len(trials):
        trials = _separate_scenarios(trials)
    labels, entrants = _name_backends(runs, trials)
    trials["backend"] = [labels[pair] for pair in zip(trials.run, trials.backend, strict=True)]
    # The copy gathers the columns into a few arrays, which makes every selection of rows quicker.
    return Study(runs, entrants, _judge(trials, within).copy(), within)


def _run_names(paths: Sequence[Path]) -> list[str]:
    """Each folder's own name, numbered if two are alike. The rest of its path stays private."""
    names = [one_line(path.resolve().name) for path in paths]
    return names if len(set(names)) == len(names) else [f"{i}: {n}" for i, n in enumerate(names, 1)]


def _separate_scenarios(trials: pd.DataFrame) -> pd.DataFrame:
    """Rename the cells that stand for other data, or other settings, in another run."""
    trials = trials.copy()
    clash = trials.groupby(["cell", "replicate"]).problem.transform("nunique") > 1
    for i in trials.index[trials.scenario.isin(trials.scenario[clash])]:
        scenario, cell, run = (trials.at[i, column] for column in ("scenario", "cell", "run"))
        trials.at[i, "scenario"] = f"{scenario} [{run}]"
        trials.at[i, "cell"] = f"{scenario} [{run}]{cell.removeprefix(scenario)}"
    for axis, column in _SETTINGS.items():
        varies = trials.groupby("cell")[column].transform("nunique") > 1
        trials.loc[varies, "cell"] += f", {axis}=" + trials.loc[varies, column]
    return trials


def _name_backends(
    runs: Sequence[Run], trials: pd.DataFrame
) -> tuple[dict[tuple[str, str], str], dict[str, Entrant]]:
    """The label of each (run, backend). Runs are compared where pooling them would be wrong:
    where they repeat a trial, or differ in a backend's version or options."""
    repeated = trials.duplicated(["cell", "operation", "replicate", "backend"])
    compared = set(trials.backend[repeated])
    seen: dict[str, tuple[object, ...]] = {}
    listed = [(run.name, info) for run in runs for info in run.info.backends]
    for _, info in listed:
        identity = (info.library, info.version, info.options)
        if seen.setdefault(info.name, identity) != identity:
            compared.add(info.name)
    labels = {(r, b.name): f"{b.name} [{r}]" if b.name in compared else b.name for r, b in listed}
    members: dict[str, list[tuple[str, BackendInfo]]] = {}
    for run, info in sorted(listed, key=lambda pair: list(seen).index(pair[1].name)):
        members.setdefault(labels[run, info.name], []).append((run, info))
    looks = assign_looks((label, group[0][1].library) for label, group in members.items())
    entrants = {
        label: Entrant(group[0][1], [run for run, _ in group], looks[label])
        for label, group in members.items()
    }
    return labels, entrants


def _judge(trials: pd.DataFrame, within: float) -> pd.DataFrame:
    """Add the columns that say what each trial may count for.

    attempted, ok: the library took the trial on, and it has a valid result.
    own_model: the model is the user's, which the referee does not know.
    has_collapsed: `collapsed`, and false where that is unknown.
    variational, objective: whether the fit is by variational Bayes; its ELBO if so, and otherwise
        its log-likelihood.
    sound_objective: that of a finished fit without a collapsed state.
    searched, best, reached: whether the problem has a search result, its best known
        objective, and whether this fit is within reach of that.
    alone: there is no search result and no other fit, so that reaching the best says nothing.
    cut_short: the fit was stopped before it had levelled off.
    withheld: some fit of this backend at this grid point was cut short.
    needs_iteration: the model is known to have no closed-form update.
    heldout: nats per held-out observation.
    """
    ok, is_fit = trials.status == "ok", trials.operation == "fit"
    matched = trials["mode"] == "matched"
    has_collapsed = trials.collapsed.fillna(False).astype(bool)
    variational = trials.get(AXIS + "fit_method", pd.Series("em", trials.index)) == "variational"
    objective = trials.elbo.where(variational, trials.log_likelihood)
    sound = objective.where(ok & is_fit & ~has_collapsed)
    # The truth is one more candidate wherever it has the fitted shape. It has no ELBO.
    truth = trials.true_log_likelihood.where(trials.parameter_error.notna() & ~variational)
    if AXIS + "stationary" in trials:  # The truth's start need not be stationary.
        truth = truth.mask(trials[AXIS + "stationary"].isin([True]))
    search = trials.search_elbo.where(variational, trials.search_log_likelihood)
    candidates = pd.concat([sound, truth, search], axis=1)
    best = candidates.max(axis=1).groupby(trials.problem).transform("max")

    # Results of format 1 have no `capped`, so there the stop reason decides.
    stopped = (trials.stop_reason == "max_iter") | (matched & (trials.stop_reason == "decreased"))
    cut_short = ok & is_fit & trials.capped.fillna(stopped).astype(bool)
    attempted = ~trials.status.isin(NOT_ATTEMPTED)
    searched = search.notna().groupby(trials.problem).transform("any")
    n_fits = (attempted & is_fit).groupby(trials.problem).transform("sum")
    return trials.assign(
        attempted=attempted,
        ok=ok,
        own_model=~trials.model.isin(["hmm", "mixture"]),
        has_collapsed=has_collapsed,
        variational=variational,
        objective=objective,
        sound_objective=sound,
        searched=searched,
        alone=~searched & (n_fits == 1),
        best=best,
        reached=sound >= best - within,
        cut_short=cut_short,
        # Leaving out the capped fits alone would keep the easy data sets, and flatter the error.
        withheld=cut_short.groupby([trials.cell, trials.backend]).transform("any"),
        needs_iteration=trials.closed_form.isin([False]),
        heldout=trials.heldout_log_likelihood / trials.heldout_observations,
        # A step to a likelihood that is not finite is a failure, not a fall.
        n_falls=trials.n_falls.where(np.isfinite(trials.largest_fall)),
        # A default fit's time covers all of its starts, and its iterations only the winner.
        seconds_per_iteration=trials.seconds_per_iteration.where(matched | ~is_fit),
    )

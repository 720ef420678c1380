"""How each backend did at each grid point: the summary behind the tables and the figures."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from emlab.report.study.data import METRIC, Study
from emlab.study import statistics
from emlab.study.statistics import Estimate

_AUDIT = (
    "n_falls",
    "largest_fall",
    "fall_tolerance",
    "min_q_gain",
    "max_q_shortfall",
    "score_error",
)


@dataclass(frozen=True)
class Spread:
    """A median between its quartiles."""

    median: float
    lower: float
    upper: float


def spread(values: np.ndarray) -> Spread:
    if not len(values):
        return Spread(math.nan, math.nan, math.nan)
    # np.quantile's result, at a twentieth of its cost on the few values of a grid point.
    places = np.array([0.5, 0.25, 0.75]) * (len(values) - 1)
    return Spread(*np.interp(places, np.arange(len(values)), np.sort(values)).tolist())


@dataclass(frozen=True)
class Performance:
    """`reached` and the falls cover all attempted fits, the other measures finished ones."""

    scenario: str
    cell: str
    backend: str
    mode: str
    n_observations: float
    attempted: int
    finished: int
    converged: int
    capped: int  # stopped before they had levelled off; if any, the errors give no finding
    collapsed: int
    reached: Estimate
    rmse: Estimate
    supervised_rmse: Estimate
    block_rmse: Mapping[str, Estimate]
    supervised_block_rmse: Mapping[str, Estimate]
    cramer_rao: float
    accuracy: Estimate
    true_accuracy: Estimate
    training_excess: Estimate  # over the truth's log-likelihood, in nats per observation
    heldout_excess: Estimate
    heldout: Estimate  # nats per observation
    elbo: Estimate  # nats; like `used_states`, only for variational fits
    used_states: Estimate
    coverage: Estimate
    traced: int
    fell: int
    largest_fall: float
    fall_tolerance: float
    min_q_gain: float
    max_q_shortfall: float
    score_error: float
    precision: str
    iterations: Spread
    seconds: Spread
    seconds_per_iteration: Spread
    n_parameters: float
    metrics: Mapping[str, Estimate]  # the mean of each of the user's measures that has a value
    index: np.ndarray  # of the attempted fits in `Study.trials`

    @property
    def shows_the_cap(self) -> bool:
        """Whether the figures reflect the study's own `max_iter` more than the backend."""
        return self.mode == "matched" and self.capped > 0


def summarise(study: Study) -> list[Performance]:
    """In the order of the cells, then of the backends."""
    fits = study.fits
    measured = fits.select_dtypes(["number", "boolean"]).astype(float)
    measured = measured.assign(**fits.filter(regex=f"^{METRIC}").astype(float)).where(fits.ok)
    sound = measured.log_likelihood.mask(fits.has_collapsed)
    measured = measured.assign(
        training_excess=(sound - measured.true_log_likelihood) / measured.n_observations,
        heldout_excess=measured.heldout
        - measured.true_heldout_log_likelihood / measured.heldout_observations,
    )
    columns = {name: measured[name].to_numpy() for name in measured}
    columns |= {name: fits[name].to_numpy(float) for name in _AUDIT}
    columns["precision"] = fits.precision.fillna("").to_numpy()
    labels = ("scenario", "cell", "backend", "mode", "n_observations", "ok", "reached", "alone")
    columns |= {name: fits[name].to_numpy() for name in (*labels, "cut_short", "has_collapsed")}
    columns["index"] = fits.index.to_numpy()
    groups = fits.groupby(["cell", "backend"]).indices
    return [
        _performance({name: column[groups[cell, backend]] for name, column in columns.items()})
        for cell in pd.unique(fits.cell)
        for backend in study.entrants
        if (cell, backend) in groups
    ]


def _performance(rows: Mapping[str, np.ndarray]) -> Performance:
    def known(name: str) -> np.ndarray:
        return rows[name][~np.isnan(rows[name])]

    def blocks(prefix: str) -> dict[str, Estimate]:
        errors = {name: known(name) for name in rows if name.startswith(prefix)}
        return {n.removeprefix(prefix): statistics.rmse(e) for n, e in errors.items() if len(e)}

    metrics = {name.removeprefix(METRIC): known(name) for name in rows if name.startswith(METRIC)}
    covered = ~np.isnan(rows["coverage"])
    return Performance(
        scenario=rows["scenario"][0],
        cell=rows["cell"][0],
        backend=rows["backend"][0],
        mode=rows["mode"][0],
        n_observations=float(rows["n_observations"].mean()),
        attempted=len(rows["ok"]),
        finished=int(rows["ok"].sum()),
        converged=int(known("converged").sum()),
        capped=int(rows["cut_short"].sum()),
        collapsed=int(rows["has_collapsed"].sum()),
        reached=statistics.UNKNOWN if rows["alone"].all() else statistics.rate(rows["reached"]),
        rmse=statistics.rmse(known("parameter_error")),
        supervised_rmse=statistics.rmse(known("supervised_error")),
        block_rmse=blocks("error_"),
        supervised_block_rmse=blocks("supervised_error_"),
        cramer_rao=statistics.rmse(known("cramer_rao")).value,
        accuracy=statistics.mean(known("accuracy")),
        true_accuracy=statistics.mean(known("true_accuracy")),
        training_excess=statistics.mean(known("training_excess")),
        heldout_excess=statistics.mean(known("heldout_excess")),
        heldout=statistics.mean(known("heldout")),
        elbo=statistics.mean(known("elbo")),
        used_states=statistics.mean(known("used_states")),
        coverage=statistics.weighted_mean(rows["coverage"][covered], rows["n_intervals"][covered]),
        traced=len(known("n_falls")),
        fell=int((rows["n_falls"] > 0).sum()),
        largest_fall=np.fmax.reduce(rows["largest_fall"]),
        fall_tolerance=np.fmax.reduce(rows["fall_tolerance"]),
        min_q_gain=np.fmin.reduce(rows["min_q_gain"]),
        max_q_shortfall=np.fmax.reduce(rows["max_q_shortfall"]),
        score_error=np.fmax.reduce(rows["score_error"]),
        precision=rows["precision"].max(),
        iterations=spread(known("n_iter")),
        seconds=spread(known("seconds")),
        seconds_per_iteration=spread(known("seconds_per_iteration")),
        n_parameters=statistics.mean(known("n_parameters")).value,
        metrics={name: statistics.mean(values) for name, values in metrics.items() if len(values)},
        index=rows["index"],
    )


def by_cell(performances: list[Performance]) -> dict[str, list[Performance]]:
    cells: dict[str, list[Performance]] = {}
    for performance in performances:
        cells.setdefault(performance.cell, []).append(performance)
    return cells

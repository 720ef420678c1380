"""How sure a fit's parameters are, and how well a model describes the data."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from emlab.analysis.decoding import Decoding
from emlab.diagnostics.entries import Entries
from emlab.diagnostics.intervals import summary_table
from emlab.diagnostics.residuals import residuals_of
from emlab.diagnostics.table import naming_columns
from emlab.driver.problem import ModelProblem
from emlab.models import Model

RESIDUAL_ROWS = 100_000  # More would show nothing that these do not.
_MAX_WORK = 2e10  # Roughly the multiplications that standard errors and profiles may take.
_OVERHEAD = 5e5  # What an update costs besides, in the same units.
_TIED_UPDATE = 10  # How many ordinary updates one of a stationary chain's profile costs.


@dataclass(frozen=True)
class Diagnosis:
    estimates: pd.DataFrame  # as `Fit.summary` gives them, or without errors only their values
    notes: tuple[str, ...]  # on the errors, or their absence
    residuals: np.ndarray  # (n, D), of the first n rows
    lengths: np.ndarray  # of the sequences among those rows

    @property
    def has_errors(self) -> bool:
        return "std_error" in self.estimates

    def autocorrelation(self, column: int) -> tuple[float, int]:
        """The correlation of successive residuals within sequences, and the number of pairs."""
        values = self.residuals[:, column]
        paired = np.isfinite(values[1:]) & np.isfinite(values[:-1])
        paired[np.cumsum(self.lengths)[:-1] - 1] = False
        before, after = values[:-1][paired], values[1:][paired]
        if len(before) < 3 or not before.std() * after.std():
            return np.nan, len(before)
        return float(np.corrcoef(before, after)[0, 1]), len(before)


def diagnose(decoding: Decoding) -> Diagnosis:
    ends = np.unique(np.minimum(np.cumsum(decoding.table.lengths), RESIDUAL_ROWS))
    lengths = np.diff(ends, prepend=0)
    return Diagnosis(*_summary(decoding), _residuals(decoding, ends[-1]), lengths)


def _residuals(decoding: Decoding, n_rows: int) -> np.ndarray:
    """Those of the table's first rows. Known states play no part in them."""
    model = decoding.named.model
    steps = model.prepare(decoding.data.evolve(states=None))
    n_steps = steps.data.in_given_order(np.arange(len(steps)))[n_rows - 1] + 1
    first = steps.take(np.arange(n_steps))
    residuals = np.full(steps.values.shape, np.nan)
    given = first.data.at_given_rows(np.arange(n_steps))
    residuals[given] = residuals_of(model, first, "forecast", 0)
    return np.asarray(steps.data.present(residuals, fill=np.nan))[:n_rows]


def _values(model: Model) -> pd.DataFrame:
    entries = Entries(model)
    return pd.DataFrame({"estimate": entries.values} | naming_columns(model), entries.names())


def _summary(decoding: Decoding) -> tuple[pd.DataFrame, tuple[str, ...]]:
    if (fit := decoding.fit) is None:
        return _values(decoding.named.model), ()
    (rows, width), states = decoding.table.x.shape, fit.model.n_states
    terms = sum(len(design.terms) for design in fit.model.designs) + fit.model.emission.lags * width
    e_steps = _MAX_WORK / (rows * states * (states + width) * (1 + terms) + _OVERHEAD)
    if fit.n_parameters > min(2000, e_steps):
        return _values(fit.model), (
            f"Standard errors of {fit.n_parameters:,} parameters on {rows:,} rows would take "
            "long, and were left out. In Python, emlab.summarize computes them.",
        )
    assert isinstance(fit.problem, ModelProblem)
    for_profiles = e_steps - fit.n_parameters
    if fit.solution.dynamics.derived:
        for_profiles /= _TIED_UPDATE
    summary = summary_table(fit.problem, fit.solution, fit.initial, profile_e_steps=for_profiles)
    return summary, tuple(summary.attrs.get("notes", ()))

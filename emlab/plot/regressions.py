"""Each state's regression curve against a covariate, with pointwise confidence bands."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from emlab.compute.arrays import Array, Floats
from emlab.family import Emission
from emlab.family.layers import layers_of
from emlab.family.naming import emission_names
from emlab.fitting.fit import Fit
from emlab.glm import Regressors
from emlab.models import Model
from emlab.plot import canvas
from emlab.plot.covariates import check_fit, curves, rug, state_lines
from emlab.plot.observations import column_of
from emlab.plot.sweep import Sweep, covariates_of

_LIMITS = {
    "gaussian": (-math.inf, math.inf),
    "student_t": (-math.inf, math.inf),
    "bernoulli": (0.0, 1.0),
    "categorical": (0.0, 1.0),
}


def regression_curves(
    fit: Fit[Any],
    covariate: str | None = None,
    at: Any = None,
    level: float | None = 0.95,
    column: Any = 0,
    symbol: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Each state's mean of a column against a covariate, or against a lag such as "lag1".

    Other inputs are held as in `transition_curves`. If there are none, the rows are drawn too, by
    Viterbi state. A categorical column has the probability of `symbol`, by default its last.
    """
    check_fit(fit)
    data = fit.data.counted()
    position, name = column_of(None, data.data, column)
    regression, own_column = _describing(fit.model.emission, position)
    if (inputs := fit.model.emission.inputs_of(position, data.encoded.inputs)) is None:
        raise ValueError(
            f'this fit has no regression for {name}; fit with regression="~ x" or lags'
        )
    needed = ~np.isnan(data.values[:, position])
    others = _other_inputs(regression, inputs.take(needed), fit.model, position - own_column)
    columns = covariates_of(regression.design, data.data, needed) | others
    sweep = Sweep.of(columns, regression.design.categories, covariate, at)
    swept, code = _inputs_at(regression, sweep, list(others)), _code(regression, symbol)

    def means(model: Model) -> Floats:
        plain = _describing(model.emission, position)[0].at_each(swept)
        values = plain.mean()[:, own_column] if code is None else plain.probabilities[:, code]
        return values.reshape(-1, model.n_states)

    limits = _LIMITS.get(regression.regression_of, (0.0, math.inf))
    ax = curves(fit, sweep, means, state_lines(fit), level, limits, ax)
    if len(columns) == 1 and code is None and not sweep.is_discrete:
        path = fit.maximum.scored_path(data)[1]
        _scatter(ax, sweep.observed, data.values[needed, position], path[needed])
    else:
        rug(ax, sweep)
    if code is not None:
        name = f"probability that {name} is {regression.labels_of(0)[code]}"
    elif _has_mass(fit.model.emission, position):
        name = f"{name}, apart from its point mass"
    return canvas.label(ax, sweep.covariate, name)


def _describing(emission: Emission, column: int) -> tuple[Any, int]:
    return layers_of(emission, column)[-1]


def _has_mass(emission: Emission, column: int) -> bool:
    return any(layer.name == "inflated" for layer, _ in layers_of(emission, column))


def _other_inputs(
    regression: Any, inputs: Regressors, model: Model, first: int
) -> dict[str, Array]:
    """The lags and then any exposure, by name. The regression's columns begin at `first`."""
    columns = model.columns and model.columns[first : first + regression.n_features]
    terms = emission_names(regression, columns)["coefficients"].axes[-1].names or ()
    matrix = inputs.rows[:, : len(terms)] @ inputs.basis.triangle
    others = dict(list(zip(terms, matrix.T, strict=True))[len(regression.design.terms) :])
    if regression.exposure:
        others[regression.exposure] = np.exp(inputs.rows[:, -1])
    return others


def _inputs_at(regression: Any, sweep: Sweep, others: list[str]) -> Regressors:
    """The regression's inputs at each point of the sweep."""
    rest, count = sweep.frame[others].to_numpy(float), len(regression.terms)
    matrix = np.hstack([regression.design.matrix(sweep.rows), rest])
    inputs = Regressors.of(matrix[:, :count], regression.terms)
    return inputs._replace(rows=np.hstack([inputs.rows, np.log(matrix[:, count:])]))


def _code(regression: Any, symbol: Any) -> int | None:
    """The symbol's number; None if the column holds numbers."""
    symbols = regression.labels_of(0) or ()
    if symbol is None:
        return len(symbols) - 1 if symbols else None
    if symbol not in symbols:
        choices = f"choose one of {list(symbols[:12])}" if symbols else "this column has none"
        raise ValueError(f"symbol is {symbol!r}; {choices}")
    return symbols.index(symbol)


def _scatter(ax: Axes, x: Floats, y: Floats, path: Array) -> None:
    shown = canvas.evenly(len(x), canvas.POINTS)
    for k in np.unique(path[shown]).tolist():
        rows = shown[path[shown] == k]
        look: Any = {"color": canvas.colour(k), "markersize": 3, "mew": 0, "alpha": 0.5}
        ax.plot(x[rows], y[rows], canvas.marker(k), zorder=0.5, **look)

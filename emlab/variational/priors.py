"""The prior of a variational fit: defaults in the data's own units, and checks on a user's."""

from collections.abc import Container
from typing import Any

import numpy as np

from emlab.compute.arrays import Array, Floats
from emlab.data.resolution import Resolution
from emlab.data.scale import Scale
from emlab.dynamics import Stationary
from emlab.dynamics.ending import Ending
from emlab.emissions.categorical import Categorical
from emlab.emissions.gaussian import Gaussian
from emlab.emissions.poisson import Poisson
from emlab.models import Model, Prepared
from emlab.parameters.spaces import COVARIANCE, REAL, SIMPLEX
from emlab.variational.posterior import CONJUGATES, factors_of

_MOST_SORTED = 100_000  # Rows. Longer data are thinned evenly before the distinct ones are found.
_MOST_COMPARED = 512  # Distinct rows, of which each is compared with all the others.
_NEIGHBOURS = 1 / 16  # The share of those that count as near a row.


def check_offered(model: Model) -> None:
    """Refuse a model that variational Bayes does not fit here, and say why."""
    if isinstance(model.dynamics, Stationary):
        raise ValueError(
            "method='variational' cannot be stationary: a start that follows from the transitions "
            "has no conjugate prior; leave out one of the two"
        )
    chain = model.dynamics
    if isinstance(chain, Ending) or not all(getattr(chain, n).all() for n in chain.own_spaces()):
        raise ValueError(
            "method='variational' takes no structure or ends: its search empties states and "
            "reroutes the chain round them, which needs a plain chain; leave out one of the two"
        )
    check_conjugate(model)


def check_conjugate(model: Model) -> None:
    """Refuse a model that has parameters without a conjugate prior."""
    if type(model.dynamics) not in CONJUGATES or model.emission.designs or model.emission.lags:
        raise ValueError(
            "method='variational' takes a plain chain or mixture, with no covariates, lags or "
            "ends, which have no conjugate prior here; leave out the method or those"
        )
    for _, factor in factors_of(model):
        if type(factor) not in CONJUGATES:
            raise ValueError(
                "method='variational' needs a conjugate prior, which it has for gaussian, "
                f"categorical and poisson columns but not for {factor.name}; leave the method out"
            )


def columns_of(model: Model) -> list[tuple[str, Any, slice]]:
    """The emission or each of its parts, with its prefix and the columns that it describes."""
    parts, first = [], 0
    for prefix, part in factors_of(model)[1:]:
        parts.append((prefix, part, slice(first, first + part.n_features)))
        first += part.n_features
    return parts


def default_prior(
    blank: Model, data: Prepared, named: Container[str] = (), whole_wishart: bool = False
) -> dict[str, Any]:
    """Hyperparameters for every block.

    A symbol that never occurs has none, unless it has a label or its part's prefix is in `named`.
    With `whole_wishart` they suit `WishartNormals`, whatever the type of the covariances.
    """
    data = data.counted()
    weights = np.ones(len(data)) if data.weights is None else data.by_row(data.weights)
    # One pseudocount in all for each row of the chain, which lets a spare state fade out.
    chain = blank.dynamics.parameters()
    prior: dict[str, Any] = {n: np.full(b.shape, 1 / blank.n_states) for n, b in chain.items()}
    for prefix, part, span in columns_of(blank):
        values = data.values[:, span].astype(np.float64)
        if isinstance(part, Gaussian):
            own = _for_gaussian(part, values, whole_wishart)
        elif isinstance(part, Poisson):
            own = _for_poisson(part, values, weights)
        else:
            own = _for_symbols(part, values, prefix in named or part.labels is not None)
        prior |= {prefix + name: value for name, value in own.items()}
    return prior


def _for_symbols(blank: Categorical, values: Floats, every_symbol: bool) -> dict[str, Any]:
    """1 / √V for each of V symbols, so that a large alphabet does not outweigh the data."""
    used = ~blank.unused(values)["probabilities"]
    if every_symbol or not used.any():
        used[:] = True
    return {"probabilities": np.tile(used / np.sqrt(used.sum()), (blank.n_states, 1))}


def _for_poisson(blank: Poisson, values: Floats, weights: Floats) -> dict[str, Any]:
    """Half an event, at the rate that the average event saw. The mean would ignore rare bursts."""
    counts = np.nan_to_num(values)
    events, squares = (np.einsum("t,td->d", weights, counts**power) for power in (1, 2))
    typical = np.divide(squares, events, out=np.ones(len(events)), where=events > 0)
    half = np.full(blank.rates.shape, 0.5)
    return {"rates": (half, half / typical)}


def _for_gaussian(blank: Gaussian, values: Floats, whole_wishart: bool) -> dict[str, Any]:
    """States about as wide as a small cluster, whose means may lie anywhere among the data."""
    rows = _distinct_rows(values)
    seen = rows == rows
    n_seen = np.maximum(seen.sum(axis=0), 1)
    centre = np.nansum(rows, axis=0) / n_seen
    overall = np.nansum((rows - centre) ** 2, axis=0) / n_seen
    varies = np.fmax.reduce(rows, 0, initial=-np.inf) > np.fmin.reduce(rows, 0, initial=np.inf)
    overall = np.where(varies, overall, 1.0)  # A constant column has no units of its own.
    shares = _local_shares((rows - centre) / np.sqrt(overall))
    variances = np.maximum(shares * overall, _half_steps(values) ** 2)

    (count, size), kind = blank.means.shape, blank.covariance_type
    if kind == "spherical":
        variances[:] = variances[varies].mean() if varies.any() else 1.0
    # A state at the farthest row is one deviation out, so no state is widened for lying far away.
    beta = variances / np.fmax(np.fmax.reduce((rows - centre) ** 2, 0, initial=0.0), variances)
    if kind in ("full", "tied"):
        # D is the least whole number of degrees of freedom that a Wishart can have.
        beta, dof = beta.min(keepdims=True), np.full((count, 1, 1), float(size))
        scatter = dof * np.diag(variances)
    elif whole_wishart:
        beta, dof = beta.min(keepdims=True), np.full((count, 1), float(size))
        scatter = dof * variances
    else:
        scatter, dof = np.tile(variances, (count, 1)), np.ones((count, size))
    if kind == "tied":
        scatter, dof = scatter[0], dof[0]
    elif kind == "spherical":
        scatter, dof = scatter[:, 0], dof[:, 0]
    means = np.tile(centre, (count, 1)), np.tile(beta, (count, 1))
    return {"means": means, "covariances": (scatter, dof)}


def _thinned(rows: Floats, most: int) -> Floats:
    return rows if len(rows) <= most else rows[np.linspace(0, len(rows) - 1, most).astype(int)]


def _distinct_rows(values: Floats) -> Floats:
    """Each row once, in ascending order, so that ties, weights and the order make no difference."""
    rows = _thinned(values[~np.isnan(values).all(axis=1)], _MOST_SORTED)
    rows = rows[np.lexsort(rows.T[::-1])]
    marked = np.nan_to_num(rows, nan=np.inf)  # NaN equals nothing, not even itself.
    return rows[np.r_[True, (marked[1:] != marked[:-1]).any(axis=1)][: len(rows)]]


def _local_shares(points: Floats) -> Floats:
    """The share (D,) of each standardised column's variance that a small cluster would have.

    It comes from the distances between neighbours, because the whole variance says little about
    states that lie far apart.
    """
    points, size = _thinned(points, _MOST_COMPARED), points.shape[1]
    filled = np.nan_to_num(points)
    # Rounded data have many equal distances, and rounding errors must not choose among them.
    distances = sum(np.subtract.outer(column, column) ** 2 for column in filled.T)
    order = np.argsort(np.float32(distances), axis=1, kind="stable")
    near = order[:, 1 : 1 + max(int(len(points) * _NEIGHBOURS), 3)]
    shares = np.ones(size)
    for d, column in enumerate(points.T):
        squares = (column[near] - column[:, None]) ** 2
        means = np.nansum(squares, axis=1) / np.maximum((squares == squares).sum(axis=1), 1)
        if (means > 0).any():
            # Twice as many neighbours would reach 2 ** (1 / D) times as far.
            shares[d] = min(np.median(means[means > 0]) * 4 ** (1 / size), 1.0)
    return shares


def _half_steps(values: Floats) -> Floats:
    """Half the step (D,) to which each column was rounded; next to nothing if it was not."""
    values = _thinned(values, _MOST_SORTED)
    both = zip(values.T, Scale(values).spread, strict=True)
    return np.array([np.median(Resolution.of(x, None, spread).widths) / 2 for x, spread in both])


def least_deviations(prior: Model, data: Prepared) -> Floats:
    """How narrow (D,) a state may be in each column, given the centre of the prior.

    A state that shrinks onto one value of rounded data gains without limit, and no prior of this
    form outweighs enough ties. So it is held at half the step, unless the prior is narrower still.
    """
    values = data.counted().values
    least = np.zeros(values.shape[1])
    for _, part, span in columns_of(prior):
        if isinstance(part, Gaussian):
            steps = _half_steps(values[:, span].astype(np.float64))
            least[span] = np.minimum(steps, part.deviations().min(axis=0))
    return least


def check_proper(
    blank: Model, blocks: dict[str, Any], unused: dict[str, Array], side: str = "prior"
) -> None:
    """Refuse hyperparameters that are no distribution's, for which there is no bound.

    Only the symbols that are marked `unused` may be ruled out by a concentration of zero.
    """
    spaces = blank.spaces()
    for name, value in blocks.items():
        if spaces[name] is SIMPLEX:
            needs, allowed = "concentrations above zero", (value > 0) | unused.get(name, False)
            is_proper = allowed.all() and value.any(axis=-1).all()
        elif spaces[name] is COVARIANCE:
            least = value[0].shape[-1] - 1
            needs = f"a positive definite scatter and a weight above {least}"
            is_proper = (value[1] > least).all() and _is_positive_definite(value[0])
        elif spaces[name] is REAL:
            needs, is_proper = "a weight above zero", (value[1] > 0).all()
        else:
            needs, is_proper = "two numbers above zero", all((v > 0).all() for v in value)
        if not is_proper:
            raise ValueError(
                f"the {side} of {name} is not a distribution, as variational Bayes needs; "
                f"give it {needs}"
            )


def _is_positive_definite(matrices: Floats) -> bool:
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return False
    return True

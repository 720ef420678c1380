"""Pseudo-residuals: each value's place in its predicted distribution, as a normal score."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from emlab.arguments import Seed
from emlab.compute.arrays import Floats, Ints
from emlab.compute.threads import each
from emlab.diagnostics.normal_scores import upper_score
from emlab.diagnostics.predictions import exact_prediction, fast_prediction
from emlab.diagnostics.tails import Rows, Tail, tails_of
from emlab.family import Emission
from emlab.family.blend import atoms_of, is_circular
from emlab.glm import Regressors
from emlab.models import Model, Prepared

_ACCURACY = 1e-10  # Of a tail's probability, as a share of itself.
_CHUNK = 2**15  # Rows times states that are worked on at once, so that they stay in the cache.


def pseudo_residuals(
    model: Model, x: Any, lengths: Any = None, kind: str = "forecast", seed: Seed = 0
) -> Any:
    """(N, D), each column standard normal if the model is right; NaN where x has no density.

    kind="forecast" predicts a row from those before it, which makes a column's residuals
    independent; kind="ordinary" predicts it from all the others. A discrete value, or one with
    a point mass, is placed at random within its step of the distribution function.
    """
    if not isinstance(model, Model):
        raise ValueError("model must be an HMM or a Mixture; for a fit, call fit.residuals()")
    return residuals_of(model, model.prepare(x, lengths), kind, seed)


def residuals_of(model: Model, data: Prepared, kind: str, seed: Seed) -> Any:
    """`pseudo_residuals` of checked data."""
    if kind not in ("forecast", "ordinary"):
        raise ValueError(f"kind is {kind!r}; choose 'forecast' or 'ordinary'")
    weights, error = fast_prediction(model, data, leave_out=kind == "ordinary")
    # A stream of their own, or simulated data could meet the very numbers that drew them.
    places = _places(model, data, np.random.default_rng(seed).spawn(1)[0])
    scores = _scores(model, data, weights, places)
    if len(doubtful := _doubtful_rows(scores, weights, error)):
        rows = data.by_row(_holds_any(data.offsets, doubtful))
        again = data.take(rows)
        weights = exact_prediction(model, again, leave_out=kind == "ordinary")
        scores[rows] = _scores(model, again, weights, places[rows])
    return data.data.present(scores, "column", fill=np.nan)


def _doubtful_rows(scores: Floats, weights: Floats, error: Any) -> Ints:
    """The rows where that error in the states' probabilities could show in a score.

    That takes both a state that is about as improbable as the error, and a tail that is too.
    """
    if np.max(error, initial=0.0) / _ACCURACY <= weights.min(initial=1.0):
        return np.empty(0, np.int64)
    least = np.broadcast_to(error / _ACCURACY, len(scores))
    farthest = -ndtri(min(least.max(), 0.5))
    rows = np.unique(np.flatnonzero(abs(scores) >= farthest) // scores.shape[1])
    is_far = np.fmax.reduce(abs(scores[rows]), axis=1) >= -ndtri(np.minimum(least[rows], 0.5))
    return rows[is_far & (weights[rows].min(axis=1) < least[rows])]


def _holds_any(offsets: Ints, rows: Ints) -> Any:
    """Which of the sequences with these bounds hold one of the sorted rows."""
    return np.diff(rows.searchsorted(offsets)) > 0


def _places(model: Model, data: Prepared, rng: np.random.Generator) -> Floats:
    """(N, D): where each discrete value lies within its step of the distribution function."""
    places = np.zeros(data.values.shape[::-1])
    for d, column in enumerate(places):
        marginal = model.emission.marginal(d)
        if hasattr(marginal, "pmf") or atoms_of(marginal) or is_circular(marginal):
            rng.random(out=column)
    return places.T


def _scores(model: Model, data: Prepared, weights: Floats, places: Floats) -> Floats:
    """The residuals (N, D) of the data, given the states' probabilities (N, K)."""
    values, inputs = data.values, data.encoded.inputs
    groups = model.emission.given(values)
    if len(groups) == 1:
        return _scores_under(groups[0][1], values, inputs, weights, places)
    scores = np.empty(values.shape)
    for rows, emission in groups:
        own = None if inputs is None else inputs.take(rows)
        scores[rows] = _scores_under(emission, values[rows], own, weights[rows], places[rows])
    return scores


def _scores_under(
    emission: Emission, values: Floats, inputs: Regressors | None, weights: Floats, places: Floats
) -> Floats:
    scores, size = np.empty(values.shape), max(_CHUNK // emission.n_states, 1)
    tails = [
        tails_of(emission, d, values[:, d], places[:, d], inputs) for d in range(len(values.T))
    ]

    def fill(first: int) -> None:
        chunk = slice(first, min(first + size, len(values)))
        for d, tail in enumerate(tails):
            rows: Rows = chunk
            if (missing := np.isnan(values[chunk, d])).any():
                scores[chunk, d], rows = np.nan, first + np.flatnonzero(~missing)
            scores[rows, d] = _normal(tail, weights, rows)

    each(fill, range(0, len(values), size))
    return scores


def _normal(tail: Tail, weights: Floats, rows: Rows) -> Floats:
    """Far tails are summed from their own end, so that an outlier keeps its digits."""
    lower = np.einsum("nk,nk->n", weights[rows], tail(rows, False))
    upper, high = 1 - lower, np.flatnonzero(lower > 0.99)
    far = rows.start + high if isinstance(rows, slice) else rows[high]
    upper[high] = np.einsum("nk,nk->n", weights[far], tail(far, True))
    return np.copysign(upper_score(np.minimum(lower, upper)), lower - upper)

"""statsmodels' MarkovRegression, with its vector of parameters from emlab's models and back.

Its transition matrices are [target, origin, row]. The last regime has no parameters: its
probability is what the others leave, and it is the reference of a logit.
"""

import functools
from typing import Any

import numpy as np

from emlab.backends.extensions import logits_of
from emlab.backends.lags import explained_rows
from emlab.backends.values import Covariates

_LEAST_MOVE = 1e-20  # Its filter raises every transition probability to this.
_LOG_ZERO = -1e5  # Its smoother gives NaN for a log-density of minus infinity.


def build(
    model: Any, x: np.ndarray, lengths: np.ndarray, covariates: Covariates | None, matched: bool
) -> list[Any]:
    """A MarkovRegression for each sequence. A `matched` one begins as `model` does."""
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    emission, matrices = model.emission, covariates.matrices if covariates else {}
    # A plain Gaussian is a regression on the intercept.
    regressors = matrices.get("coefficients", np.ones((len(x), 1)))
    moves = matrices.get("transition.coefficients")
    switching: Any = True
    if covariates and "coefficients" in matrices:
        switching = [term not in emission.shared_terms for term in covariates.terms["coefficients"]]
    explained = np.flatnonzero(explained_rows(lengths, emission.lags))
    sizes = lengths[lengths > 0] - emission.lags
    if covariates and moves is not None and not matched:
        moves = _with_first_row(model, moves, covariates, explained)
    targets = []
    for rows in np.split(explained, np.cumsum(sizes)[:-1]):
        target = (_with_free_start() if matched else MarkovRegression)(
            x.ravel()[rows].astype(np.float64),
            model.n_states,
            trend="n",
            exog=regressors[rows],
            exog_tvtp=None if moves is None else moves[rows],
            switching_exog=switching,
            switching_variance=emission.covariance_type != "tied",
        )
        if matched:
            target.initialize_known(np.full(model.n_states, 1 / model.n_states))
            target.start = model.start
        targets.append(target)
    return targets


def _with_first_row(
    model: Any, moves: np.ndarray, covariates: Covariates, rows: np.ndarray
) -> np.ndarray:
    """The transitions' terms with those of the first of these rows, as its users would give them.

    No move leads into that row, so emlab leaves it as zeros. statsmodels takes its start from it.
    """
    import pandas as pd

    first, moves = rows[:1], moves.copy()
    frame = pd.DataFrame({name: column[first] for name, column in covariates.columns.items()}, [0])
    try:
        moves[first] = model.transition.design.matrix(frame)
    except ValueError:  # Its covariates may be missing, and the next row's are the nearest.
        moves[first] = moves[rows[:2][-1]]
    return moves


def _mean_block(model: Any) -> str:
    return "coefficients" if model.emission.designs else "means"


def to_vector(model: Any, target: Any) -> np.ndarray:
    blocks, k = model.parameters(), model.n_states
    if logits_of(model):
        moves = model.transition.coefficients - model.transition.coefficients[:, -1:]
    else:
        moves = model.transition
    variances = np.broadcast_to(blocks["covariances"].ravel(), k)
    vector = np.empty(target.k_params)
    for i in range(k):
        vector[target.parameters[i, "regime_transition"]] = moves[i, :-1].ravel()
        vector[target.parameters[i, "exog"]] = blocks[_mean_block(model)][i].ravel()
        vector[target.parameters[i, "variance"]] = variances[i]
    return vector


def read_model(like: Any, target: Any, vector: np.ndarray, start: np.ndarray) -> Any:
    shapes, k = {name: block.shape for name, block in like.parameters().items()}, like.n_states

    def by_state(purpose: str) -> np.ndarray:
        return np.array([vector[target.parameters[i, purpose]] for i in range(k)])

    variances = by_state("variance") if target.switching_variance else by_state("variance")[0]
    blocks = {
        "start": start / start.sum(),
        _mean_block(like): by_state("exog").reshape(shapes[_mean_block(like)]),
        "covariances": variances.reshape(shapes["covariances"]),
    }
    if logits_of(like):
        moves = by_state("regime_transition").reshape(k, k - 1, -1)
        blocks["transition.coefficients"] = np.pad(moves, [(0, 0), (0, 1), (0, 0)])
    else:  # What the others leave to the last regime can round to just below 0.
        blocks["transition"] = np.maximum(_first_moves(target, vector).T, 0)
    return like.with_parameters(blocks)


def _first_moves(target: Any, vector: np.ndarray) -> np.ndarray:
    first_row = target.exog_tvtp[:1] if target.tvtp else None
    return target.regime_transition_matrix(vector, first_row)[..., 0]


def own_start(target: Any, vector: np.ndarray) -> np.ndarray:
    """The first row's distribution. It moves its initial probabilities on twice to get there."""
    moves = np.maximum(_first_moves(target, vector), _LEAST_MOVE)
    return moves @ moves @ target.initial_probabilities(vector, moves)


@functools.cache
def _with_free_start() -> Any:
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    class FreeStart(MarkovRegression):
        """A chain whose first row has the distribution `start`, which EM updates."""

        start: np.ndarray

        def _conditional_loglikelihoods(self, params: np.ndarray) -> np.ndarray:
            """Not every start is two moves away from some other, so reweigh the first row."""
            densities = super()._conditional_loglikelihoods(params)  # [state, previous, row]
            log_ratios = np.log(self.start / own_start(self, params))
            densities[:, :, 0] += np.maximum(log_ratios, _LOG_ZERO)[:, None]
            return densities

        def _em_regime_transition(self, result: Any) -> np.ndarray:
            """Its own counts a move into the first row, and divides by visits one row too late."""
            self.start = result.smoothed_marginal_probabilities[:, 0]
            counts = result.smoothed_joint_probabilities[:, :, 1:].sum(axis=2).T
            return (counts / counts.sum(axis=1, keepdims=True))[:, :-1]

    return FreeStart

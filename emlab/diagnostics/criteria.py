"""The sample size, the posterior's entropy and the ELBO of a fit's data."""

from collections.abc import Callable
from typing import Any

import numpy as np

from emlab.chain.logspace import expectation
from emlab.models import Model, Prepared


def count_observations(data: Prepared) -> float:
    """The rows with at least one value, each counted as often as its weight says."""
    seen: Any = np.ones(len(data), bool)
    if data.encoded.missing:
        seen = ~np.isnan(data.values).all(axis=1)
    return float(seen.sum() if data.weights is None else data.by_row(data.weights) @ seen)


def _q_function(model: Model, data: Prepared) -> tuple[float, Callable[[Model], float]]:
    """The model's log-likelihood, and Q(·, model)."""
    data = data.counted()
    expected, gamma = model.expect(data), model.smooth(data)
    if data.weights is not None:
        gamma *= data.by_row(data.weights)[:, None]

    def q(other: Model) -> float:
        emitted = expectation(gamma, data.log_density(other.emission))
        return model.expected_log_path(data, expected.dynamics, other) + emitted

    return expected.log_likelihood, q


def posterior_entropy(model: Model, data: Prepared) -> float:
    """−H(θ, θ), the entropy of the whole hidden path given the data: log P(Y) − Q(θ, θ)."""
    log_likelihood, q = _q_function(model, data)
    return max(log_likelihood - q(model), 0.0)


def elbo(model: Model, successor: Model, data: Prepared) -> float:
    """The bound on the successor's log-likelihood from the model's posterior, by the fast route."""
    log_likelihood, q = _q_function(model, data)
    return log_likelihood + q(successor) - q(model)

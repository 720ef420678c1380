"""The sample size, the posterior's entropy and the ELBO of a fit's data."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from emlab.chain.logspace import expectation
from emlab.compute.arrays import log_or_never
from emlab.models import Model, Observations


def count_observations(data: Observations) -> float:
    """The rows with at least one value, each counted as often as its weight says."""
    seen: Any = np.ones(len(data), bool)
    if data.encoded.missing:
        seen = ~np.isnan(data.encoded.values).all(axis=1)
    return float(seen.sum() if data.weights is None else data.rows_of(data.weights) @ seen)


def _q_function(model: Model, data: Observations) -> tuple[float, Callable[[Model], float]]:
    """The model's log-likelihood, and Q(·, model)."""
    if data.weights is not None and not data.weights.all():
        data = data.select(data.weights > 0)
    expected = model.expect(data)
    gamma = model.smooth(data if data.weights is None else replace(data, weights=None))
    if data.weights is not None:
        gamma *= data.rows_of(data.weights)[:, None]

    def q(other: Model) -> float:
        hidden = (
            expectation(expected.counts(n), log_or_never(getattr(other, n)))
            for n in other.own_kinds()
        )
        return sum(hidden) + expectation(gamma, data.log_density(other.emission))

    return expected.log_likelihood, q


def posterior_entropy(model: Model, data: Observations) -> float:
    """−H(θ, θ), the entropy of the whole hidden path given the data: log P(Y) − Q(θ, θ)."""
    log_likelihood, q = _q_function(model, data)
    return max(log_likelihood - q(model), 0.0)


def elbo(model: Model, successor: Model, data: Observations) -> float:
    """The bound on the successor's log-likelihood from the model's posterior, by the fast route."""
    log_likelihood, q = _q_function(model, data)
    return log_likelihood + q(successor) - q(model)

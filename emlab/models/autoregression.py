"""Forecasts of a switching autoregression, in which a row depends on the whole path before it.

The last rows, newest first, form one vector z, and each step maps it linearly and adds noise. So
its distribution is a mixture with a component for each path. Moments need only one component for
each present state, into which the others are merged. Quantiles need them all, or a sample of them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emlab.compute.arrays import Floats, Ints
from emlab.compute.cached import cached
from emlab.emissions.regression import GaussianRegression
from emlab.emissions.regression.location import Location
from emlab.family import marginals
from emlab.family.blend import mixed_moments
from emlab.family.quantiles import blended_quantile

_MAX_PATHS = 2**14  # Beyond so many, paths are sampled.
_MAX_NUMBERS = 2**22  # Or fewer, if their covariances would hold more numbers than this.


class _Paths(NamedTuple):
    """M components of the distribution of z, which has Z = lags D entries."""

    weights: Floats  # (M,)
    states: Ints  # (M,): the state of the newest row
    means: Floats  # (M, Z)
    covariances: Floats  # (M, Z, Z)

    def take(self, chosen: Ints) -> "_Paths":
        return _Paths._make(field.take(chosen, 0) for field in self)


@dataclass(frozen=True, eq=False)
class Autoregressive:
    """The columns of one emission with lags, over the steps to come."""

    emission: Location
    first: Floats  # (K,): the states' probabilities at the first step
    moves: Callable[[], Iterator[Floats]]  # Gives the matrix (K, K) into each step in turn.
    terms: Floats  # (steps, P): the formula's columns
    last: Floats  # (lags, D): the rows before the first step, newest first

    @cached
    def _companions(self) -> Floats:
        """(K, Z, Z): each state's map from z to the next, apart from covariates and noise."""
        count, size, total = self.emission.n_states, self.emission.n_features, self.last.size
        matrices = np.tile(np.eye(total, k=-size), (count, 1, 1))
        matrices[:, :size] = self.emission.feedback.reshape(count, size, total)
        return matrices

    def _begun(self, copies: int) -> _Paths:
        means = np.tile(self.last.ravel(), (copies, 1))
        covariances = np.zeros((*means.shape, self.last.size))
        return _Paths(np.full(copies, 1 / copies), np.zeros(copies, np.int64), means, covariances)

    def _branched(self, paths: _Paths, step: int, move: Floats) -> _Paths:
        """Each path continued into each state that it can reach, before that row's noise."""
        chances = move.take(paths.states, 0) if step else self.first
        weights = paths.weights[:, None] * chances
        weights /= weights.sum()  # If a sequence can end, it is given that it has not.
        origins, states = np.nonzero(weights)
        means, covariances = paths.means.take(origins, 0), paths.covariances.take(origins, 0)
        for state, companion in enumerate(self._companions):
            own = np.flatnonzero(states == state)
            means[own] = means.take(own, 0) @ companion.T
            # A C Aᵀ as two tall products, which are far quicker than two small ones for each path.
            half = np.tensordot(covariances.take(own, 0), companion, (1, 1))
            covariances[own] = np.tensordot(half, companion, (1, 1))
        added = self.emission.coefficients[:, :, : self.terms.shape[1]] @ self.terms[step]
        means[:, : added.shape[1]] += added.take(states, 0)
        return _Paths(weights[origins, states], states, means, covariances)

    @cached
    def _moments(self) -> tuple[Floats, Floats]:
        """Exact. Noise with no variance leaves none to any later row that it may have reached."""
        noise, size = self.emission.noise, self.emission.n_features
        is_wild = np.isinf(noise.variance())
        if isinstance(self.emission, GaussianRegression):
            matrices = noise.matrices()
        else:
            matrices = np.where(is_wild, 0.0, noise.variance())[:, None] * np.eye(size)
        means, variances = np.empty((2, len(self.terms), size))
        paths, has_been_wild = self._begun(1), False
        for step, move in enumerate(self.moves()):
            paths = self._branched(paths, step, move)
            paths.covariances[:, :size, :size] += matrices[paths.states]
            own = paths.means[:, :size], paths.covariances.diagonal(0, 1, 2)[:, :size]
            mean, variance = mixed_moments(paths.weights[None], *own, noise.angles())
            has_been_wild |= is_wild[paths.states].any()
            means[step], variances[step] = mean, np.inf if has_been_wild else variance
            paths = _merged(paths)
        return means, variances

    def mean(self) -> Floats:
        """(steps, D)."""
        return self._moments[0]

    def variance(self) -> Floats:
        """(steps, D)."""
        return self._moments[1]

    def quantiles(self, levels: list[float]) -> Floats:
        """(levels, steps, D)."""
        found = [
            [[blended_quantile(weights[None], column, q)[0] for column in columns] for q in levels]
            for weights, columns in self._mixtures()
        ]
        return np.array(found).swapaxes(0, 1)

    def _mixtures(self) -> Iterator[tuple[Floats, list[object]]]:
        """For each step, the paths' weights, and each column's distribution along them.

        Normal noise stays normal along a path. Any other is drawn, once its own step is past.
        """
        noise, size, rng = self.emission.noise, self.emission.n_features, np.random.default_rng(0)
        is_normal = isinstance(self.emission, GaussianRegression)
        most = max(min(_MAX_PATHS, _MAX_NUMBERS // self.last.size**2), 256)
        paths = self._begun(1)
        for step, move in enumerate(self.moves()):
            paths = self._branched(paths, step, move)
            centres = paths.means[:, :size]
            if is_normal:
                paths.covariances[:, :size, :size] += noise.matrices().take(paths.states, 0)
                deviations = np.sqrt(paths.covariances.diagonal(0, 1, 2)[:, :size])
                yield paths.weights, list(map(marginals.Normal, centres.T, deviations.T))
                if len(paths.weights) > most:
                    paths = _resampled(paths, most, rng)
            else:
                along = noise.take(paths.states).evolve(means=centres.copy())
                yield paths.weights, [along.marginal(d) for d in range(size)]
                paths = _resampled(paths, most, rng)
                paths.means[:, :size] += noise.sample(paths.states, rng)


def _merged(paths: _Paths) -> _Paths:
    """One component for each state, with the mean and covariance of the paths that end in it."""
    states = np.unique(paths.states)
    shares = (states[:, None] == paths.states) * paths.weights
    weights = shares.sum(axis=1)
    shares /= weights[:, None]
    means = shares @ paths.means
    apart = paths.means - means[states.searchsorted(paths.states)]
    spreads = paths.covariances + apart[:, :, None] * apart[:, None]
    return _Paths(weights, states, means, np.einsum("km,mij->kij", shares, spreads))


def _resampled(paths: _Paths, count: int, rng: np.random.Generator) -> _Paths:
    """A systematic sample, in order of state and newest value, so that it follows both closely."""
    order = np.lexsort((paths.means[:, 0], paths.states))
    mass = paths.weights[order].cumsum()
    chosen = order[mass.searchsorted((np.arange(count) + rng.random()) / count * mass[-1])]
    return paths.take(chosen)._replace(weights=np.full(count, 1 / count))

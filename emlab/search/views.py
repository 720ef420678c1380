"""Views of the data: points (F, N) in which one kind of structure stands out as clusters."""

from functools import cached_property

import numpy as np

from emlab.compute.arrays import Floats

_DIRECTIONS = 32  # The most from which a search for two groups sets out.
_STEPS = 8


class Views:
    """The views of one set of coordinates (N, F), each made when it is first needed."""

    def __init__(self, coordinates: Floats, n_states: int) -> None:
        points = np.ascontiguousarray(coordinates.T)
        seen = points == points
        sums = np.where(seen, points, 0.0).sum(axis=1, keepdims=True)
        centre = sums / np.maximum(seen.sum(axis=1, keepdims=True), 1)
        self.points: Floats = np.where(seen, points - centre, 0.0)  # With zero in the gaps.
        self.rank = max(n_states - 1, 1)  # The dimensions that the states' means can span.

    @cached_property
    def expanded(self) -> Floats:
        """(F + 2, N): the points, a row of ones, and the squared lengths. See `about_centres`."""
        return np.vstack([self.points, np.ones(self.points.shape[1]), (self.points**2).sum(axis=0)])

    @cached_property
    def whitened(self) -> Floats:
        """The principal components, the thinnest first, each with a variance of one."""
        variances, axes = np.linalg.eigh(self.points @ self.points.T / self.points.shape[1])
        varies = variances >= 1e-10 * variances[-1]
        return (axes[:, varies] / np.sqrt(abs(variances[varies]) + 1e-300)).T @ self.points

    @cached_property
    def near(self) -> Floats:
        """Running means of three, which show the states of a sticky chain."""
        return running_mean(self.points)

    @cached_property
    def wide(self) -> Floats:
        """Running means of nine."""
        return running_mean(self.near, 3)

    def eras(self, window: int) -> Floats:
        """The level and the spread over so many rows, which show faint regimes that last long."""
        sums = np.pad(np.vstack([self.points, abs(self.points)]).cumsum(axis=1), ((0, 0), (1, 0)))
        rows = np.arange(self.points.shape[1])
        firsts, ends = (rows - window // 2).clip(0), (rows + window // 2 + 1).clip(0, len(rows))
        return (sums[:, ends] - sums[:, firsts]) / (ends - firsts)

    @cached_property
    def lagged(self) -> Floats:
        """Each observation with the one before and the one after, for a chain that alternates."""
        return np.vstack([1.5 * self.points, _shifted(self.points, 1), _shifted(self.points, -1)])

    @cached_property
    def _lag(self) -> Floats:
        """The correlations between an observation and the one before."""
        return self.whitened[:, 1:] @ self.whitened[:, :-1].T / self.whitened.shape[1]

    @cached_property
    def predictive(self) -> Floats:
        """What each observation predicts of its neighbours, and what they predict of it."""
        white, lag = self.whitened, self._lag
        here = lag.T @ _shifted(white, -1) + lag @ _shifted(white, 1)
        return np.vstack([lag @ white, lag.T @ white, 0.5 * here])

    @cached_property
    def spectral(self) -> Floats:
        """The directions that persist or alternate most from step to step, as vowels do.

        Whitening puts rare symbols far out, so they are drawn in again.
        """
        correlations, directions = np.linalg.eigh(self._lag + self._lag.T)
        strongest = np.argsort(-abs(correlations))[: self.rank]
        return np.tanh(2 * directions[:, strongest].T @ self.whitened)

    @cached_property
    def bimodal(self) -> Floats:
        """The directions along which the rows look most like two groups, however thin.

        Kurtosis less squared skewness is 3 for a normal, and has its least value, 1, for two points
        of any weights. Newton's steps on it, as in FastICA, set out from the principal components.
        """
        white = self.whitened
        directions = np.eye(len(white))[:_DIRECTIONS]
        visited, indices = [], []
        for _ in range(_STEPS):
            along = directions @ white
            squares = along * along
            cubes = squares * along
            skewness = cubes.mean(axis=1, keepdims=True)
            visited.append(directions)
            indices.append((squares * squares).mean(axis=1) - skewness[:, 0] ** 2)
            slope = (cubes - 1.5 * skewness * squares) @ white.T / white.shape[1]
            directions = 3 * directions - slope
            directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-300
        candidates, index = np.vstack(visited), np.concatenate(indices)
        ranked, chosen = np.argsort(index), list[int]()
        while len(ranked) and len(chosen) < self.rank:
            chosen.append(ranked[0])
            ranked = ranked[abs(candidates[ranked] @ candidates[ranked[0]]) < 0.7]
        # Some directions look a little bimodal by chance, and must not count as much as a real one.
        weights = np.maximum(3 - index[chosen], 0.1) ** 2
        return weights[:, None] * candidates[chosen] @ white


def about_centres(centres: Floats) -> Floats:
    """(F + 2, C), whose product with `Views.expanded` is the squared distances to centres."""
    return np.vstack([-2 * centres, (centres**2).sum(axis=0), np.ones(centres.shape[1])])


def running_mean(points: Floats, steps: int = 1) -> Floats:
    """The mean of each point and those so many steps before and after it."""
    return (points + _shifted(points, steps) + _shifted(points, -steps)) / 3


def _shifted(points: Floats, steps: int) -> Floats:
    return points.take(np.arange(points.shape[1]) - steps, axis=1, mode="clip")

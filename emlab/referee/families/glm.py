"""The regressions whose Q has no maximum in closed form, so that SciPy searches for it."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import optimize, special, stats

from emlab.referee.families.base import observed
from emlab.referee.families.counts import negative_binomial, poisson
from emlab.referee.families.durations import gamma_density
from emlab.referee.families.regression import Regression

_NUDGE = 1e-5  # Near the cube root of rounding error, where a central difference is at its best.


class Numerical(Regression):
    """A regression whose Q is maximised by BFGS. Its other blocks are above zero."""

    @abstractmethod
    def log_b(self, values: np.ndarray, predictors: np.ndarray, k: int, d: int) -> np.ndarray:
        """The log-density (n,) of column d's values in state k, given its predictors (n, D)."""

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return self._log_density_at(x, self._predictors(x))

    def _log_density_at(self, x: np.ndarray, predictors: np.ndarray) -> np.ndarray:
        """(N, K), given the linear predictors (K, N, D)."""
        values, out = self._split(x)[0], np.zeros((len(x), len(predictors)))
        for d, column in enumerate(values.T):
            seen = observed(column)
            for k, own in enumerate(predictors):
                out[seen, k] += self.log_b(column[seen], own[seen], k, d)
        return out

    def _slopes(self, x: np.ndarray, shares: np.ndarray) -> list[np.ndarray]:
        """The slopes of Σ shares × log b: in the coefficients, then in each other block's logs.

        They are central differences, so that no family's derivative is written down. A term of the
        sum has one row's predictors and one state's parameters, so one nudge serves them all.
        """
        predictors, nudges = self._predictors(x), _NUDGE * self._units()

        def rise(above: np.ndarray, below: np.ndarray) -> np.ndarray:
            return np.where(shares > 0, shares * (above - below) / 2, 0.0)

        by_coefficient = np.zeros(self.coefficients.shape)
        for d, is_nudged in enumerate(np.eye(predictors.shape[2])):
            nudge = (nudges * is_nudged)[:, None]
            sides = (self._log_density_at(x, predictors + sign * nudge) for sign in (1, -1))
            by_coefficient[:, d] = (rise(*sides) / nudges[:, d]).T @ self._split(x)[1]
        slopes = [by_coefficient]
        for name, block in self._other_blocks().items():
            by_log = []
            for is_nudged in np.eye(block[0].size):
                factor = np.exp(_NUDGE * is_nudged).reshape(block[0].shape)
                forms = (replace(self, **{name: block * factor**sign}) for sign in (1, -1))
                sides = (form._log_density_at(x, predictors) for form in forms)
                by_log.append(rise(*sides).sum(axis=0) / _NUDGE)
            slopes.append(np.transpose(by_log))
        return slopes

    def _other_blocks(self) -> dict[str, Any]:
        return {name: block for name, block in self.blocks().items() if name != "coefficients"}

    def _bounds(self, name: str) -> tuple[float, float]:
        """The range of one of the other blocks."""
        return 1e-300, 1e300

    def maximize(self, x: np.ndarray, gamma: np.ndarray) -> Self:
        # Steps are taken in directions that have uncorrelated effects of one size.
        directions, terms = self._directions(), self._split(x)[1]
        effects = np.einsum("qp,kdpf->kdqf", np.linalg.qr(terms, mode="r"), directions)
        effects /= self._units()[:, :, None, None] * np.sqrt(len(x))
        directions = directions @ np.linalg.pinv(
            np.linalg.qr(effects.reshape(-1, effects.shape[3]), mode="r")
        )
        others = self._other_blocks()
        counted, shares = gamma > 0, gamma / gamma.sum()
        start, bounds = np.zeros(directions.shape[3]), [(-50.0, 50.0)] * directions.shape[3]
        for name, block in others.items():
            low, high = self._bounds(name)
            start = np.append(start, np.log(block.clip(low, high)))
            bounds += [(np.log(low), np.log(high))] * block.size
        ends = np.cumsum([directions.shape[3], *(block.size for block in others.values())])

        def moved(point: np.ndarray) -> Any:
            steps, *logs = np.split(point, ends[:-1])
            both = zip(others.items(), logs, strict=True)
            blocks = {name: np.exp(own).reshape(block.shape) for (name, block), own in both}
            return replace(self, coefficients=self.coefficients + directions @ steps, **blocks)

        def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
            """−Q and its gradient."""
            with np.errstate(all="ignore"):
                form = moved(point)
                q = shares[counted] @ form.log_density(x)[counted]
                by_coefficient, *by_logs = form._slopes(x, shares)
                by_step = np.tensordot(by_coefficient, directions, axes=3)
            gradient = np.concatenate([by_step, *map(np.ravel, by_logs)])
            if not np.isfinite([q, *gradient]).all():
                return 1e100, np.zeros(len(point))
            return -float(q), -gradient

        options = {"ftol": 1e-15, "gtol": 1e-9}
        found = optimize.minimize(
            loss, start, method="L-BFGS-B", jac=True, bounds=bounds, options=options
        )
        return moved(found.x)

    def _units(self) -> np.ndarray:
        """A notable change in each linear predictor, (K, D)."""
        return np.ones(self.coefficients.shape[:2])


@dataclass(frozen=True, eq=False)
class StudentTRegression(Numerical):
    scales: np.ndarray
    dof: np.ndarray

    name = "student_t_regression"

    def log_b(self, values: np.ndarray, predictors: np.ndarray, k: int, d: int) -> np.ndarray:
        return stats.t.logpdf(values, self.dof[k], predictors[:, d], self.scales[k, d])

    def _bounds(self, name: str) -> tuple[float, float]:
        if name == "dof":
            return min(self.dof.min(), 0.5), max(self.dof.max(), 1e4)
        return super()._bounds(name)

    def _units(self) -> np.ndarray:
        return self.scales


@dataclass(frozen=True, eq=False)
class PoissonRegression(Numerical):
    name = "poisson_regression"
    is_discrete = True

    def log_b(self, values: np.ndarray, predictors: np.ndarray, k: int, d: int) -> np.ndarray:
        return poisson(values, np.exp(predictors[:, d]))


@dataclass(frozen=True, eq=False)
class NegativeBinomialRegression(Numerical):
    dispersions: np.ndarray

    name = "negative_binomial_regression"
    is_discrete = True

    def log_b(self, values: np.ndarray, predictors: np.ndarray, k: int, d: int) -> np.ndarray:
        return negative_binomial(values, np.exp(predictors[:, d]), self.dispersions[k, d])

    def _bounds(self, name: str) -> tuple[float, float]:
        return 1e-12, 1e10


@dataclass(frozen=True, eq=False)
class GammaRegression(Numerical):
    shapes: np.ndarray

    name = "gamma_regression"

    def log_b(self, values: np.ndarray, predictors: np.ndarray, k: int, d: int) -> np.ndarray:
        shape = self.shapes[k, d]
        return gamma_density(values, shape, shape * np.exp(-predictors[:, d]))


@dataclass(frozen=True, eq=False)
class BernoulliRegression(Numerical):
    name = "bernoulli_regression"

    def log_b(self, values: np.ndarray, predictors: np.ndarray, k: int, d: int) -> np.ndarray:
        return special.log_expit(np.where(values == 1, 1, -1) * predictors[:, d])


@dataclass(frozen=True, eq=False)
class CategoricalRegression(Numerical):
    """Its predictors are the symbols' log-odds against the first."""

    name = "categorical_regression"

    @property
    def n_features(self) -> int:
        return 1

    def log_b(self, values: np.ndarray, predictors: np.ndarray, k: int, d: int) -> np.ndarray:
        return special.log_softmax(predictors, axis=1)[np.arange(len(values)), values.astype(int)]

    def _directions(self) -> np.ndarray:
        directions = super()._directions()
        return directions[..., ~directions[:, 0].any(axis=(0, 1))]

"""The stand-in for a user's family that has no textbook form."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, special


class NoTextbookForm(ValueError):
    """The referee has no way of its own to find this family's density."""


@dataclass(frozen=True, eq=False)
class Marginals:
    """The product of the SciPy distributions that the emission's `marginal` gives.

    Those owe nothing to the emission's own density. Q is maximised numerically, which is slow.
    """

    emission: Any

    has_unique_update = False
    lags = n_inputs = 0

    def __post_init__(self) -> None:
        if self.n_features > 1 and not self.emission.independent_columns:
            raise NoTextbookForm(
                f"The referee cannot judge a {self.emission.name} emission with several columns. "
                "Set independent_columns = True on its class if they are independent given the "
                "state, or else write its textbook form as a subclass of emlab.referee.Family."
            )

    @property
    def n_features(self) -> int:
        return int(self.emission.n_features)

    @property
    def is_discrete(self) -> bool:
        return hasattr(self.emission.marginal(0), "pmf")

    def blocks(self) -> dict[str, np.ndarray]:
        return dict(self.emission.parameters())

    def with_inputs(self, x: np.ndarray, bounds: np.ndarray, covariates: Any) -> np.ndarray:
        return x

    def log_density(self, x: np.ndarray) -> np.ndarray:
        out = np.zeros((len(x), self.emission.n_states))
        for d, column in enumerate(x.T):
            marginal, seen = self.emission.marginal(d), ~np.isnan(column)
            out[seen] += _log_density(marginal, column[seen, None])
        return out

    def maximize(self, x: np.ndarray, gamma: np.ndarray) -> "Marginals":
        counted, shares = gamma > 0, gamma / gamma.sum()

        def loss(steps: np.ndarray) -> float:
            return -float(shares[counted] @ self._moved(steps).log_density(x)[counted])

        size = sum(block.size for block in self.blocks().values())
        found = optimize.minimize(
            loss,
            np.zeros(size),
            method="L-BFGS-B",
            jac="3-point",
            bounds=[(-30, 30)] * size,
            options={"ftol": 1e-14, "gtol": 1e-9},
        )
        return self._moved(found.x)

    def _moved(self, steps: np.ndarray) -> "Marginals":
        """The emission after steps of any size, each on a scale that keeps its entry valid."""
        blocks, spaces, units = self.blocks(), self.emission.spaces(), self.emission.magnitudes()
        ends = np.cumsum([block.size for block in blocks.values()])
        for (name, block), step in zip(blocks.items(), np.split(steps, ends[:-1]), strict=True):
            step, space = step.reshape(block.shape), spaces[name].name
            if space in ("real", "angle"):
                blocks[name] = block + step * units.get(name, 1.0)
            elif space == "unit":
                blocks[name] = special.expit(special.logit(block) + step)
            else:
                blocks[name] = block * np.exp(step)
            if space == "simplex":
                blocks[name] /= blocks[name].sum(axis=-1, keepdims=True)
        return Marginals(self.emission.with_parameters(blocks))


def _log_density(marginal: Any, values: np.ndarray) -> np.ndarray:
    """A marginal has `pmf` or `pdf`. SciPy's also have the logarithm, which cannot underflow."""
    method = "pmf" if hasattr(marginal, "pmf") else "pdf"
    if hasattr(marginal, f"log{method}"):
        return getattr(marginal, f"log{method}")(values)
    with np.errstate(divide="ignore"):
        return np.log(getattr(marginal, method)(values))

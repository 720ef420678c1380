"""hmmlearn's two variational classes. Each hyperparameter has a `*_prior_` and a `*_posterior_`."""

from typing import Any, ClassVar

import numpy as np

from emlab.arguments import generator
from emlab.compute.arrays import Floats
from emlab.data.scale import Scale
from emlab.driver.run import MAX_ITER
from emlab.estimators.discrete import CategoricalHMM
from emlab.estimators.gaussian import GaussianHMM
from emlab.estimators.usable import seed_of
from emlab.estimators.variational_base import (
    CHAIN_STEMS,
    LEAST_DRAWN,
    Arrays,
    VariationalHMM,
    draws_of,
)
from emlab.models import Model, Prepared
from emlab.parameters.priors import hyperparameter, scatter_matrices
from emlab.search.starts import Starter
from emlab.variational.priors import default_prior


class VariationalCategoricalHMM(VariationalHMM, CategoricalHMM):
    """Dirichlet distributions over `startprob_`, `transmat_` and `emissionprob_`."""

    _stems: ClassVar[dict[str, tuple[str, ...]]] = CHAIN_STEMS | {"e": ("emissionprob",)}

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = None,
        transmat_prior: Any = None,
        emissionprob_prior: Any = None,
        n_features: int | None = None,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = MAX_ITER,
        tol: float = 1e-6,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
    ) -> None:
        self._keep(locals())

    def _shapes(self, blank: Model) -> dict[str, tuple[int, ...]]:
        return super()._shapes(blank) | {"emissionprob": blank.parameters()["probabilities"].shape}

    def _defaults(self, blank: Model, data: Prepared) -> Arrays:
        return super()._defaults(blank, data) | {
            "emissionprob": blank.parameters()["probabilities"]
        }

    def _guess(self, letter: str, prior: Arrays, blank: Model, data: Prepared, rng: Any) -> Arrays:
        if letter != "e":
            return super()._guess(letter, prior, blank, data, rng)
        rng, rows = draws_of(self.random_state), prior["emissionprob"]
        drawn = np.array([rng.dirichlet(row) for row in rows]) + LEAST_DRAWN
        return {"emissionprob": drawn * len(data) / len(rows)}

    def _as_blocks(self, arrays: Arrays) -> dict[str, Any]:
        return super()._as_blocks(arrays) | {"probabilities": arrays["emissionprob"]}

    def _as_arrays(self, blocks: dict[str, Any]) -> Arrays:
        return super()._as_arrays(blocks) | {"emissionprob": blocks["probabilities"]}


class VariationalGaussianHMM(VariationalHMM, GaussianHMM):
    """A normal-Wishart distribution for each state: `means_*`, `beta_*`, `scale_*` and `dof_*`."""

    _stems: ClassVar[dict[str, tuple[str, ...]]] = CHAIN_STEMS | {
        "m": ("means", "beta"),
        "c": ("scale", "dof"),
    }

    scale_prior: Any

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "full",
        startprob_prior: Any = None,
        transmat_prior: Any = None,
        means_prior: Any = None,
        beta_prior: Any = None,
        dof_prior: Any = None,
        scale_prior: Any = None,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = MAX_ITER,
        tol: float = 1e-6,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
    ) -> None:
        self._keep(locals())

    @property
    def means_posterior_(self) -> np.ndarray:
        """Another name for `means_`."""
        return self.means_

    @means_posterior_.setter
    def means_posterior_(self, means: Any) -> None:
        self.means_ = means

    def _shapes(self, blank: Model) -> dict[str, tuple[int, ...]]:
        blocks, count = blank.parameters(), blank.n_states
        return super()._shapes(blank) | {
            "means": blocks["means"].shape,
            "beta": (count,),
            "scale": blocks["covariances"].shape,
            "dof": () if self.covariance_type == "tied" else (count,),
        }

    def _argument(self, stem: str, shape: tuple[int, ...]) -> Floats:
        if stem != "scale" or self.covariance_type not in ("full", "tied"):
            return super()._argument(stem, shape)
        matrices = scatter_matrices("scale_prior", self.scale_prior, shape[-1])
        return np.array(hyperparameter("scale_prior", matrices, shape, signed=True))

    def _defaults(self, blank: Model, data: Prepared) -> Arrays:
        """The engine's, but with a whole Wishart's degrees of freedom for every type."""
        return self._as_arrays(default_prior(blank, data, whole_wishart=True))

    def _guess(self, letter: str, prior: Arrays, blank: Model, data: Prepared, rng: Any) -> Arrays:
        """Means from k-means, and states as wide as the data, each with its share of the rows."""
        share = len(data) / blank.n_states
        if letter == "m":
            starter = Starter(blank, data, generator(seed_of(rng)), Scale(data.values))
            means = starter.clustered(starter.views.points).emission.mean()
            return {"means": means, "beta": prior["beta"] + share}
        if letter == "c":
            scatter = share * blank.parameters()["covariances"]
            return {"scale": prior["scale"] + scatter, "dof": np.array(prior["dof"] + share)}
        return super()._guess(letter, prior, blank, data, rng)

    def _as_blocks(self, arrays: Arrays) -> dict[str, Any]:
        means, scale, dof = arrays["means"], arrays["scale"], arrays["dof"]
        if (dof <= means.shape[1] - 1).any():
            raise ValueError(
                f"each dof must be above {means.shape[1] - 1}, one less than n_features"
            )
        return super()._as_blocks(arrays) | {
            "means": (means, arrays["beta"][:, None]),
            "covariances": (scale, dof.reshape(dof.shape + (1,) * (scale.ndim - dof.ndim))),
        }

    def _as_arrays(self, blocks: dict[str, Any]) -> Arrays:
        """Gaps give independent columns weights of their own, of which hmmlearn can hold one."""
        (means, beta), (scatter, weight) = blocks["means"], blocks["covariances"]
        dof = weight.mean(axis=tuple(range(1, weight.ndim)), keepdims=True)
        return super()._as_arrays(blocks) | {
            "means": means,
            "beta": beta.mean(axis=1),
            "scale": scatter * (dof / weight),
            "dof": dof.reshape(() if self.covariance_type == "tied" else -1),
        }

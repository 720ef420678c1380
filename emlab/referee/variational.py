"""The variational bound of any library's fit: log Z − KL(q(θ) ‖ p(θ)).

Z is the forward sum with exp E_q[log term] in place of each term, which is the bound under the best
q(path). A distribution is a dict of hyperparameters, by block:

    start, transition, weights, probabilities    Dirichlet concentrations
    rates          (shape, rate) of a gamma
    means          (m, β): given the precision Λ, the mean is normal about m with precision βΛ
    covariances    (S, ν): Λ is Wishart with ν degrees of freedom and the scale S⁻¹

The parts of an independent emission have prefixes, as in "parts[0].rates". Diagonal variances each
have a Wishart of one dimension, and a spherical one has (D S, D ν).
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from emlab.referee import recursions

Hyperparameters = dict[str, Any]


class Terms(NamedTuple):
    """E[log term] as the recursions take them, and KL(q(θ) ‖ p(θ))."""

    log_start: np.ndarray  # (1, K)
    log_a: np.ndarray  # (1, K, K)
    log_b: np.ndarray  # (N, K)
    bounds: np.ndarray  # where each sequence begins, and the last ends
    divergence: float


def covariance_types_of(model: Any) -> dict[str, str]:
    """That of each Gaussian in a model's emission, by its prefix."""
    parts = model.emission.factors() or [("", model.emission)]
    return {prefix: part.covariance_type for prefix, part in parts if part.name == "gaussian"}


@dataclass(frozen=True, eq=False)
class Variational:
    """A posterior with its prior."""

    posterior: Hyperparameters
    prior: Hyperparameters
    covariance_types: dict[str, str] = field(default_factory=dict)  # By each Gaussian's prefix.
    # As in hmmlearn and scikit-learn: Λ is a whole Wishart matrix, though S is diagonal.
    always_wishart: bool = False

    @classmethod
    def of_emlab(cls, posterior: Any, prior: Any) -> "Variational":
        """From the `posterior` and the `prior` of a fit."""
        types = covariance_types_of(posterior.model)
        return cls(posterior.hyperparameters(), prior.hyperparameters(), types)

    @classmethod
    def of_hmmlearn(cls, fitted: Any) -> "Variational":
        """From a VariationalCategoricalHMM or a VariationalGaussianHMM.

        For Gaussians, its own lower bound leaves out −log(2π) / 2 for each value.
        """

        def read(suffix: str) -> Hyperparameters:
            def get(name: str) -> np.ndarray:
                return np.array(getattr(fitted, f"{name}_{suffix}_"), np.float64)

            chain = {"start": get("startprob"), "transition": get("transmat")}
            if not hasattr(fitted, "covariance_type"):
                return chain | {"probabilities": get("emissionprob")}
            pairs = {"means": ("means", "beta"), "covariances": ("scale", "dof")}
            return chain | {name: (get(a), get(b)) for name, (a, b) in pairs.items()}

        types = {"": getattr(fitted, "covariance_type", "")}
        return cls(read("posterior"), read("prior"), types, always_wishart=True)

    @classmethod
    def of_scikit_learn(cls, fitted: Any) -> "Variational":
        """From a BayesianGaussianMixture. Its own lower bound leaves out every constant."""
        if fitted.weight_concentration_prior_type != "dirichlet_distribution":
            raise ValueError(
                "the referee needs weight_concentration_prior_type='dirichlet_distribution'"
            )
        kind, count, dof = fitted.covariance_type, fitted.n_components, fitted.degrees_of_freedom_
        scatter = (fitted.covariances_.T * dof).T
        posterior = {
            "weights": fitted.weight_concentration_,
            "means": (fitted.means_, fitted.mean_precision_),
            "covariances": (scatter, dof),
        }
        prior = {
            "weights": np.full(count, fitted.weight_concentration_prior_),
            "means": (
                np.tile(fitted.mean_prior_, (count, 1)),
                np.full(count, fitted.mean_precision_prior_),
            ),
            "covariances": (
                np.broadcast_to(fitted.covariance_prior_, scatter.shape),
                np.full(np.shape(dof), fitted.degrees_of_freedom_prior_),
            ),
        }
        return cls(posterior, prior, {"": kind}, always_wishart=True)

    def elbo(self, x: Any, lengths: Any = None, weights: Any = None, states: Any = None) -> float:
        """The bound on log P(x). The arguments are as in `lattice_of`."""
        log_start, log_a, log_b, bounds, divergence = self.terms(x, lengths)
        if states is not None:
            known = np.reshape(states, (-1, 1))
            log_b = np.where((known >= 0) & (known != np.arange(log_b.shape[1])), -np.inf, log_b)
        steps = recursions.forward(log_start, log_a, log_b, bounds)[1]
        if weights is not None:
            steps = steps * np.repeat(weights, np.diff(bounds))
        return float(steps.sum() - divergence)

    def terms(self, x: Any, lengths: Any = None) -> Terms:
        x, q, p = np.asarray(x, np.float64).reshape(len(x), -1), self.posterior, self.prior
        log_b, divergence = self._emission(x)
        if "weights" in q:  # Each row is a sequence that makes no move.
            lengths, log_a, of_moves = np.ones(len(x), int), np.zeros((log_b.shape[1],) * 2), 0.0
            log_start, of_start = _dirichlet(q["weights"], p["weights"])
        else:
            lengths = [len(x)] if lengths is None else lengths
            log_a, of_moves = _dirichlet(q["transition"], p["transition"])
            log_start, of_start = _dirichlet(q["start"], p["start"])
        log_b, bounds = np.ascontiguousarray(log_b), np.cumsum(np.r_[0, lengths])
        return Terms(log_start[None], log_a[None], log_b, bounds, divergence + of_start + of_moves)

    def parts(self, x: np.ndarray) -> Iterator[tuple[str, str, np.ndarray]]:
        """For each part of the emission: its prefix, its first block's name, and its columns."""
        first = 0
        for block, prior in self.prior.items():
            name = block.rpartition(".")[2]
            if name in ("probabilities", "rates", "means"):
                size = 1 if name == "probabilities" else prior[0].shape[1]
                yield block.removesuffix(name), name, x[:, first : first + size]
                first += size

    def normal_wisharts(
        self, prefix: str
    ) -> Iterator[tuple[int, list[int], "NormalWishart", "NormalWishart"]]:
        """Each state and group of a Gaussian's columns, with their posterior and their prior.

        Columns that share a precision matrix are a group, and groups are independent.
        """
        kind, (count, size) = self.covariance_types[prefix], self.prior[prefix + "means"][0].shape
        is_whole = self.always_wishart or kind in ("full", "tied")
        groups = [list(range(size))] if is_whole else [[d] for d in range(size)]
        for k in range(count):
            for group in groups:
                q, p = (
                    NormalWishart.of(side, prefix, kind, k, group)
                    for side in (self.posterior, self.prior)
                )
                yield k, group, q, p

    def _emission(self, x: np.ndarray) -> tuple[np.ndarray, float]:
        """E[log b] (N, K), and the divergence of all the emission's blocks."""
        terms = []
        for prefix, name, own in self.parts(x):
            if name == "means":
                terms.append(self._gaussian(own, prefix))
            else:
                q, p = self.posterior[prefix + name], self.prior[prefix + name]
                terms.append((_poisson if name == "rates" else _symbols)(own, q, p))
        return np.sum([log_b for log_b, _ in terms], axis=0), sum(kl for _, kl in terms)

    def _gaussian(self, x: np.ndarray, prefix: str) -> tuple[np.ndarray, float]:
        kind, count = self.covariance_types[prefix], len(self.prior[prefix + "means"][0])
        log_b, divergence = np.zeros((len(x), count)), 0.0
        for k, group, q, p in self.normal_wisharts(prefix):
            log_b[:, k] += q.expected_log_density(x[:, group])
            divergence += q.divergence_of_mean(p)
            # A precision that the states or the columns share is counted once.
            if not ((kind == "tied" and k) or (kind == "spherical" and group[0])):
                divergence += q.divergence_of_precision(p)
        return log_b, divergence


def _dirichlet(q: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, float]:
    """E[log probability] in the shape of q, and the divergence of all its rows."""
    logs = special.digamma(q) - special.digamma(q.sum(axis=-1, keepdims=True))
    divergence = 0.0
    for row in np.ndindex(q.shape[:-1]):
        possible = p[row] > 0
        own, its = q[row][possible], p[row][possible]
        log_beta = special.gammaln(its).sum() - special.gammaln(its.sum())
        cross_entropy = log_beta - (its - 1) @ logs[row][possible]
        divergence += cross_entropy - stats.dirichlet(own).entropy()
    return logs, divergence


def _symbols(x: np.ndarray, q: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, float]:
    logs, divergence = _dirichlet(q, p)
    codes = np.nan_to_num(x[:, 0]).astype(int)
    return np.where(np.isnan(x), 0.0, logs.T[codes]), divergence


def _poisson(x: np.ndarray, q: Any, p: Any) -> tuple[np.ndarray, float]:
    (shape, rate), (prior_shape, prior_rate) = q, p
    mean, mean_log, counts = shape / rate, special.digamma(shape) - np.log(rate), x[:, None]
    log_b = np.nansum(counts * mean_log - mean - special.gammaln(counts + 1), axis=2)
    constant = prior_shape * np.log(prior_rate) - special.gammaln(prior_shape)
    log_prior = constant + (prior_shape - 1) * mean_log - prior_rate * mean
    return log_b, -(stats.gamma(shape, scale=1 / rate).entropy() + log_prior).sum()


@dataclass(frozen=True)
class NormalWishart:
    """One state's distribution over the mean and the precision of a group of columns."""

    mean: np.ndarray
    beta: float
    scatter: np.ndarray
    dof: float

    @classmethod
    def of(
        cls, side: Hyperparameters, prefix: str, kind: str, k: int, group: list[int]
    ) -> "NormalWishart":
        (means, beta), (scatter, dof) = side[prefix + "means"], side[prefix + "covariances"]
        size = means.shape[1]
        if kind != "tied":
            scatter, dof = scatter[k], dof[k]
        if kind in ("diag", "spherical"):
            scatter = scatter * np.eye(size)
        beta, dof = (np.broadcast_to(np.ravel(v), size)[group[0]] for v in (beta[k], dof))
        repeats = size / len(group) if kind == "spherical" else 1
        return cls(means[k, group], beta, repeats * scatter[np.ix_(group, group)], repeats * dof)

    @property
    def precision(self) -> np.ndarray:
        """E[Λ]."""
        return self.dof * np.linalg.inv(self.scatter)

    @property
    def covariance(self) -> np.ndarray:
        """E[Λ]⁻¹."""
        return self.scatter / self.dof

    @property
    def log_determinant(self) -> float:
        """E[log |Λ|]."""
        halves = (self.dof - np.arange(len(self.mean))) / 2
        return special.digamma(halves).sum() - np.linalg.slogdet(self.scatter / 2)[1]

    def expected_log_density(self, x: np.ndarray) -> np.ndarray:
        """(N,), with gaps integrated out of exp E[log b]; zero for a row that is missing whole."""
        doubt = (self.log_determinant - np.linalg.slogdet(self.precision)[1]) / 2
        doubt -= len(self.mean) / self.beta / 2
        out, seen, covariance = np.zeros(len(x)), ~np.isnan(x), self.covariance
        # Sorting all the rows to find one pattern would take longer than the densities.
        for pattern in seen[:1] if seen.all() else np.unique(seen[seen.any(axis=1)], axis=0):
            rows = (seen == pattern).all(axis=1)
            root = np.linalg.cholesky(covariance[np.ix_(pattern, pattern)])
            normal = stats.multivariate_normal(
                self.mean[pattern], stats.Covariance.from_cholesky(root)
            )
            out[rows] = normal.logpdf(x[np.ix_(rows, pattern)]) + doubt
        return out

    def divergence_of_mean(self, prior: "NormalWishart") -> float:
        """That of the mean given Λ, averaged over Λ."""
        shift, ratio = self.mean - prior.mean, prior.beta / self.beta
        distance = prior.beta * shift @ self.precision @ shift
        return (len(shift) * (ratio - 1 - np.log(ratio)) + distance) / 2

    def divergence_of_precision(self, prior: "NormalWishart") -> float:
        size = len(self.mean)
        log_prior = (
            prior.dof / 2 * np.linalg.slogdet(prior.scatter / 2)[1]
            - special.multigammaln(prior.dof / 2, size)
            + (prior.dof - size - 1) / 2 * self.log_determinant
            - np.trace(prior.scatter @ self.precision) / 2
        )
        return -stats.wishart(self.dof, np.linalg.inv(self.scatter)).entropy() - log_prior

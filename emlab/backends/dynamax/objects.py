"""dynamax's HMMs and their compiled operations, with parameters from emlab's models and back."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from emlab.backends.conversion import covariances, emission_named, probabilities
from emlab.backends.extensions import plain_name
from emlab.backends.lags import explained_rows
from emlab.backends.support import family_of
from emlab.backends.values import Covariates
from emlab.models import HMM, Model

CLASSES = {
    "categorical": "CategoricalHMM",
    "bernoulli": "BernoulliHMM",
    "multinomial": "MultinomialHMM",
    "poisson": "PoissonHMM",
    "gamma": "GammaHMM",
    "gaussian/full": "GaussianHMM",
    "gaussian/diag": "DiagonalGaussianHMM",
    "gaussian/spherical": "SphericalGaussianHMM",
    "gaussian/tied": "SharedCovarianceGaussianHMM",
    "mixture/gaussian/full": "GaussianMixtureHMM",
    "mixture/gaussian/diag": "DiagonalGaussianMixtureHMM",
}
# Each has a bias, which is the intercept, and weights for its inputs, which are the other terms.
REGRESSIONS = {
    "gaussian_regression": "LinearRegressionHMM",
    "autoregression": "LinearAutoregressiveHMM",
    "bernoulli_regression": "LogisticRegressionHMM",
    "categorical_regression": "CategoricalRegressionHMM",
}
_FLAT = {"float64": 1 + 1e-12, "float32": 1 + 2e-7}  # a concentration of exactly 1 gives NaN

Sizes = tuple[int, ...]  # the leading arguments of a class, the number of states first


def kind_of(emission: Any) -> str:
    """The key of an emission's class in `CLASSES` or `REGRESSIONS`, if dynamax has one."""
    if not emission.designs:
        return family_of(emission)
    only_lags = emission.lags and len(emission.design.terms) == 1
    return "autoregression" if only_lags else emission.name


def sizes_of(emission: Any) -> Sizes:
    k, d = emission.n_states, emission.n_features
    if kind_of(emission) == "autoregression":
        return k, d, emission.lags
    match emission.name:
        case "gaussian_regression":
            return k, emission.coefficients.shape[2] - 1, d
        case "bernoulli_regression":
            return k, emission.coefficients.shape[2] - 1
        case "categorical_regression":
            return k, emission.coefficients.shape[1], emission.coefficients.shape[2] - 1
        case "categorical":
            return k, 1, emission.probabilities.shape[1]
        case "multinomial":
            return k, 1, d, int(emission.n_trials)
        case "gamma":
            return (k,)
        case "mixture":
            return k, emission.mixing.shape[1], d
    return k, d


def _flat_priors(family: str, sizes: Sizes, one: float) -> dict[str, float]:
    """The hyperparameters under which the posterior's mode is the maximum-likelihood estimate."""
    k, d = sizes[0], sizes[-1]
    priors: dict[str, dict[str, float]] = {
        "categorical": {"concentration": one},
        "multinomial": {"concentration": one},
        "bernoulli": {"concentration0": one, "concentration1": one},
        "poisson": {"concentration": one, "rate": 0},
        "gaussian/full": {"concentration": 0, "scale": 0, "extra_df": -(2 * d + 2)},
        "gaussian/tied": {"concentration": 0, "scale": 0, "extra_df": -(2 * d + k + 1)},
        "gaussian/diag": {"mean_concentration": 0, "scale": 0, "concentration": -1.5},
        "mixture/gaussian/full": {"mean_concentration": 0, "scale": 0, "extra_df": -(2 * d + 2)},
        "mixture/gaussian/diag": {"mean_concentration": 0, "scale": 0, "shape": -1.5},
    }
    chain = ["initial_probs", "transition_matrix"]
    chain += ["emission_weights"] if family.startswith("mixture") else []
    return {
        **{f"{block}_concentration": one for block in chain},
        **{f"emission_prior_{key}": float(value) for key, value in priors.get(family, {}).items()},
    }


def _emission_fields(emission: Any) -> list[np.ndarray]:
    """The fields of dynamax's emission parameters in its order, though not yet in its shapes."""
    if emission.designs:
        spread = [emission.covariances] if emission.name == "gaussian_regression" else []
        return [emission.coefficients[..., 1:], emission.coefficients[..., 0], *spread]
    if emission.name == "mixture":
        return [emission.mixing, *_emission_fields(emission.components)]
    if emission.name == "gaussian":
        matrices = emission.covariance_type in ("full", "tied")
        return [emission.means, emission.covariances if matrices else emission.covariances**0.5]
    if emission.name == "gamma":
        return [emission.shapes, emission.rates]
    return [emission.rates if emission.name == "poisson" else emission.probabilities]


def _read_emission(like: Any, fields: list[np.ndarray]) -> Any:
    fields = [f.reshape(ours.shape) for f, ours in zip(fields, _emission_fields(like), strict=True)]
    if like.designs:
        return _read_regression(like, *fields)
    match like.name:
        case "mixture":
            components = _read_emission(like.components, fields[1:])
            return emission_named("mixture", probabilities(fields[0]), components)
        case "gaussian":
            kind = like.covariance_type
            spread = covariances(fields[1], kind)
            spread = spread if kind in ("full", "tied") else spread**2
            return emission_named("gaussian", fields[0], spread, kind)
        case "categorical":
            return emission_named("categorical", probabilities(fields[0]))
        case "multinomial":
            return emission_named("multinomial", probabilities(fields[0]), like.n_trials)
    return emission_named(like.name, *fields)


def _read_regression(like: Any, weights: np.ndarray, biases: np.ndarray, *spread: Any) -> Any:
    coefficients = np.concatenate([biases[..., None], weights], axis=2).astype(np.float64)
    if like.name == "categorical_regression":  # Its logits have no reference.
        coefficients -= coefficients[:, :1].copy()
    blocks = {"covariances": covariances(spread[0], like.covariance_type)} if spread else {}
    return like.with_parameters({"coefficients": coefficients} | blocks)


def read_model(like: Model, params: Any) -> HMM:
    return HMM(
        probabilities(params.initial.probs),
        probabilities(params.transitions.transition_matrix),
        _read_emission(like.emission, [np.asarray(block) for block in params.emissions]),
    )


@dataclass(frozen=True)
class Compiled:
    """A dynamax model and its jitted operations, which take (params, batch, ...).

    A batch is the observations and the inputs, or None, each with a first axis of sequences.
    """

    hmm: Any
    layout: Any  # the parameters' tree and shapes
    operations: dict[str, Callable[..., Any]]

    def params(self, model: Any) -> Any:
        import jax

        blocks = [model.start, model.transition, *_emission_fields(model.emission)]
        leaves, tree = jax.tree.flatten(self.layout)
        return tree.unflatten(
            jax.device_put(np.array(block, dtype=float).reshape(leaf.shape))
            for block, leaf in zip(blocks, leaves, strict=True)
        )

    def batch(
        self, model: Model, x: np.ndarray, lengths: np.ndarray, covariates: Covariates | None
    ) -> Any:
        import jax

        dtype = int if plain_name(model.emission.name) == "categorical" else float
        values = np.array(x, dtype)[explained_rows(lengths, model.emission.lags)]
        values = values.reshape(len(lengths), -1, *self.hmm.emission_shape)
        return jax.device_put(values), inputs_of(model, lengths, covariates)


def inputs_of(model: Model, lengths: np.ndarray, covariates: Covariates | None) -> Any:
    """A regression's terms without the intercept, (sequences, rows, terms); otherwise None."""
    import jax

    if covariates is None:
        return None
    terms = covariates.matrices["coefficients"][explained_rows(lengths, model.emission.lags)]
    return jax.device_put(terms.reshape(len(lengths), -1, terms.shape[1])[..., 1:])


def _avoid_deadlock(hmm: Any, family: str) -> None:
    """Leave no two pieces of work on covariance matrices free to run at once.

    A large batch of Cholesky factors or triangular solves occupies a thread of JAX's pool while it
    waits for other threads of that pool to do the work. Two at once leave a pool of two with none.
    Neither change here alters a fitted parameter.
    """
    import jax.numpy as jnp

    if family.endswith(("gaussian/full", "gaussian/tied")):
        # fit_em evaluates this beside the E-step, only for a trace that emlab does not use.
        hmm.emission_component.log_prior = lambda params: 0.0
    if family == "mixture/gaussian/full":
        # The E-step evaluates the components' densities for the chain and again for the statistics.
        # JAX orders work by what it reads, so the second time is made to read the first's result.
        collect = hmm.emission_component.collect_suff_stats

        def afterwards(params: Any, posterior: Any, *data: Any) -> Any:
            covs = jnp.where(jnp.isnan(posterior.marginal_loglik), jnp.nan, params.covs)
            return collect(params._replace(covs=covs), posterior, *data)

        hmm.emission_component.collect_suff_stats = afterwards


@functools.lru_cache(maxsize=32)
def compile_hmm(family: str, sizes: Sizes, dtype: str, flat: bool) -> Compiled:
    import jax
    from dynamax import hidden_markov_model

    cls = getattr(hidden_markov_model, (CLASSES | REGRESSIONS)[family])
    hmm = cls(*sizes, **(_flat_priors(family, sizes, _FLAT[dtype]) if flat else {}))
    _avoid_deadlock(hmm, family)
    # Only shapes are wanted, and from a twin, since `initialize` samples the prior.
    layout, props = jax.eval_shape(cls(*sizes).initialize, jax.random.PRNGKey(0))

    def mapped(function: Callable[..., Any]) -> Any:
        return jax.vmap(lambda params, sequence: function(params, *sequence), (None, 0))

    def update(now: Any, batch: Any) -> Any:
        params, state = now[:2]
        statistics, scores = mapped(hmm.e_step)(params, batch)
        return *hmm.m_step(params, props, statistics, state), scores.sum()

    def em(params: Any, batch: Any, n_iter: int) -> Any:
        """The parameters after `n_iter` updates, and the likelihood before the last."""
        first = params, hmm.initialize_m_step_state(params, props), 0.0
        last = jax.lax.fori_loop(0, n_iter, lambda _, now: update(now, batch), first)
        return last[0], last[2]

    def trace(params: Any, batch: Any, n_iter: int) -> Any:
        first = params, hmm.initialize_m_step_state(params, props)
        return jax.lax.scan(lambda now, _: (update(now, batch)[:2], now[0]), first, length=n_iter)

    operations = {
        "log_likelihood": jax.jit(lambda p, batch: mapped(hmm.marginal_log_prob)(p, batch).sum()),
        "posterior": jax.jit(mapped(lambda *given: hmm.smoother(*given).smoothed_probs)),
        "viterbi": jax.jit(mapped(hmm.most_likely_states)),
        "sample": jax.jit(jax.vmap(hmm.sample, (None, 0, None, 0)), static_argnums=2),
        "em": jax.jit(em),
        "trace": jax.jit(trace, static_argnums=2),
    }
    return Compiled(hmm, layout, operations)

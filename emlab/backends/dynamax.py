"""dynamax: its HMMs, with every operation compiled once and mapped over the sequences."""

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge

from emlab.backends.base import METHODS, Backend, Call, Fitted, Mode, Step, family_of
from emlab.backends.conversion import covariances, emission_named, probabilities
from emlab.models import HMM, Model

_CLASSES = {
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
_BY_GRADIENT = ("gamma", "gaussian/spherical")
_FLAT = {"float64": 1 + 1e-12, "float32": 1 + 2e-7}  # a concentration of exactly 1 gives NaN

Sizes = tuple[int, ...]  # the leading arguments of a class, the number of states first


def _sizes(emission: Any) -> Sizes:
    k, d = emission.n_states, emission.n_features
    match emission.name:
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


def _read(like: Model, params: Any) -> HMM:
    return HMM(
        probabilities(params.initial.probs),
        probabilities(params.transitions.transition_matrix),
        _read_emission(like.emission, [np.asarray(block) for block in params.emissions]),
    )


@contextmanager
def _precision(dtype: str) -> Iterator[None]:
    import jax

    with jax.enable_x64(dtype == "float64"), warnings.catch_warnings(action="ignore"):
        yield


@dataclass(frozen=True)
class _Compiled:
    """A dynamax model and its jitted operations, which take (params, batch, ...)."""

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

    def batch(self, model: Model, x: np.ndarray, lengths: np.ndarray) -> Any:
        import jax

        values = np.array(x, dtype=int if model.emission.name == "categorical" else float)
        return jax.device_put(values.reshape(len(lengths), -1, *self.hmm.emission_shape))


@functools.lru_cache(maxsize=32)
def _compiled(family: str, sizes: Sizes, dtype: str, flat: bool) -> _Compiled:
    import jax
    from dynamax import hidden_markov_model

    cls = getattr(hidden_markov_model, _CLASSES[family])
    hmm = cls(*sizes, **(_flat_priors(family, sizes, _FLAT[dtype]) if flat else {}))
    # Only shapes are wanted, and from a twin, since `initialize` samples the prior.
    layout, props = jax.eval_shape(cls(*sizes).initialize, jax.random.PRNGKey(0))

    def update(now: Any, batch: Any) -> Any:
        params, state = now[:2]
        statistics, scores = jax.vmap(hmm.e_step, (None, 0))(params, batch)
        return *hmm.m_step(params, props, statistics, state), scores.sum()

    def em(params: Any, batch: Any, n_iter: int) -> Any:
        """The parameters after `n_iter` updates, and the likelihood before the last."""
        first = params, hmm.initialize_m_step_state(params, props), 0.0
        last = jax.lax.fori_loop(0, n_iter, lambda _, now: update(now, batch), first)
        return last[0], last[2]

    def trace(params: Any, batch: Any, n_iter: int) -> Any:
        first = params, hmm.initialize_m_step_state(params, props)
        return jax.lax.scan(lambda now, _: (update(now, batch)[:2], now[0]), first, length=n_iter)

    def mapped(function: Callable[..., Any], *fixed: None) -> Any:
        return jax.vmap(function, (None, 0, *fixed))

    operations = {
        "log_likelihood": jax.jit(lambda p, batch: mapped(hmm.marginal_log_prob)(p, batch).sum()),
        "posterior": jax.jit(mapped(lambda p, one: hmm.smoother(p, one).smoothed_probs)),
        "viterbi": jax.jit(mapped(hmm.most_likely_states)),
        "sample": jax.jit(mapped(hmm.sample, None), static_argnums=2),
        "em": jax.jit(em),
        "trace": jax.jit(trace, static_argnums=2),
    }
    return _Compiled(hmm, layout, operations)


@dataclass(frozen=True)
class Dynamax(Backend):
    dtype: Literal["float64", "float32"] | None = None  # unset: 64 if matched, 32 in default mode
    num_iters: Annotated[int, Ge(1)] = 50  # in default mode; it has no stopping rule

    name = package = "dynamax"
    modules = ("jax", "dynamax.hidden_markov_model")
    operations = tuple(METHODS)
    models = ("hmm",)
    families = tuple(_CLASSES)

    def precision(self, mode: Mode = "matched") -> str:
        return self.dtype or ("float64" if mode == "matched" else "float32")

    def adjustments(self, mode: Mode = "matched") -> list[str]:
        if mode == "default":
            return [
                'initialize(method="kmeans") for Gaussian and gamma states; otherwise its default, '
                "a draw from the prior.",
                f"fit_em runs {self.num_iters} iterations in {self.precision(mode)}, and its time "
                "includes the compilation that every call repeats.",
            ]
        return [
            f"JAX works in {self.precision()}.",
            "The priors are made flat. Concentrations stay just above 1, since 1 gives NaN.",
            "Its E-step, mapped over the sequences, and its M-step are compiled beforehand as one "
            "loop, since fit_em compiles on every call. So are the other operations.",
        ]

    def declines(
        self,
        operation: str,
        model: Model,
        x: np.ndarray | None = None,
        lengths: np.ndarray | None = None,
    ) -> str | None:
        family = family_of(model.emission)
        if reason := super().declines(operation, model, x, lengths):
            return reason
        if family == "gamma" and model.emission.n_features > 1:
            return "dynamax's gamma emission has one column"
        if model.emission.options.get("totals_vary"):
            return "dynamax's multinomial has a fixed number of trials"
        if operation == "em" and family in _BY_GRADIENT:
            return f"dynamax's M-step for {family} is gradient descent, not an exact EM update"
        if lengths is not None and np.ptp(lengths) > 0:
            return "dynamax takes only sequences of equal length"
        return None

    def prepare(
        self,
        operation: str,
        model: Model,
        x: np.ndarray,
        lengths: np.ndarray,
        n_iter: int = 1,
        seed: int = 0,
    ) -> Call:
        import jax

        matched = operation != "fit"
        dtype = self.precision("matched" if matched else "default")
        scope = functools.partial(_precision, dtype)
        with scope():
            compiled = _compiled(family_of(model.emission), _sizes(model.emission), dtype, matched)
            key = jax.random.PRNGKey(seed % 2**31)
            if operation == "sample":
                inputs = [jax.random.split(key, len(lengths)), int(lengths[0])]
            else:
                inputs = [compiled.batch(model, x, lengths), *[n_iter] * (operation == "em")]
            if not matched:
                return self._default_fit(compiled, model, inputs[0], key)
            params = compiled.params(model)
        read: dict[str, Callable[[Any], Any]] = {
            "log_likelihood": float,
            "posterior": lambda raw: np.asarray(raw).reshape(-1, model.n_states),
            "viterbi": lambda raw: np.asarray(raw).ravel(),
            "sample": lambda raw: np.asarray(raw[1]).reshape(-1, *x.shape[1:]),
            "em": lambda raw: _read(model, raw[0]),
        }
        function = compiled.operations[operation]
        return Call(
            lambda: jax.block_until_ready(function(params, *inputs)), read[operation], scope=scope
        )

    def steps(self, model: Model, x: np.ndarray, lengths: np.ndarray) -> Iterator[Step]:
        while True:
            call = self.prepare("em", model, x, lengths)
            _, raw = call.timed()
            model = call.read(raw)
            yield Step(model, float(raw[1]))

    def _default_fit(self, compiled: _Compiled, shape: Model, batch: Any, key: Any) -> Call:
        import jax

        scope = functools.partial(_precision, self.precision("default"))
        clustered = shape.emission.name in ("gaussian", "gamma")
        start = {"method": "kmeans", "emissions": batch} if clustered else {}

        def fit() -> Any:
            first, props = compiled.hmm.initialize(key, **start)
            last, _ = compiled.hmm.fit_em(
                first, props, batch, num_iters=self.num_iters, verbose=False
            )
            return first, jax.block_until_ready(last)

        def traced(raw: Any) -> Fitted:
            final = _read(shape, raw[1])
            with scope():
                _, stacked = compiled.operations["trace"](raw[0], batch, self.num_iters)
            leaves, tree = jax.tree.flatten(jax.device_get(stacked))
            models = [_read(shape, tree.unflatten(step)) for step in zip(*leaves, strict=True)]
            # Its own trace adds the log prior, so it is not comparable.
            return Fitted(final, self.num_iters, False, [*models, final])

        return Call(fit, traced, scope=scope)

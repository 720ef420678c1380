"""pomegranate: DenseHMM and GeneralMixtureModel, and conversion to and from emlab's models."""

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from emlab.backends.base import Backend, Call, Fitted, Mode, Step, family_of
from emlab.backends.conversion import (
    check_arguments,
    covariances,
    emission_named,
    in_original_order,
    listed,
    positions_by_length,
    probabilities,
)
from emlab.models import HMM, Mixture, Model

_COVARIANCE_TYPES = {"full": "full", "diag": "diag", "spherical": "sphere"}
_SIMPLE: tuple[str, ...] = ("categorical", "bernoulli", "poisson", "exponential", "gamma")
_SIMPLE += tuple(f"gaussian/{kind}" for kind in _COVARIANCE_TYPES)
_MASKABLE = ("categorical", "poisson", "gaussian/diag")


def to_pomegranate(model: Model, **arguments: Any) -> Any:
    """The float64 DenseHMM or GeneralMixtureModel that scores and decodes as `model` does.

    `arguments` go to the constructor. Raises ValueError for a model that pomegranate lacks.
    """
    if reason := Pomegranate().declines("log_likelihood", model):
        raise ValueError(f"model cannot be converted: {reason}.")
    with _default_dtype("float64"):
        return _build(model, **arguments)


def from_pomegranate(fitted: Any) -> Model:
    """The emlab model with the parameters of a DenseHMM or a GeneralMixtureModel.

    An HMM's end probabilities are dropped: its transitions become those given that it goes on.
    """
    if getattr(fitted, "name", "") not in ("DenseHMM", "GeneralMixtureModel"):
        raise ValueError("fitted must be pomegranate's DenseHMM or GeneralMixtureModel.")
    if not fitted._initialized:
        raise ValueError("fitted has no parameters yet. Fit it first.")
    emission = _read_emission(list(fitted.distributions))
    if fitted.name == "GeneralMixtureModel":
        return Mixture(probabilities(fitted.priors.numpy()), emission)
    edges = fitted.edges.double().softmax(dim=1).numpy()
    return HMM(probabilities(fitted.starts.exp().numpy()), edges, emission)


def _tensor(values: Any) -> Any:
    import torch

    return torch.tensor(np.asarray(values), dtype=torch.get_default_dtype())


def _distribution(emission: Any, k: int, blank: bool, **settings: Any) -> Any:
    """State k's distribution. A blank one has no parameters, so pomegranate chooses its start."""
    from pomegranate import distributions
    from pomegranate.gmm import GeneralMixtureModel

    def given(*blocks: Any) -> list[Any]:
        return [] if blank else [_tensor(block) for block in blocks]

    match emission.name:
        case "categorical":
            row, n_symbols = emission.probabilities[k][None], emission.probabilities.shape[1]
            return distributions.Categorical(*given(row), n_categories=n_symbols, **settings)
        case "bernoulli":
            return distributions.Bernoulli(*given(emission.probabilities[k]), **settings)
        case "poisson":
            return distributions.Poisson(*given(emission.rates[k]), **settings)
        case "exponential":
            return distributions.Exponential(*given(1 / emission.rates[k]), **settings)
        case "gamma":
            exact = {"tol": 0.0} if settings else {}
            blocks = given(emission.shapes[k], emission.rates[k])
            return distributions.Gamma(*blocks, **exact, **settings)
        case "gaussian":
            kind, covs = _COVARIANCE_TYPES[emission.covariance_type], emission.covariances[k]
            covs = np.full(emission.n_features, covs) if kind == "sphere" else covs
            blocks = given(emission.means[k], covs)
            return distributions.Normal(*blocks, covariance_type=kind, **settings)
        case "student_t":
            blocks = given(emission.means[k], emission.scales[k] ** 2)
            return distributions.StudentT(int(emission.dof[k]), *blocks, **settings)
        case "independent":
            columns = [_distribution(part, k, blank, **settings) for part in emission.parts]
            return distributions.IndependentComponents(columns)
    m = emission.mixing.shape[1]
    parts = [_distribution(emission.components, k * m + j, blank, **settings) for j in range(m)]
    return GeneralMixtureModel(parts, *given(emission.mixing[k]), **settings)


def _read_emission(states: list[Any]) -> Any:
    def stacked(attribute: str) -> np.ndarray:
        return np.stack([getattr(state, attribute).numpy() for state in states])

    first = states[0]
    if len({(state.name, getattr(state, "covariance_type", None)) for state in states}) > 1:
        raise ValueError("fitted mixes kinds of distribution; emlab's states share one family.")
    match first.name:
        case "Categorical" if first.d == 1:
            return emission_named("categorical", probabilities(stacked("probs")[:, 0]))
        case "Bernoulli":
            return emission_named("bernoulli", stacked("probs"))
        case "Poisson":
            return emission_named("poisson", stacked("lambdas"))
        case "Exponential":
            return emission_named("exponential", 1 / stacked("scales"))
        case "Gamma":
            return emission_named("gamma", stacked("shapes"), stacked("rates"))
        case "Normal":
            kind = "spherical" if first.covariance_type == "sphere" else first.covariance_type
            covs = covariances(stacked("covs"), kind)
            covs = covs.reshape(len(states), -1)[:, 0] if kind == "spherical" else covs
            return emission_named("gaussian", stacked("means"), covs, kind)
        case "StudentT":
            scales = stacked("covs") ** 0.5
            return emission_named("student_t", stacked("means"), scales, stacked("dofs"))
        case "IndependentComponents":
            columns = zip(*(state.distributions for state in states), strict=True)
            return emission_named("independent", [_read_emission(list(c)) for c in columns])
        case "GeneralMixtureModel":
            components = _read_emission([part for state in states for part in state.distributions])
            return emission_named("mixture", probabilities(stacked("priors")), components)
    raise ValueError(f"fitted uses {first.name} on {first.d} columns, which emlab cannot hold.")


def _build(model: Any, matched: bool = False, blank: bool = False, **arguments: Any) -> Any:
    from pomegranate.gmm import GeneralMixtureModel
    from pomegranate.hmm import DenseHMM

    settings = {"check_data": False} if matched else {}
    states = [_distribution(model.emission, k, blank, **settings) for k in range(model.n_states)]
    if not model.is_chain:
        priors = None if blank else _tensor(model.weights)
        return GeneralMixtureModel(states, priors, **settings, **arguments)
    if blank:
        return DenseHMM(states, **arguments)
    chain = [_tensor(block) for block in (model.transition, model.start, np.ones(model.n_states))]
    return (_endless_hmm() if matched else DenseHMM)(states, *chain, **settings, **arguments)


@functools.cache
def _endless_hmm() -> Any:
    from pomegranate.hmm import DenseHMM

    class EndlessHMM(DenseHMM):
        def from_summaries(self) -> None:
            """Undo the learning of end probabilities, which belong to a different model."""
            super().from_summaries()
            self.edges -= self.edges.logsumexp(dim=1, keepdim=True)
            self.ends.zero_()

    return EndlessHMM


@contextmanager
def _default_dtype(name: str) -> Iterator[None]:
    """Its accumulators take torch's default type, which is the whole process's."""
    import torch

    before = torch.get_default_dtype()
    torch.set_default_dtype(getattr(torch, name))
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        torch.set_default_dtype(before)


def _batches(model: Model, x: np.ndarray, positions: list[np.ndarray]) -> list[Any]:
    """A tensor for each length of sequence, or a single one of rows for a mixture."""
    import torch

    batches = []
    for rows in positions:
        values = x.reshape(len(x), -1)[rows if model.is_chain else rows[0]]
        seen = ~np.isnan(values)
        values = np.where(seen, values, 0)
        symbols = family_of(model.emission).endswith("categorical")
        batch = torch.tensor(values, dtype=torch.int64) if symbols else _tensor(values)
        batches.append(
            batch if seen.all() else torch.masked.MaskedTensor(batch, torch.tensor(seen))
        )
    return batches


def _positions(model: Model, lengths: np.ndarray) -> list[np.ndarray]:
    return positions_by_length(lengths if model.is_chain else lengths.sum(keepdims=True))


def _fit(target: Any, batches: list[Any]) -> Any:
    return target.fit(batches if target.name == "DenseHMM" and len(batches) > 1 else batches[0])


@dataclass(frozen=True)
class Pomegranate(Backend):
    dtype: Literal["float64", "float32"] | None = None  # unset: 64 if matched, 32 in default mode
    arguments: dict[str, Any] = field(default_factory=dict)  # for default mode's constructor

    name = package = "pomegranate"
    modules = ("torch", "pomegranate.hmm", "pomegranate.gmm")
    operations = ("log_likelihood", "posterior", "viterbi", "em", "fit")
    families = (*_SIMPLE, "student_t", "independent", *(f"mixture/{family}" for family in _SIMPLE))
    missing_values = True

    def __post_init__(self) -> None:
        check_arguments(self.name, self.arguments, ["init", "max_iter", "tol", "inertia"])

    def precision(self, mode: Mode = "matched") -> str:
        return self.dtype or ("float64" if mode == "matched" else "float32")

    def adjustments(self, mode: Mode = "matched") -> list[str]:
        if mode == "default":
            return [
                "It also learns end probabilities; its transitions are scored without them.",
                *(["torch's default type is float64."] if self.dtype == "float64" else []),
                *listed(self.arguments),
            ]
        return [
            f"torch's default type is {self.precision()} while it builds and fits.",
            "DenseHMM learns end probabilities, which is a different model: after each update the "
            "transition rows are rescaled to sum to 1 and the ends are reset to 1.",
            "tol=-inf, so it runs as long as the others; Gamma gets tol=0, for an exact shape.",
            "Mixture emissions and independent columns round their weights to float32 regardless.",
            "For speed, check_data=False and sequences of equal length run as one batch.",
        ]

    @contextmanager
    def threads(self, n: int) -> Iterator[None]:
        import torch

        before = torch.get_num_threads()
        try:
            with super().threads(n):
                torch.set_num_threads(n)
                yield
        finally:
            torch.set_num_threads(before)

    def declines(
        self,
        operation: str,
        model: Model,
        x: np.ndarray | None = None,
        lengths: np.ndarray | None = None,
    ) -> str | None:
        if reason := super().declines(operation, model, x, lengths):
            return reason
        emission: Any = model.emission
        if emission.name == "student_t" and operation in ("em", "fit"):
            return "pomegranate fits a Student t by plain moments, which is not an EM update"
        if emission.name == "student_t" and (emission.dof % 1).any():
            return "pomegranate's Student t takes whole degrees of freedom"
        if emission.name == "independent" and (
            len(emission.parts) < 2
            or any(p.n_features > 1 or family_of(p) not in _SIMPLE[1:] for p in emission.parts)
        ):
            return f"pomegranate joins two or more single columns of {', '.join(_SIMPLE[1:])}"
        maskable = model.is_chain and family_of(model.emission) in _MASKABLE
        if x is not None and not maskable and np.isnan(x).any():
            return (
                f"pomegranate masks missing values exactly only in HMMs of {', '.join(_MASKABLE)}"
            )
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
        precision = self.precision("default" if operation == "fit" else "matched")
        scope = functools.partial(_default_dtype, precision)
        positions, chain = _positions(model, lengths), model.is_chain
        with scope():
            batches = _batches(model, x, positions)
        if operation == "fit":
            return self._default_fit(model, batches, seed)
        target: Any = None

        def reset() -> None:
            nonlocal target
            if target is None or operation == "em":
                target = _build(model, matched=True, max_iter=n_iter)
                target.tol = -np.inf  # which the constructor refuses

        def joined(parts: list[Any]) -> np.ndarray:
            return in_original_order(parts, positions) if chain else parts[0].numpy()

        def total(parts: list[Any]) -> float:
            return sum(float(part.double().sum()) for part in parts)

        if operation == "em":
            return Call(lambda: _fit(target, batches), from_pomegranate, reset, scope)
        method, read = {
            "log_likelihood": ("log_probability", total),
            "posterior": ("predict_proba", joined),
            "viterbi": ("viterbi" if chain else "predict", joined),
        }[operation]
        return Call(lambda: [getattr(target, method)(b) for b in batches], read, reset, scope)

    def steps(self, model: Model, x: np.ndarray, lengths: np.ndarray) -> Iterator[Step]:
        with _default_dtype(self.precision()):
            target = _build(model, matched=True)
            batches = _batches(model, x, _positions(model, lengths))
        while True:
            with _default_dtype(self.precision()):
                reported = sum(float(target.summarize(batch).sum()) for batch in batches)
                target.from_summaries()
            yield Step(from_pomegranate(target), reported)

    def _default_fit(self, shape: Model, batches: list[Any], seed: int) -> Call:
        import torch

        seed %= 2**32

        @contextmanager
        def scope() -> Iterator[None]:
            with _default_dtype(self.precision("default")), torch.random.fork_rng(devices=[]):
                torch.manual_seed(seed)
                yield

        def fit(before_update: Callable[[Any], Any]) -> Any:
            target = _build(shape, blank=True, random_state=seed, **self.arguments)
            update = target.from_summaries
            target.from_summaries = lambda: (before_update(target), update())
            return _fit(target, batches)

        def stop_at_nan(target: Any) -> None:
            """NaN is never below `tol`, so a fit that has failed would run on to its cap."""
            if (target.starts if shape.is_chain else target.priors).isnan().any():
                raise ValueError("pomegranate's parameters have become NaN")

        def traced(fitted: Any) -> Fitted:
            final, models = from_pomegranate(fitted), []
            with scope():  # it keeps no history, so fit again and look in before each update
                fit(lambda target: models.append(from_pomegranate(target)))
            # Its own scores include the probability of ending, so they are not comparable.
            return Fitted(final, len(models), len(models) < fitted.max_iter, [*models, final])

        return Call(lambda: fit(stop_at_nan), traced, scope=scope)

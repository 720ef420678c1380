"""pomegranate as a contestant: matched to plain maximum likelihood, or as its users call it."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from emlab.backends.base import Backend, Mode
from emlab.backends.conversion import (
    check_arguments,
    in_original_order,
    listed,
    positions_by_length,
)
from emlab.backends.pomegranate.objects import (
    COVARIANCE_TYPES,
    build,
    default_dtype,
    kmeans_in_float32,
    read_like,
    tensor,
)
from emlab.backends.support import family_of
from emlab.backends.values import Call, Covariates, Fitted, Step
from emlab.models import Model

_SIMPLE: tuple[str, ...] = ("categorical", "bernoulli", "poisson", "exponential", "gamma")
_SIMPLE += tuple(f"gaussian/{kind}" for kind in COVARIANCE_TYPES)


def _masks(emission: Any, operation: str) -> bool:
    """Whether masked tensors give the exact answer for this emission with missing values."""
    if emission.name == "mixture":
        return _masks(emission.components, operation)
    if emission.name == "independent":
        return all(_masks(part, operation) for part in emission.parts)
    if family_of(emission) == "gaussian/spherical":
        # Its update averages the columns' variances, however many values each column has.
        return operation != "em" or emission.n_features == 1
    return family_of(emission) not in ("bernoulli", "gaussian/full")  # these two raise


def _batches(model: Model, x: np.ndarray, positions: list[np.ndarray]) -> list[Any]:
    """A tensor for each length of sequence, or a single one of rows for a mixture."""
    import torch

    batches = []
    for rows in positions:
        values = x.reshape(len(x), -1)[rows if model.is_chain else rows[0]]
        seen = ~np.isnan(values)
        values = np.where(seen, values, 0)
        symbols = family_of(model.emission).endswith("categorical")
        batch = torch.tensor(values, dtype=torch.int64) if symbols else tensor(values)
        batches.append(
            batch if seen.all() else torch.masked.MaskedTensor(batch, torch.tensor(seen))
        )
    return batches


def _positions(model: Model, lengths: np.ndarray) -> list[np.ndarray]:
    return positions_by_length(lengths if model.is_chain else lengths.sum(keepdims=True))


def _fit(target: Any, batches: list[Any]) -> Any:
    return target.fit(batches if len(batches) > 1 else batches[0])


@dataclass(frozen=True)
class Pomegranate(Backend):
    dtype: Literal["float64", "float32"] | None = None  # unset: 64 if matched, 32 in default mode
    arguments: dict[str, Any] = field(default_factory=dict)  # for default mode's constructor
    sparse: bool = False  # SparseHMM, on the transitions above 0, instead of DenseHMM

    name = package = "pomegranate"
    modules = ("torch", "pomegranate.hmm", "pomegranate.gmm")
    operations = ("log_likelihood", "posterior", "viterbi", "em", "fit")
    families = (
        *(*_SIMPLE, "student_t", "log_normal", "independent"),
        *(f"mixture/{family}" for family in _SIMPLE),
    )
    missing_values = True
    extensions = ("ends",)

    def __post_init__(self) -> None:
        check_arguments(self.name, self.arguments, ["init", "max_iter", "tol", "inertia"])

    def precision(self, mode: Mode = "matched") -> str:
        return "float32" if self.sparse else self._torch_type(mode)

    def device(self) -> str:
        import torch

        return str(torch.get_default_device().type)

    def _torch_type(self, mode: Mode = "matched") -> str:
        return self.dtype or ("float64" if mode == "matched" else "float32")

    def adjustments(self, mode: Mode = "matched") -> list[str]:
        if mode == "default":
            wide = "torch's default type is float64, except in its k-means start, which needs 32."
            return [
                "It always learns end probabilities. Unless the model has ends, its transitions "
                "are scored without them.",
                "A fit whose parameters have become NaN is stopped, where it would run to its cap.",
                *([wide] if self.dtype == "float64" else []),
                *listed(self.arguments),
            ]
        sparse = (
            "SparseHMM, with an edge for each transition above 0. Its forward and backward tables "
            "are float32 whatever the default type."
        )
        return [
            *([sparse] if self.sparse else []),
            f"torch's default type is {self._torch_type()} while it builds and fits.",
            "Its HMMs learn end probabilities. For a model with ends that update is left as it is. "
            "For any other, each update is followed by rescaling the transition rows to sum to 1 "
            "and resetting the ends to 1.",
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
        if self.sparse and not model.is_chain:
            return "pomegranate's sparse option is for HMMs"
        if self.sparse and operation == "fit":
            return "pomegranate's SparseHMM must be given its edges, so it has no default fit"
        emission: Any = model.emission
        if emission.name == "student_t" and operation in ("em", "fit"):
            return "pomegranate fits a Student t by plain moments, which is not an EM update"
        if emission.name == "student_t" and (emission.dof % 1).any():
            return "pomegranate's Student t takes whole degrees of freedom"
        if emission.name == "log_normal" and operation == "log_likelihood":
            return "pomegranate's LogNormal scores log x, without the Jacobian that makes it x's"
        if emission.name == "independent" and (
            len(emission.parts) < 2
            or any(p.n_features > 1 or family_of(p) not in _SIMPLE[1:] for p in emission.parts)
        ):
            return f"pomegranate joins two or more single columns of {', '.join(_SIMPLE[1:])}"
        if x is not None and not _masks(emission, operation) and np.isnan(x).any():
            return (
                "pomegranate cannot mask missing values for Bernoulli or full Gaussian emissions, "
                "nor exactly in a spherical Gaussian's update"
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
        covariates: Covariates | None = None,
    ) -> Call:
        dtype = self._torch_type("default" if operation == "fit" else "matched")
        scope = functools.partial(default_dtype, dtype)
        positions, chain = _positions(model, lengths), model.is_chain
        with scope():
            batches = _batches(model, x, positions)
        if operation == "fit":
            return self._default_fit(model, batches, seed)
        target: Any = None

        def reset() -> None:
            nonlocal target
            if target is None or operation == "em":
                target = build(model, matched=True, sparse=self.sparse, max_iter=n_iter)
                target.tol = -np.inf  # which the constructor refuses

        def joined(parts: list[Any]) -> np.ndarray:
            return in_original_order(parts, positions) if chain else parts[0].numpy()

        def total(parts: list[Any]) -> float:
            return sum(float(part.double().sum()) for part in parts)

        if operation == "em":
            return Call(
                lambda: _fit(target, batches), functools.partial(read_like, model), reset, scope
            )
        method, read = {
            "log_likelihood": ("log_probability", total),
            "posterior": ("predict_proba", joined),
            "viterbi": ("viterbi" if chain else "predict", joined),
        }[operation]
        return Call(lambda: [getattr(target, method)(b) for b in batches], read, reset, scope)

    def steps(
        self, model: Model, x: np.ndarray, lengths: np.ndarray, covariates: Covariates | None = None
    ) -> Iterator[Step]:
        with default_dtype(self._torch_type()):
            target = build(model, matched=True, sparse=self.sparse)
            batches = _batches(model, x, _positions(model, lengths))
        while True:
            with default_dtype(self._torch_type()):
                reported = sum(float(target.summarize(batch).sum()) for batch in batches)
                target.from_summaries()
            comparable = self.declines("log_likelihood", model) is None
            yield Step(read_like(model, target), reported if comparable else None)

    def _default_fit(self, shape: Model, batches: list[Any], seed: int) -> Call:
        import torch

        seed %= 2**32

        @contextmanager
        def scope() -> Iterator[None]:
            with (
                default_dtype(self._torch_type("default")),
                kmeans_in_float32(),
                torch.random.fork_rng(devices=[]),
            ):
                torch.manual_seed(seed)
                yield

        def fit(before_update: Callable[[Any], Any]) -> Any:
            target = build(shape, blank=True, random_state=seed, **self.arguments)
            update = target.from_summaries
            target.from_summaries = lambda: (before_update(target), update())
            return _fit(target, batches)

        def stop_at_nan(target: Any) -> None:
            """NaN is never below `tol`, so a fit that has failed would run on to its cap."""
            if (target.starts if shape.is_chain else target.priors).isnan().any():
                raise ValueError("pomegranate's parameters have become NaN")

        def traced(fitted: Any) -> Fitted:
            final, models = read_like(shape, fitted), []
            with scope():  # it keeps no history, so fit again and look in before each update
                fit(lambda target: models.append(read_like(shape, target)))
            # Its own scores are left out: they include the probability of ending.
            return Fitted(final, len(models), len(models) < fitted.max_iter, [*models, final])

        return Call(lambda: fit(stop_at_nan), traced, scope=scope)

"""pomegranate's HMMs and GeneralMixtureModel, built from emlab's models and read back."""

import functools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from emlab.backends.conversion import (
    covariances,
    emission_named,
    probabilities,
)
from emlab.models import HMM, Mixture, Model

COVARIANCE_TYPES = {"full": "full", "diag": "diag", "spherical": "sphere"}
_ROUNDING = 1e-4  # how far from 1 float32 may leave a sum of probabilities


def from_pomegranate(fitted: Any) -> Model:
    """The emlab model with the parameters of a DenseHMM, a SparseHMM or a GeneralMixtureModel.

    An HMM keeps its ends, each of which sums to one with its row of transitions after a fit.
    But equal ends, beside rows that sum to one by themselves, only scale the likelihood and give
    a plain HMM. Such are the ends of 1 from `to_pomegranate`, and its own default of 1 / K.
    """
    if getattr(fitted, "name", "") not in ("DenseHMM", "SparseHMM", "GeneralMixtureModel"):
        raise ValueError("fitted must be pomegranate's DenseHMM, SparseHMM or GeneralMixtureModel.")
    if not fitted._initialized:
        raise ValueError("fitted has no parameters yet. Fit it first.")
    emission = _read_emission(list(fitted.distributions))
    if fitted.name == "GeneralMixtureModel":
        return Mixture(probabilities(fitted.priors.numpy()), emission)
    start = probabilities(fitted.starts.exp().numpy())
    moves, ends = (
        _log_transitions(fitted).double().exp().numpy(),
        fitted.ends.double().exp().numpy(),
    )
    alone, with_ends = moves.sum(axis=1), moves.sum(axis=1) + ends
    is_plain = np.ptp(ends) == 0 and abs(alone - 1).max() <= abs(with_ends - 1).max()
    totals = alone if is_plain else with_ends
    if abs(totals - 1).max() > _ROUNDING:
        state = abs(totals - 1).argmax()
        warnings.warn(
            f"fitted's ways out of state {state} sum to {totals[state]:g}. They are rescaled to "
            "sum to 1, so the likelihood differs from pomegranate's.",
            stacklevel=2,
        )
    if is_plain:
        return HMM(start, moves / totals[:, None], emission)
    return HMM(start, moves / totals[:, None], emission, ends=ends / totals)


def read_like(like: Any, fitted: Any) -> Model:
    """`from_pomegranate`, but where `like` has no ends, the chain given that it goes on."""
    if not like.is_chain or like.ends is not None:
        return from_pomegranate(fitted)
    moves = _log_transitions(fitted).double().softmax(dim=1).numpy()
    emission = _read_emission(list(fitted.distributions))
    return HMM(probabilities(fitted.starts.exp().numpy()), moves, emission)


def _log_transitions(hmm: Any) -> Any:
    """(K, K). A SparseHMM holds only a list of the edges that exist."""
    if hmm.name == "DenseHMM":
        return hmm.edges
    matrix = hmm.edges.new_full((hmm.k, hmm.k), -np.inf)
    matrix[hmm._edge_idx_starts, hmm._edge_idx_ends] = hmm.edges
    return matrix


def tensor(values: Any) -> Any:
    import torch

    return torch.tensor(np.asarray(values), dtype=torch.get_default_dtype())


def _distribution(emission: Any, k: int, blank: bool, **settings: Any) -> Any:
    """State k's distribution. A blank one has no parameters, so pomegranate chooses its start."""
    from pomegranate import distributions
    from pomegranate.gmm import GeneralMixtureModel

    def given(*blocks: Any) -> list[Any]:
        return [] if blank else [tensor(block) for block in blocks]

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
            kind, covs = COVARIANCE_TYPES[emission.covariance_type], emission.covariances[k]
            covs = np.full(emission.n_features, covs) if kind == "sphere" else covs
            blocks = given(emission.means[k], covs)
            return distributions.Normal(*blocks, covariance_type=kind, **settings)
        case "log_normal":
            blocks = given(emission.log_means[k], emission.log_sds[k] ** 2)
            return distributions.LogNormal(*blocks, covariance_type="diag", **settings)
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
    if len({(_name_of(state), getattr(state, "covariance_type", None)) for state in states}) > 1:
        raise ValueError("fitted mixes kinds of distribution; emlab's states share one family.")
    match _name_of(first):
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
        case "LogNormal" if first.covariance_type == "diag" or first.d == 1:
            variances = stacked("covs").reshape(len(states), -1).astype(np.float64)
            return emission_named("log_normal", stacked("means"), variances**0.5)
        case "StudentT":
            scales = stacked("covs") ** 0.5
            return emission_named("student_t", stacked("means"), scales, stacked("dofs"))
        case "IndependentComponents":
            columns = zip(*(state.distributions for state in states), strict=True)
            return emission_named("independent", [_read_emission(list(c)) for c in columns])
        case "GeneralMixtureModel":
            components = _read_emission([part for state in states for part in state.distributions])
            return emission_named("mixture", probabilities(stacked("priors")), components)
    what = f"{_name_of(first)} on {first.d} columns"
    raise ValueError(f"fitted uses {what}, which emlab cannot hold.")


def _name_of(distribution: Any) -> str:
    """Its class's name in pomegranate. A LogNormal's or a HalfNormal's `name` is "Normal"."""
    classes = type(distribution).__mro__
    return next(cls.__name__ for cls in classes if cls.__module__.startswith("pomegranate."))


def build(
    model: Any, matched: bool = False, blank: bool = False, sparse: bool = False, **arguments: Any
) -> Any:
    from pomegranate.gmm import GeneralMixtureModel
    from pomegranate.hmm import DenseHMM, SparseHMM

    settings = {"check_data": False} if matched else {}
    states = [_distribution(model.emission, k, blank, **settings) for k in range(model.n_states)]
    if not model.is_chain:
        priors = None if blank else tensor(model.weights)
        return GeneralMixtureModel(states, priors, **settings, **arguments)
    if blank:
        return DenseHMM(states, **arguments)
    if sparse:
        pairs = np.argwhere(model.transition > 0)
        edges = [(states[i], states[j], float(model.transition[i, j])) for i, j in pairs]
    else:
        edges = tensor(model.transition)
    cls = SparseHMM if sparse else DenseHMM
    ends = np.ones(model.n_states) if model.ends is None else model.ends
    if matched and model.ends is None:
        cls = _endless(cls)
    return cls(states, edges, tensor(model.start), tensor(ends), **settings, **arguments)


@functools.cache
def _endless(cls: Any) -> Any:
    class EndlessHMM(cls):
        def from_summaries(self) -> None:
            """Undo the learning of end probabilities, which belong to a different model."""
            super().from_summaries()
            totals = _log_transitions(self).logsumexp(dim=1)
            if self.name == "DenseHMM":
                self.edges -= totals[:, None]
            else:
                self.edges -= totals[self._edge_idx_starts]
            self.ends.zero_()

    return EndlessHMM


@contextmanager
def default_dtype(name: str) -> Iterator[None]:
    """Its accumulators take torch's default type, which is the whole process's."""
    import torch

    before = torch.get_default_dtype()
    torch.set_default_dtype(getattr(torch, name))
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        torch.set_default_dtype(before)


@contextmanager
def kmeans_in_float32() -> Iterator[None]:
    """Its k-means start casts the data to float32, and raises if the default type is another."""
    from pomegranate.kmeans import KMeans

    original = KMeans.fit_predict

    def fit_predict(self: Any, x: Any, sample_weight: Any = None) -> Any:
        with default_dtype("float32"):
            return original(self, x.float(), sample_weight)

    KMeans.fit_predict = fit_predict
    try:
        yield
    finally:
        KMeans.fit_predict = original

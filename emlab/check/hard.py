"""The second tier: one input for each kind of trouble that users of HMM libraries run into."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import emlab as em
from emlab.check.case import Case, Planned
from emlab.check.core import generator
from emlab.models import HMM

Rng = np.random.Generator
_START, _TRANSITION = [0.6, 0.4], [[0.85, 0.15], [0.3, 0.7]]
_SYMBOLS = [[0.6, 0.3, 0.1], [0.15, 0.3, 0.55]]


@dataclass(frozen=True)
class _Input:
    model: HMM
    x: np.ndarray
    lengths: tuple[int, ...] = ()  # one sequence unless given
    n_steps: int = 2
    unique_update: bool = True


_KINDS: list[Callable[[Rng], _Input]] = []


def _kind(build: Callable[[Rng], _Input]) -> Callable[[Rng], _Input]:
    """Add a case, named after the function and described by its docstring."""
    _KINDS.append(build)
    return build


def hard_cases(seed: int) -> Iterator[Planned]:
    for build in _KINDS:
        name = "hard/" + build.__name__.replace("_", "-")
        yield name, partial(_case, seed, name, build)


def _case(seed: int, name: str, build: Callable[[Rng], _Input]) -> Case:
    made = build(generator(seed, name))
    data = made.model, made.x, np.array(made.lengths or [len(made.x)])
    return Case(name, "hard", build.__doc__ or "", *data, made.n_steps, made.unique_update)


def _drawn(rng: Rng, emission: Any, lengths: tuple[int, ...] = (120,)) -> _Input:
    model = em.HMM(_START, _TRANSITION, emission)
    return _Input(model, model.sample(list(lengths), int(rng.integers(2**31)))[0], lengths)


def _levels(offset: float = 0.0, unit: float = 1.0, gap: float = 3.0) -> Any:
    means, variances = np.array([[0.0], [gap]]), np.array([[1.0], [1.5]])
    return em.Gaussian(offset + unit * means, unit**2 * variances, "diag")


def _plane(covariance_type: str) -> Any:
    full = np.array([[[1.0, 0.6], [0.6, 1.5]], [[0.8, -0.3], [-0.3, 1.2]]])
    spread = full if covariance_type == "full" else full.diagonal(axis1=1, axis2=2)
    return em.Gaussian([[0.0, 1.0], [2.0, -1.0]], spread, covariance_type)


def _with_gaps(rng: Rng, made: _Input) -> _Input:
    x = np.where(rng.random(made.x.shape) < 0.2, np.nan, made.x)
    x[5] = np.nan
    return replace(made, x=x, unique_update=False)  # gaps may be skipped or filled by EM


@_kind
def empty_sequence(rng: Rng) -> _Input:
    """A sequence of length 0 between two others adds nothing, or is refused by name."""
    return _drawn(rng, em.Categorical(_SYMBOLS), (50, 0, 70))


@_kind
def length_one(rng: Rng) -> _Input:
    """Sequences of a single step count towards the start and the emissions only."""
    return _drawn(rng, em.Categorical(_SYMBOLS), (1, 60, 1, 1, 57))


@_kind
def unreachable_state(rng: Rng) -> _Input:
    """The only state that can come first is exp(2000) times less likely than the other."""
    far = 4000**0.5
    model = em.HMM([1, 0], [[0.9, 0.1], [0, 1]], em.Gaussian([[0], [far]], [[1], [1]], "diag"))
    return _Input(model, rng.normal([far, 0, 0, far, far], 0.3)[:, None], n_steps=0)


@_kind
def slow_reversal(rng: Rng) -> _Input:
    """Ordinary symbols push a state below exp(-745), and later ones show that it was never left."""
    emission = em.Categorical([[0.95, 0.05], [0.05, 0.95]])
    against = int(rng.integers(270, 290))
    x = np.repeat([0, 1, 0], [5, against, 600 - against])
    return _Input(em.HMM([1, 0], [[0.99, 0.01], [0, 1]], emission), x, n_steps=0)


@_kind
def tiny_transition(rng: Rng) -> _Input:
    """The data leave no doubt that a transition of probability 1e-20 was taken."""
    model = em.HMM(_START, [[1, 1e-20], [0.1, 0.9]], _levels(gap=6.0))
    return _Input(model, rng.normal(np.repeat([0.0, 6.0, 0.0], 40))[:, None])


@_kind
def far_outlier(rng: Rng) -> _Input:
    """One point lies 10,000 standard deviations from every state."""
    made = _drawn(rng, _levels())
    made.x[60] = 1e4
    return replace(made, n_steps=0)


@_kind
def large_offset(rng: Rng) -> _Input:
    """Noise of unit size around 1e9, where raw moments cancel."""
    return _drawn(rng, _levels(offset=1e9))


@_kind
def small_units(rng: Rng) -> _Input:
    """Variances near 1e-12, which any absolute floor or prior swamps."""
    return _drawn(rng, _levels(unit=1e-6))


@_kind
def large_counts(rng: Rng) -> _Input:
    """Counts near 1e7, where x log(rate) and log(x!) nearly cancel."""
    return _drawn(rng, em.Poisson([[1e7], [1e7 + 6400]]))


@_kind
def zero_rate(rng: Rng) -> _Input:
    """One of two count channels never fires, and has rate 0."""
    return _drawn(rng, em.Poisson([[3.0, 0.0], [9.0, 0.0]]))


@_kind
def tied_paths(rng: Rng) -> _Input:
    """Two alternating paths tie exactly. Either is right, and a mix of them is impossible."""
    model = em.HMM([0.5, 0.5], [[0, 1], [1, 0]], em.Categorical([[0.7, 0.3], [0.7, 0.3]]))
    return _Input(model, rng.integers(2, size=8), n_steps=0)


@_kind
def impossible_symbol(rng: Rng) -> _Input:
    """No state can emit one of the symbols, so the log-likelihood is -inf."""
    made = _drawn(rng, em.Categorical([[0.7, 0.0, 0.3], [0.2, 0.0, 0.8]]))
    made.x[60] = 1
    return replace(made, n_steps=0)


@_kind
def missing_coordinates(rng: Rng) -> _Input:
    """Missing coordinates must be marginalised out of a full covariance."""
    return _with_gaps(rng, _drawn(rng, _plane("full")))


@_kind
def missing_diagonal(rng: Rng) -> _Input:
    """A fifth of the cells are missing under a diagonal covariance."""
    return _with_gaps(rng, _drawn(rng, _plane("diag")))


@_kind
def missing_counts(rng: Rng) -> _Input:
    """A fifth of the counts are missing."""
    return _with_gaps(rng, _drawn(rng, em.Poisson([[2.0, 7.0], [6.0, 3.0]])))


@_kind
def missing_symbols(rng: Rng) -> _Input:
    """A fifth of the symbols are missing."""
    return _with_gaps(rng, _drawn(rng, em.Categorical(_SYMBOLS)))


@_kind
def degenerate_column(rng: Rng) -> _Input:
    """A column is constant, so its maximum-likelihood variance is 0."""
    made = _drawn(rng, _plane("diag"))
    made.x[:, 1] = 1.0
    return replace(made, unique_update=False)


@_kind
def degenerate_sensor(rng: Rng) -> _Input:
    """One regime reads exactly 0 every time, so its state collapses."""
    made = _drawn(rng, _levels(gap=8.0))
    return replace(made, x=np.where(made.x < 4, 0.0, made.x), n_steps=4, unique_update=False)


@_kind
def degenerate_state(rng: Rng) -> _Input:
    """A state lies so far from the data that it is never visited."""
    model = em.HMM(_START, _TRANSITION, _levels(gap=1e3))
    return _Input(model, rng.normal(size=(120, 1)), unique_update=False)

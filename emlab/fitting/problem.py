"""What the EM driver needs of a model, and that for the built-in models and for a user's own."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from emlab.emissions import Setting
from emlab.emissions.parameters import Kind, as_numbers
from emlab.models import HMM, Model, Observations
from emlab.models.base import Expectations
from emlab.models.stationary import maximize_stationary, stationary_distribution


class Point(NamedTuple):
    """A model and its E-step."""

    model: Any
    statistics: Any
    log_likelihood: float
    objective: float  # The log-likelihood plus the log-prior.


class Problem(Protocol):
    """A kind of model with its data."""

    n_e_steps: int

    def e_step(self, model: Any, last: bool = False) -> Point:
        """The E-step. If it is the `last`, no M-step will need its statistics."""

    def m_step(self, point: Point) -> Any:
        """The next model."""


@dataclass
class UserProblem:
    """A model with `e_step(x) -> (statistics, log_likelihood)` and `m_step(statistics)`."""

    x: Any
    n_e_steps: int = 0

    def e_step(self, model: Any, last: bool = False) -> Point:
        self.n_e_steps += 1
        statistics, log_likelihood = model.e_step(self.x)
        return Point(model, statistics, float(log_likelihood), float(log_likelihood))

    def m_step(self, point: Point) -> Any:
        return point.model.m_step(point.statistics)


@dataclass
class ModelProblem:
    """An HMM or a mixture."""

    data: Observations
    setting: Setting
    stationary: bool = False
    n_e_steps: int = 0

    def admit(self, model: Model) -> Model:
        """The start, made to meet the constraints."""
        if self.stationary and isinstance(model, HMM):
            return model.evolve(start=stationary_distribution(model.transition))
        return model

    def e_step(self, model: Model, last: bool = False) -> Point:
        self.n_e_steps += 1
        expected = None if last else model.expect(self.data)
        log_likelihood = model.score(self.data) if expected is None else expected.log_likelihood
        log_prior = model.log_prior(self.setting) if self.setting.prior else 0.0
        return Point(model, expected, log_likelihood, log_likelihood + log_prior)

    def m_step(self, point: Point) -> Model:
        model, expected = point.model, point.statistics
        emission = model.emission.maximize(expected.emission, self.setting)
        if emission.moved_far(model.emission):
            self.n_e_steps += 1
            emission = emission.maximize(model.expect(self.data, emission).emission, self.setting)
        updated = model.maximize(expected, emission, self.setting)
        return self._stationary_step(model, expected, updated) if self.stationary else updated

    def _stationary_step(self, model: HMM, expected: Expectations, updated: HMM) -> Model:
        if "transition" not in self.setting.frozen:
            prior = self.setting.prior
            starts = expected.starts + prior.get("start", 0.0) * (model.start > 0)
            counts = expected.transitions + prior.get("transition", 0.0) * (model.transition > 0)
            updated = updated.evolve(
                transition=maximize_stationary(starts, counts, model.transition)
            )
        return self.admit(updated)


def problem_of(
    model: Model, data: Observations, frozen: Any = (), prior: Any = None, stationary: bool = False
) -> ModelProblem:
    """Check the options of a fit against the model."""
    counted = data.encoded.values
    if data.weights is not None and not data.weights.all():
        counted = counted[data.rows_of(data.weights > 0)]
    if not len(counted) or (data.encoded.missing and np.isnan(counted).all()):
        raise ValueError("x has no observations that are not missing or weightless; give some")
    blocks = _frozen_blocks(model, frozen)
    if stationary and not model.is_chain:
        raise ValueError("stationary applies to an HMM, not to a mixture; leave it out")
    if stationary and "start" in blocks and "transition" not in blocks:
        raise ValueError("frozen holds start, which a stationary chain takes from its transitions")
    setting = Setting(counted, blocks, {} if prior is None else _priors(model, prior))
    return ModelProblem(data, setting, stationary)


def _frozen_blocks(model: Model, frozen: Any) -> frozenset[str]:
    listed = isinstance(frozen, Iterable) and not isinstance(frozen, str)
    names = {str(name) for name in (frozen if listed else [frozen]) if name is not None}
    if not names:
        return frozenset()
    if unknown := names - {"emission", *model.kinds()}:
        choices = ", ".join([*model.kinds(), "emission"])
        raise ValueError(f"frozen holds {min(unknown)!r}; choose among {choices}")
    return frozenset(names - {"emission"}).union(
        model.emission.kinds() if "emission" in names else ()
    )


def _priors(model: Model, prior: Any) -> dict[str, Any]:
    """Each block's hyperparameters, as arrays that broadcast against it."""
    kinds, blocks = model.kinds(), model.parameters()
    allowed = [*model.own_kinds(), *model.emission.priors]
    if not isinstance(prior, dict):
        if np.ndim(prior):
            raise ValueError("prior must be one pseudocount, or a dict with an entry for a block")
        count = _hyperparameter("prior", prior, ())
        by_kind = {Kind.SIMPLEX: count, Kind.UNIT: (count, 2 * count)}
        prior = {name: by_kind[kinds[name]] for name in allowed if kinds[name] in by_kind}
    priors: dict[str, Any] = {}
    for name, value in prior.items():
        if name not in allowed:
            raise ValueError(f"prior holds {name!r}; choose among {', '.join(allowed)}")
        shape, label = blocks[name].shape, f"prior[{name!r}]"
        if kinds[name] is Kind.SIMPLEX:
            priors[name] = _hyperparameter(label, value, shape)
            continue
        if not isinstance(value, tuple | list) or len(value) != 2:
            raise ValueError(f"{label} must be a pair, (value, weight); see the family's docstring")
        first, weight = value
        if kinds[name] is Kind.COVARIANCE:
            first = _scatter(label, first, shape[-1])
            weight_shape = (*shape[:-2], 1, 1)
        else:
            weight_shape = (len(blocks[name]), 1) if kinds[name] is Kind.REAL else shape
        if np.shape(weight) == shape[:1]:
            weight = np.reshape(weight, (-1,) + (1,) * (len(shape) - 1))
        signed = kinds[name] in (Kind.REAL, Kind.COVARIANCE)
        priors[name] = (
            _hyperparameter(label, first, shape, signed),
            _hyperparameter(f"the weight in {label}", weight, weight_shape),
        )
    return priors


def _scatter(label: str, value: Any, size: int) -> Any:
    scatter = as_numbers(label, value)
    scatter = scatter * np.eye(size) if scatter.ndim == 0 else scatter
    if scatter.shape[-2:] == (size, size) and np.isfinite(scatter).all():
        slack = 1e-10 * abs(scatter).max()
        symmetric = abs(scatter - scatter.swapaxes(-1, -2)).max() <= slack
        if symmetric and np.linalg.eigvalsh(scatter).min() >= -slack:
            return scatter
    raise ValueError(
        f"{label} needs a scatter that is a number, zero or more, or symmetric positive "
        f"semi-definite {size} × {size} matrices"
    )


def _hyperparameter(label: str, value: Any, shape: tuple[int, ...], signed: bool = False) -> Any:
    array = as_numbers(label, value)
    if not np.isfinite(array).all() or (not signed and (array < 0).any()):
        raise ValueError(f"{label} must be finite{'' if signed else ' and not negative'}")
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise ValueError(
            f"{label} has shape {array.shape}; give a number, or shape {shape}"
        ) from None

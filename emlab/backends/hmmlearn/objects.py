"""hmmlearn's five EM classes, built from emlab's HMMs and read back."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from emlab.backends.conversion import emission_named, stopped_by
from emlab.models import HMM, Model

CLASSES = {
    "categorical": "CategoricalHMM",
    "multinomial": "MultinomialHMM",
    "poisson": "PoissonHMM",
    "gaussian": "GaussianHMM",
    "mixture": "GMMHMM",
}


def from_hmmlearn(fitted: Any) -> HMM:
    """The emlab HMM with the parameters of an hmmlearn object, fitted or set by hand."""
    if not hasattr(fitted, "transmat_"):
        raise ValueError("fitted has no transmat_. Pass an hmmlearn model that has been fitted.")
    return HMM(fitted.startprob_, fitted.transmat_, _read_emission(fitted))


def class_for(model: Model) -> Any:
    from hmmlearn import hmm

    return getattr(hmm, CLASSES[model.emission.name])


def construct(cls: Any, shape: Model, **arguments: Any) -> Any:
    emission: Any = shape.emission
    if emission.name == "categorical":
        arguments["n_features"] = emission.probabilities.shape[1]
    elif emission.name == "multinomial":
        arguments.setdefault("n_trials", None if emission.totals_vary else emission.n_trials)
    elif emission.name == "gaussian":
        arguments["covariance_type"] = emission.covariance_type
    elif emission.name == "mixture":
        arguments["n_mix"] = emission.mixing.shape[1]
        arguments["covariance_type"] = emission.components.covariance_type
    return cls(n_components=shape.n_states, **arguments)


def load_parameters(target: Any, model: Any) -> Any:
    """Assign the model's parameters to hmmlearn's attributes on `target`, and return it."""
    emission = model.emission
    target.startprob_, target.transmat_ = np.array(model.start), np.array(model.transition)
    if emission.name != "categorical":
        target.n_features = emission.n_features
    if emission.name == "poisson":
        target.lambdas_ = np.array(emission.rates)
    elif emission.name == "gaussian":
        target.means_, target.covars_ = np.array(emission.means), np.array(emission.covariances)
    elif emission.name == "mixture":
        target.weights_ = np.array(emission.mixing)
        target.means_, target.covars_ = (
            np.array(block).reshape(*emission.mixing.shape, *block.shape[1:])
            for block in (emission.components.means, emission.components.covariances)
        )
    else:
        target.emissionprob_ = np.array(emission.probabilities)
    return target


def as_columns(model: Model, x: np.ndarray) -> np.ndarray:
    continuous = model.emission.name in ("gaussian", "mixture")
    return np.array(x, dtype=np.float64 if continuous else np.int64).reshape(len(x), -1)


def unsafe(lengths: np.ndarray | None) -> str | None:
    """Why sequences of these lengths must not be given to hmmlearn, if they must not."""
    if lengths is not None and not np.all(lengths):
        return "hmmlearn's kernels reach outside their arrays on a sequence of length 0"
    return None


def _read_emission(source: Any) -> Any:
    if hasattr(source, "lambdas_"):
        return emission_named("poisson", source.lambdas_)
    if hasattr(source, "n_trials"):
        totals = np.unique([] if source.n_trials is None else source.n_trials)
        usual = max(int(np.median(source.n_trials)), 1) if len(totals) else 1
        return emission_named("multinomial", source.emissionprob_, usual, len(totals) != 1)
    if hasattr(source, "emissionprob_"):
        return emission_named("categorical", source.emissionprob_)
    kind, means = source.covariance_type, np.asarray(source.means_)
    if hasattr(source, "n_mix"):
        covars = np.asarray(source.covars_)
        if kind == "tied":  # within each state only, which emlab can hold as full
            kind, covars = "full", np.repeat(covars[:, None], source.n_mix, axis=1)
        flat = [block.reshape(-1, *block.shape[2:]) for block in (means, covars)]
        return emission_named("mixture", source.weights_, emission_named("gaussian", *flat, kind))
    # The public covars_ is always full, raises before a fit, and repeats spherical ones after it.
    covars = np.asarray(source._covars_)
    if kind == "spherical":
        covars = covars.reshape(len(means), -1)[:, 0]
    return emission_named("gaussian", means, covars, kind)


@contextmanager
def quiet() -> Iterator[None]:
    """Silence its complaints about convergence and NaN: the referee reports on both."""
    loggers = [logging.getLogger(f"hmmlearn.{name}") for name in ("base", "hmm")]
    disabled = [logger.disabled for logger in loggers]
    try:
        for logger in loggers:
            logger.disabled = True
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, was in zip(loggers, disabled, strict=True):
            logger.disabled = was


def has_converged(fitted: Any) -> bool:
    """Its own flag is also true when the cap is reached."""
    return stopped_by(fitted.tol, list(fitted.monitor_.history))

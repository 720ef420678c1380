"""Data that an HMM describes only roughly, in three of the usual ways.

Each is a study's `generator` and departs from `model`, the scenario's truth. It returns that model
as the truth, so that a study's errors show the bias that the departure causes.
"""

from typing import Any

import numpy as np
from scipy.special import ndtr

from emlab.compute.arrays import Ints
from emlab.models import HMM, Model
from emlab.parameters.spaces import REAL

Drawn = dict[str, Any]

_TAIL = 1e-15  # A probability of exactly 0 or 1 would have an infinite quantile.


def _refuse_formulas(model: Model, name: str) -> None:
    if model.designs:
        raise ValueError(f"{name} departs from a truth with no covariates or lags")


def semi_markov(
    lengths: Ints, rng: np.random.Generator, model: HMM, shape: float | None = None
) -> Drawn:
    """Stays that are not geometric, with the model's mean stays, moves and emissions.

    A stay is one step plus a negative binomial count with this `shape`. At 1 it is geometric, and
    the data follow the HMM. Larger shapes make stays more regular, and with none the count is
    Poisson. Each sequence begins with a new stay.
    """
    _refuse_formulas(model, "semi_markov")
    if not model.is_chain or model.transition.diagonal().max() == 1:
        raise ValueError("semi_markov needs an HMM in which every state can be left")
    if shape is not None and not shape > 0:
        raise ValueError(f"shape is {shape}; give a positive number")
    moves = model.transition * (1 - np.eye(model.n_states))
    moves /= moves.sum(axis=1, keepdims=True)
    further_steps = np.maximum(model.mean_dwell_times - 1, 0.0)

    path: list[int] = []
    for end in np.cumsum(lengths):
        state = rng.choice(model.n_states, p=model.start)
        while len(path) < end:
            # A Poisson count whose mean is gamma distributed is negative binomial.
            factor = 1.0 if shape is None else rng.gamma(shape, 1 / shape)
            stay = 1 + rng.poisson(factor * further_steps[state])
            path += [state] * min(stay, end - len(path))
            state = rng.choice(model.n_states, p=moves[state])
    states = np.array(path)
    return {"x": model.emission.sample(states, rng), "states": states, "truth": model}


def heterogeneous(
    lengths: Ints,
    rng: np.random.Generator,
    model: Model,
    spread: float = 0.3,
    blocks: str | list[str] | None = None,
    covariates: Any = None,
) -> Drawn:
    """Sequences that differ from one another, as individuals do: each has its own parameters.

    They are the model's with normal noise of size `spread`. That is in standard deviations for a
    mean, and on the log scale for a rate, a variance or the odds of a probability. `blocks` names
    the parameters that vary, by default those of the emission.
    """
    if not spread >= 0:
        raise ValueError(f"spread is {spread}; give zero or more")
    usual, spaces, deviations = model.parameters(), model.spaces(), model.magnitudes()
    varying = [blocks] if isinstance(blocks, str) else blocks or list(model.emission.parameters())
    if unknown := set(varying) - set(usual):
        raise ValueError(f"blocks has {min(unknown)!r}; choose from {', '.join(usual)}")
    sequences = []
    for length, end in zip(lengths, np.cumsum(lengths), strict=True):
        own = {}
        for name in varying:
            space, block = spaces[name], usual[name]
            unit = deviations.get(name, 1.0) if space is REAL else space.unit(block)
            own[name] = space.perturbed(block, rng.normal(0, spread, block.shape), unit)
        rows = None if covariates is None else covariates[end - length : end]
        sequences.append(model.with_parameters(own).sample(length, rng, rows))
    x, states = map(np.concatenate, zip(*sequences, strict=True))
    return {"x": x, "states": states, "truth": model}


def autocorrelated(
    lengths: Ints, rng: np.random.Generator, model: Model, correlation: float = 0.5
) -> Drawn:
    """Observations that depend on the one before, for as long as the state lasts.

    Within a stay, a standard normal AR(1) process with this `correlation` picks the quantile of
    the state's distribution. So each observation keeps the model's distribution, in any family.
    """
    if not -1 < correlation < 1:
        raise ValueError(f"correlation is {correlation}; give a number between -1 and 1")
    _refuse_formulas(model, "autocorrelated")
    emission = model.emission
    if emission.n_features > 1:
        raise ValueError("autocorrelated draws one column, and the model has several")
    states = model.sample(lengths, rng)[1]
    continues = np.append(False, states[1:] == states[:-1])
    continues[np.cumsum(lengths)[:-1]] = False

    z = rng.standard_normal(len(states))
    for t in np.flatnonzero(continues):
        z[t] = correlation * z[t - 1] + np.sqrt(1 - correlation**2) * z[t]
    levels = ndtr(z).clip(_TAIL, 1 - _TAIL)
    x = emission.marginal(0).ppf(levels[:, None])[np.arange(len(states)), states]
    return {"x": x, "states": states, "truth": model}

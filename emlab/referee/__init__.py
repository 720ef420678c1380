"""The judge of every implementation, emlab's own engine included.

It reads a model's parameters and nothing else: the densities are SciPy's, the recursions are the
textbook's in log space, and so are the updates. It imports nothing from the engine, which is why
logic that stands there is written here a second time.

`model` is an `em.HMM` or an `em.Mixture`. `x` holds the sequences end to end, as numbers, with
symbols as their codes and NaN for a missing value. `lengths` splits it; None is one sequence.
A model with formulas also needs `covariates`, a DataFrame with a row for each of x.
"""

from typing import Any

import numpy as np

from emlab.referee.families import Columnwise, Family, NoMaximum, read_family
from emlab.referee.families.marginals import NoTextbookForm
from emlab.referee.lattice import Impossible, lattice_of
from emlab.referee.model import read_model

__all__ = [
    "Columnwise",
    "Family",
    "Impossible",
    "NoMaximum",
    "NoTextbookForm",
    "em_step",
    "has_unique_update",
    "lattice_of",
    "log_likelihood",
    "path_score",
    "posterior",
    "read_family",
    "viterbi",
]


def log_likelihood(model: Any, x: Any, lengths: Any = None, covariates: Any = None) -> float:
    """log P(x); -inf if x is impossible."""
    return lattice_of(model, x, lengths, covariates=covariates).log_likelihood


def posterior(model: Any, x: Any, lengths: Any = None, covariates: Any = None) -> np.ndarray:
    """γ, (N, K)."""
    return lattice_of(model, x, lengths, covariates=covariates).gamma


def viterbi(model: Any, x: Any, lengths: Any = None, covariates: Any = None) -> np.ndarray:
    """A most probable path, (N,)."""
    return lattice_of(model, x, lengths, covariates=covariates).best_path()


def path_score(model: Any, x: Any, path: Any, lengths: Any = None, covariates: Any = None) -> float:
    """log P(x, path)."""
    return lattice_of(model, x, lengths, covariates=covariates).path_score(np.asarray(path))


def em_step(
    model: Any, x: Any, lengths: Any = None, covariates: Any = None
) -> dict[str, np.ndarray]:
    """The blocks after one maximum-likelihood update, named as in `model.parameters()`.

    Raises NoMaximum if a state has collapsed, since the referee knows no floors.
    """
    return lattice_of(model, x, lengths, covariates=covariates).updated().blocks()


def has_unique_update(model: Any, x: Any) -> bool:
    """Whether every correct implementation must arrive at `em_step`'s parameters.

    It need not if Q has no closed-form maximum, or if values are missing, which EM may either
    leave out or count among the hidden variables.
    """
    read = read_model(model)
    return read.emission.has_unique_update and not read.logits and not np.isnan(x).any()

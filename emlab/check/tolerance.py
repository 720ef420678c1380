"""How far an answer is from the referee's, and how far it may be."""

from dataclasses import dataclass

import numpy as np

from emlab.backends.answers import WrongAnswer

Blocks = dict[str, np.ndarray]  # parameters by name


@dataclass(frozen=True)
class Tolerance:
    score: float  # relative; also what Q may fall or stop short by, relative to the likelihood
    posterior: float  # absolute
    parameter: float  # relative to the largest entry of the block


# float32 rounds at 6e-8, so the first tier notices it; exact float64 code stays below 1e-11.
TOLERANCES = {"core": Tolerance(1e-10, 1e-9, 1e-8), "hard": Tolerance(1e-8, 1e-6, 1e-6)}


def score_scale(score: float, n_observations: int) -> float:
    """The size of a log-likelihood's terms, which their sum can hide by passing through 0."""
    return max(abs(score), n_observations, 1)


def score_error(theirs: float, right: float, n_observations: int) -> float:
    """The relative error of a log-probability. NaN, or a wrong infinity, is infinitely wrong."""
    if not np.isfinite([theirs, right]).all():
        return 0.0 if theirs == right else np.inf
    return abs(theirs - right) / score_scale(right, n_observations)


def block_errors(given: Blocks, right: Blocks) -> dict[str, float]:
    """The largest error in each block of parameters, relative to the block's largest entry."""
    errors = {}
    for block, values in right.items():
        if given[block].shape != values.shape:  # such as covariances of another type
            shapes = f"{given[block].shape}, and should have {values.shape}"
            raise WrongAnswer(f"its model's {block} have the shape {shapes}")
        errors[block] = float(abs(given[block] - values).max() / (abs(values).max() or 1.0))
    return errors

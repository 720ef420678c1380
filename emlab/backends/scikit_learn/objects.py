"""What scikit-learn's two Gaussian mixtures have in common."""

from collections.abc import Callable
from typing import Any

import numpy as np

from emlab.backends.conversion import without_warnings


def precision_factors(emission: Any) -> np.ndarray:
    """scikit-learn's `precisions_cholesky_` for a Gaussian."""
    if emission.covariance_type in ("full", "tied"):
        return np.linalg.inv(np.linalg.cholesky(emission.covariances)).swapaxes(-1, -2)
    return emission.covariances**-0.5


def replayed(
    fit: Callable[..., Any], fitted: Any, data: np.ndarray, read: Callable[[Any], Any]
) -> list[Any]:
    """The start and each update of `fitted`, which `fit()` gave. Empty after several starts."""
    if fitted.n_init > 1:  # it does not say which start won
        return []
    with without_warnings():  # the same start again, then an iteration at a time
        replay = fit(max_iter=0, warm_start=True)
        path = [read(replay)]
        replay.set_params(max_iter=1)
        path += [read(replay.fit(data)) for _ in range(1, fitted.n_iter_)]
    return [*path, read(fitted)]

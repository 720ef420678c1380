"""The rows of an autoregression, for a library that takes lags as ordinary regressors.

Such a library is given each sequence without its first `lags` rows, so all must be longer.
"""

import numpy as np


def explained_rows(lengths: np.ndarray, lags: int) -> np.ndarray:
    """A mask of the rows that follow their sequence's first `lags`."""
    starts = np.cumsum(lengths) - lengths
    return np.arange(lengths.sum()) - np.repeat(starts, lengths) >= lags


def for_every_row(results: np.ndarray, lengths: np.ndarray, lags: int) -> np.ndarray:
    """The explained rows' results, with each sequence's first repeated for the rows before it."""
    explained = explained_rows(lengths, lags)
    return results[np.cumsum(explained) - explained]

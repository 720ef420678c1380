"""What several adapters need to move data, parameters and arguments to a library and back."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from emlab.family import family

# Libraries warn of what matched mode does on purpose, such as running to the cap.
without_warnings = partial(warnings.catch_warnings, action="ignore")


def emission_named(name: str, *arguments: Any) -> Any:
    """Build an emission from a library's parameters, which the family validates."""
    return family(name)(*arguments)


def positions_by_length(lengths: np.ndarray) -> list[np.ndarray]:
    """For each length above 0, the rows of x that its sequences take up, (sequences, length)."""
    starts = np.cumsum(lengths) - lengths
    return [starts[lengths == n, None] + np.arange(n) for n in np.unique(lengths[lengths > 0])]


def in_original_order(batches: Sequence[Any], positions: Sequence[np.ndarray]) -> np.ndarray:
    """Join results shaped (sequences, length, ...), one for each of `positions`, as (N, ...)."""
    rows = np.concatenate([np.asarray(b).reshape(-1, *b.shape[2:]) for b in batches])
    ordered = np.empty_like(rows)
    ordered[np.concatenate([p.ravel() for p in positions])] = rows
    return ordered


def probabilities(rows: Any) -> np.ndarray:
    """Distributions along the last axis in float64. Only float32's rounding is normalised away."""
    rows = np.asarray(rows)
    wide = rows.astype(np.float64)
    sums = wide.sum(axis=-1, keepdims=True)
    return wide / sums if rows.dtype == np.float32 and np.allclose(sums, 1, atol=1e-3) else wide


def covariances(values: Any, covariance_type: str) -> np.ndarray:
    """Covariances in float64. Only float32's rounding is symmetrised away."""
    values = np.asarray(values)
    wide = values.astype(np.float64)
    if values.dtype == np.float32 and covariance_type in ("full", "tied"):
        return (wide + wide.swapaxes(-1, -2)) / 2
    return wide


def stopped_by(tol: float, scores: Sequence[float]) -> bool:
    """Whether the last gain was below `tol`, for a library with no flag that says so."""
    return len(scores) > 1 and bool(scores[-1] - scores[-2] < tol)


def check_arguments(library: str, arguments: Mapping[str, Any], allowed: Iterable[str]) -> None:
    """Refuse a constructor argument that the library lacks or that the scenario decides."""
    choices = sorted(allowed)
    for key in arguments:
        if key not in choices:
            raise ValueError(
                f"{library}'s arguments cannot include {key!r}. Choose from {', '.join(choices)}."
            )


def listed(arguments: Mapping[str, Any]) -> list[str]:
    """The user's own constructor arguments as an adjustment, if there are any."""
    given = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
    return [f"The config passes {given}."] if given else []

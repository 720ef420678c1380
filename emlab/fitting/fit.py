"""The result of a fit."""

from dataclasses import dataclass, field
from typing import Any, Literal

from emlab.compute.arrays import Floats
from emlab.fitting.problem import Problem

StopReason = Literal["converged", "max_iter", "decreased", "not_finite"]


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted model, and how EM got there.

    `stop_reason` is "converged" if the gain fell below the tolerance and "max_iter" if the cap
    came first. Only a faulty E- or M-step leads to "decreased" or "not_finite".
    """

    model: Any
    history: Floats = field(repr=False)  # Log-likelihoods: the start's, then after each update.
    objective: Floats = field(repr=False)  # The same plus the log-prior; this is what never falls.
    stop_reason: StopReason
    n_e_steps: int  # Including those of rejected extrapolations and of abandoned starts.
    problem: Problem = field(repr=False)  # The data and the constraints.
    models: tuple[Any, ...] = field(default=(), repr=False)  # If kept: one for each of `history`.
    empty_states: tuple[int, ...] = ()  # Those that account for almost no observation.
    floored_states: tuple[int, ...] = ()  # Those whose spread is held up by a floor.
    n_starts: int = 1
    n_best: int = 1  # How many of the starts reached this value.

    @property
    def log_likelihood(self) -> float:
        """That of `model`."""
        return float(self.history[-1])

    @property
    def n_iter(self) -> int:
        """The number of updates."""
        return len(self.history) - 1

    @property
    def converged(self) -> bool:
        """Whether the gain fell below the tolerance. Reaching the cap is not convergence."""
        return self.stop_reason == "converged"

"""What the caller asks of a search, and when its jobs are worth a thread."""

import math
from dataclasses import dataclass

from emlab.driver.problem import ModelProblem
from emlab.driver.run import Callback, Run
from emlab.models import Model, Prepared

_LARGE = 60_000  # Rows times states and columns, from which two thirds of a search is in kernels.


@dataclass(frozen=True)
class Settings:
    """The options of `fit_hmm` that bear on its runs."""

    n_starts: int | None
    max_iter: int
    tol: float | None
    keep_models: bool = False
    callback: Callback | None = None
    # Which few rows happen to lie close in an excerpt says nothing about all the data.
    is_excerpt: bool = False
    to_beat: float = -math.inf  # A search whose leader is far below this value ends early.

    def begin(self, problem: ModelProblem, start: Model) -> Run:
        """An accelerated run from this start."""
        return Run(problem, start, True, self.keep_models, self.callback)

    def finish(self, run: Run, roughly: float = 0.0) -> Run:
        """The run, taken to the cap or to the tolerance, which is no finer than `roughly`."""
        tol = max(self.tol or 0.0, roughly) if roughly else self.tol
        return run.advance(self.max_iter - len(run.history) + 1, tol)


def is_worth_threads(data: Prepared) -> bool:
    """Whether fits side by side gain. On small data they would wait for each other's Python."""
    return len(data) * (data.emission.unmixed().n_states + data.values.shape[1]) >= _LARGE

"""An estimator's `monitor_`."""

import sys
from collections import deque
from dataclasses import dataclass, field


@dataclass
class ConvergenceMonitor:
    """Keeps the log-likelihoods and says when to stop. Override `converged` for another rule."""

    tol: float
    n_iter: int
    verbose: bool
    history: deque[float] = field(default_factory=deque)
    iter: int = 0

    def report(self, log_prob: float) -> None:
        if self.verbose:
            gain = log_prob - self.history[-1] if self.history else float("nan")
            print(f"{self.iter + 1:10d} {log_prob:16.8f} {gain:+16.8f}", file=sys.stderr)
        self.history.append(log_prob)
        self.iter += 1

    @property
    def converged(self) -> bool:
        """Whether the last change was below `tol`. Reaching `n_iter` is not convergence."""
        # Under a prior the likelihood may fall while the fit is still on its way.
        return self.iter > 1 and abs(self.history[-1] - self.history[-2]) < self.tol

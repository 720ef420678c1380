"""The options of the hmmlearn backend, which its EM and its variational Bayes both obey."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge

from emlab.backends.base import Mode


@dataclass(frozen=True)
class Options:
    # Unset: scaled until that underflows in matched mode, and hmmlearn's choice in default mode.
    implementation: Literal["scaling", "log"] | None = None
    restarts: Annotated[int, Ge(1)] = 1  # default mode keeps the best of this many fits
    arguments: dict[str, Any] = field(default_factory=dict)  # for the constructor

    def implementation_and_restarts(self, mode: Mode) -> list[str]:
        """The adjustments that its EM and its variational Bayes share."""
        chosen = [f'implementation="{self.implementation}".'] if self.implementation else []
        if mode == "default":
            if self.restarts > 1:
                chosen.append(f"The best of {self.restarts} fits is kept.")
            return chosen
        return chosen or ['implementation="scaling", its faster one, or "log" if that underflows.']

    def with_fallback(self, target: Any, reload: Callable[[], Any], work: Callable[[], Any]) -> Any:
        """Do `work`. If scaling underflows, `target` goes over to logs for good and tries again."""
        try:
            return work()
        except ValueError as error:
            if self.implementation or "underflow" not in str(error):
                raise
        reload()
        target.implementation = "log"
        return work()

    def best_of(
        self, seed: int, fit: Callable[[int], Any], score: Callable[[Any], float]
    ) -> tuple[int, Any]:
        """The winning restart's seed and its fit, whose own random_state may be used up."""
        seeds = np.random.SeedSequence(seed).generate_state(self.restarts).tolist()
        if self.restarts == 1:
            return seeds[0], fit(seeds[0])
        scored, failure = [], ValueError("Every restart ended with a likelihood of NaN.")
        for each in seeds:
            try:
                fitted = fit(each)
                scored.append((score(fitted), each, fitted))
            except ValueError as error:  # someone who restarts passes over a start that fails
                failure = error
        if not (scored := [entry for entry in scored if not np.isnan(entry[0])]):
            raise failure
        return max(scored, key=lambda entry: entry[0])[1:]

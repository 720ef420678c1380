"""A problem that is fitted by variational Bayes. Fits are `Belief`s, and are judged by the ELBO."""

import math
from contextlib import suppress
from functools import partial
from typing import Any

from emlab.backends.variational.belief import Belief
from emlab.backends.variational.native import NativeVariational, searched
from emlab.referee.variational_update import updated, visits
from emlab.study.problem import Problem, Trajectory
from emlab.study.seeds import seed_of
from emlab.study.trial import Trial
from emlab.variational.search import holds_rows

_UPDATES_FROM_TRUTH = 100


class BeliefTrajectory(Trajectory):
    """Its trace is the referee's ELBO. There is no Q to audit."""

    _problem: "BeliefProblem"

    def follow(self, model: Any) -> None:
        self.trace.append(self._problem.elbo(model))
        self.models.append(model)


class BeliefProblem(Problem):
    """The prior depends on the data and the fitted shape alone, so all bounds are comparable."""

    objective = "elbo"
    _any_start: Belief

    def trajectory(self, audited: bool) -> Trajectory:
        return BeliefTrajectory(self, audited=False)

    def start(self, kind: str, seed: int) -> Any:
        """One update away from EM's start of that kind."""
        near = partial(Belief.near, super().start(kind, seed), self.data.x, self.data.lengths)
        self._any_start = self.remember(("belief", kind, seed), near)
        return self._any_start

    def elbo(self, belief: Any) -> float:
        """The referee's, under the problem's own prior, whichever a backend has returned."""
        return self._any_start.with_posterior(belief.posterior).elbo(self.data.x, self.data.lengths)

    def updated(self, model: Any) -> Any:
        return model.with_posterior(updated(model, self.data.x, self.data.lengths))

    def has_unique_update(self, model: Any) -> bool:
        return True

    def _search(self) -> float | None:
        """The higher bound of emlab's default fit and of a run from a truth of that shape."""
        x, lengths, seed = self.data.x, self.data.lengths, seed_of(self._source.name, "search", 0)
        has_truth = self.truth is not None and self._well_specified
        start = self.start("truth" if has_truth else "random", seed)
        bounds = []
        with suppress(ValueError, ArithmeticError):  # That is no fault of the trial's backend.
            found = searched(start, x, lengths, seed).point.model.hyperparameters()
            bounds.append(self.elbo(start.with_posterior(found)))
            if has_truth:
                engine = NativeVariational(accelerate=True)
                call = engine.prepare("em", start, x, lengths, _UPDATES_FROM_TRUTH)
                bounds.append(self.elbo(call.answer()))
        return max(filter(math.isfinite, bounds), default=None)

    def scores_of_fit(self, model: Any) -> dict[str, float | None]:
        """The bound, beside the scores of the posterior's centre."""
        return {"elbo": self.elbo(model), **self.scores(model.centre)}

    def judge(self, model: Any, trial: Trial) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        """The centre is no maximum of the likelihood, so it has no AIC or BIC.

        Nor can it collapse: under a proper prior the bound is finite.
        """
        used = holds_rows(visits(model, self.data.x, self.data.lengths))
        centre, measures, details = self._against_truth(model.centre, trial)
        return centre, measures | {"collapsed": False, "used_states": int(used.sum())}, details

"""The core cases of variational Bayes, and a backend's updates on them beside the referee's."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from emlab.backends import Backend
from emlab.backends.answers import checked_step
from emlab.check.case import Case, Planned
from emlab.check.core import generator, plan_core_case
from emlab.check.result import Difference, Verdict
from emlab.check.tolerance import TOLERANCES, block_errors, score_scale
from emlab.check.updates import reported_scores, whole_loop, worst_entry
from emlab.referee.variational_update import updated

_STEPS = 3
_MISSING = 0.15  # the share of values that a case with gaps loses
_GAUSSIANS = [("gaussian", {"covariance_type": k}) for k in ("full", "diag", "spherical", "tied")]
_FAMILIES: list[tuple[str, dict[str, Any]]] = [*_GAUSSIANS, ("categorical", {}), ("poisson", {})]


def variational_cases(seed: int) -> Iterator[Planned]:
    for family, options in _FAMILIES:
        chain, mixture = (
            plan_core_case(seed, family, options, kind) for kind in ("ragged", "rows")
        )
        with_gaps = chain[0].replace("ragged", "gaps"), chain[1]
        for plain_name, draw in (chain, mixture, with_gaps):
            name = f"variational/{plain_name}"
            yield name, partial(_case, seed, name, draw)


def _case(seed: int, name: str, draw: Callable[[], Case]) -> Case:
    case = replace(draw(), name=name, n_steps=_STEPS, method="variational")
    if not name.endswith("gaps"):
        return case
    x = np.where(generator(seed, name).random(case.x.shape) < _MISSING, np.nan, case.x)
    return replace(case, about="Some values are missing.", x=x)


def compare_variational(backend: Backend, case: Case, lent: Case) -> Iterator[Difference]:
    """Each update from the backend's own previous posterior, its bounds, and its whole loop."""
    tolerance, x, lengths = TOLERANCES[case.tier].parameter, case.x, case.lengths
    before, steps, bounds = case.start, [], []
    updates = itertools.islice(backend.steps(lent.start, lent.x, lent.lengths), case.n_steps)
    for k, step in enumerate(updates, start=1):
        steps.append(checked_step(step, before))
        bounds.append(before.elbo(x, lengths))
        # It is read under the case's own prior, whichever the backend has returned.
        after = case.start.with_posterior(step.model.posterior)
        right = before.with_posterior(updated(before, x, lengths))
        error = max(block_errors(after.parameters(), right.parameters()).values())
        if error > tolerance:
            entry = worst_entry(after.parameters(), right.parameters(), tolerance)
            gain, possible = (each.elbo(x, lengths) - bounds[-1] for each in (after, right))
            slack = TOLERANCES[case.tier].score * score_scale(bounds[-1], len(x))
            verdict: Verdict = "lowers the ELBO" if gain < -slack else "short of the best ELBO"
            reading = f"The ELBO gains {gain:.3g}, where it could gain {possible:.3g}."
            detail = f"After update {k}, {entry} {reading}"
            yield Difference("update", verdict, detail, error, tolerance, step=k)
            return
        before = after
    yield from reported_scores(case, steps, bounds)
    yield from whole_loop(backend, case, lent, before)

"""The core cases of variational Bayes, and a backend's updates on them beside the referee's."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from emlab.backends import Backend
from emlab.check.case import Case
from emlab.check.core import core_case, generator
from emlab.check.result import Difference, Verdict
from emlab.check.tolerance import TOLERANCES, block_errors, score_scale
from emlab.check.updates import reported_scores, worst_entry
from emlab.referee.variational_update import updated

_STEPS = 3
_MISSING = 0.15  # the share of values that a case with gaps loses
_GAUSSIANS = [("gaussian", {"covariance_type": k}) for k in ("full", "diag", "spherical", "tied")]
_FAMILIES: list[tuple[str, dict[str, Any]]] = [*_GAUSSIANS, ("categorical", {}), ("poisson", {})]


def variational_cases(seed: int) -> Iterator[Case]:
    for family, options in _FAMILIES:
        chain, mixture = (
            replace(case, name=f"variational/{case.name}", n_steps=_STEPS, method="variational")
            for case in (core_case(seed, family, options, kind) for kind in ("ragged", "rows"))
        )
        yield from (chain, mixture)
        name = chain.name.replace("ragged", "gaps")
        x = np.where(generator(seed, name).random(chain.x.shape) < _MISSING, np.nan, chain.x)
        yield replace(chain, name=name, about="Some values are missing.", x=x)


def compare_variational(backend: Backend, case: Case, lent: Case) -> Iterator[Difference]:
    """Each update from the backend's own previous posterior, its bounds, and its whole loop."""
    tolerance, x, lengths = TOLERANCES[case.tier].parameter, case.x, case.lengths
    before, steps, bounds = case.start, [], []
    updates = itertools.islice(backend.steps(lent.start, lent.x, lent.lengths), case.n_steps)
    for k, step in enumerate(updates, start=1):
        steps.append(step)
        bounds.append(before.elbo(x, lengths))
        # It is read under the case's own prior, whichever the backend has returned.
        after = case.start.with_posterior(step.model.posterior)
        right = before.with_posterior(updated(before, x, lengths))
        if (
            error := max(block_errors(after.parameters(), right.parameters()).values())
        ) > tolerance:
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
    call = backend.prepare("em", lent.start, lent.x, lent.lengths, case.n_steps)
    theirs, stepped = call.answer().parameters(), before.parameters()
    if (error := max(block_errors(theirs, stepped).values())) > tolerance:
        entry = worst_entry(theirs, stepped, tolerance)
        detail = f"After {case.n_steps} updates in one call, {entry}"
        yield Difference("loop", "short of the best ELBO", detail, error, tolerance)

"""A backend's EM updates beside the referee's, and what the audit makes of those that differ."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from emlab import referee
from emlab.backends import Backend, Step
from emlab.backends.answers import checked_model, checked_step
from emlab.check import hints
from emlab.check.case import Case
from emlab.check.result import Difference, Verdict
from emlab.check.tolerance import (
    TOLERANCES,
    Blocks,
    block_errors,
    score_error,
    score_scale,
)
from emlab.models import Model
from emlab.referee import audit
from emlab.referee.lattice import Lattice

_ROUNDING = 100  # in tolerances: how far single precision can take an update
_SETTLED = 1e-10  # an update that moves no block by more has arrived
_SETTLING_STEPS = (1, 40, 200, 1000, 4000)  # tried in turn
_STALLED = 0.1  # nats that even a slow update does not leave after all of those


def compare_updates(backend: Backend, case: Case, lent: Case) -> Iterator[Difference]:
    """Compare each update from the backend's own previous model, then its whole loop at once."""
    steps: list[Step] = []
    failure = None
    try:
        for step in itertools.islice(
            backend.steps(lent.model, lent.x, lent.lengths, **lent.keywords), case.n_steps
        ):
            steps.append(checked_step(step, case.model))
    except Exception as error:  # an earlier wrong update is the better explanation
        failure = error
    models = [case.model, *(step.model for step in steps)]
    lattices = [case.lattice(model) for model in models]
    wrong = None
    if exact := _exact_blocks(case):
        right = _referees_updates(lattices[: case.n_steps], exact)
        wrong = _first_wrong_update(backend, case, models, lattices, right)
        if not wrong and len(right) < min(len(models), case.n_steps):
            # A state collapses there, so only the earlier updates can be judged.
            if right:
                yield from compare_updates(backend, replace(case, n_steps=len(right)), lent)
            return
    if wrong:
        yield wrong
    elif failure:
        raise failure
    yield from _lost_zeros(models)
    if wrong:
        return
    scores = [lattice.log_likelihood for lattice in lattices]
    if case.unique_update:
        yield from reported_scores(case, steps, scores[:-1])
        yield from _short_of_q(case, lattices)
        yield from whole_loop(backend, case, lent, models[-1])
        return
    yield from list(_falls(case, scores)) or _wrong_limit(backend, case, lent)
    if case.model.designs:
        yield from reported_scores(case, steps, scores[:-1])
        yield from whole_loop(backend, case, lent, models[-1])


def _short_of_q(case: Case, lattices: Sequence[Lattice]) -> Iterator[Difference]:
    """Parameters that agree to their tolerance must also reach the maximum of Q."""
    table = _audit(lattices)
    slack = _slack(case, lattices[0].log_likelihood)
    if (worst := max(table["q_shortfall"].max(), -table["q_gain"].min())) > slack:
        k = int(table["q_shortfall"].argmax()) + 1
        verdict, reading = _read_audit(case, lattices, k)
        yield Difference("update", verdict, f"Update {k}: {reading}", worst, slack, step=k)


def _exact_blocks(case: Case) -> list[str]:
    """The blocks whose update every correct implementation must share with the referee.

    Q is a sum with a term for each part of the model. So beside a logit, or a regression that
    needs iteration, the other parts still have their closed forms.
    """
    model = case.model
    if case.unique_update:
        return list(model.parameters())
    if not model.designs or np.isnan(case.x).any():
        return []
    blocks = list(model.dynamics.own_spaces())
    if referee.read_family(model.emission).has_unique_update:
        blocks += model.emission.parameters()
    return blocks


def _audit(lattices: Sequence[Lattice]) -> pd.DataFrame:
    return audit.table([audit.audit_step(*pair) for pair in itertools.pairwise(lattices)])


def _updated(backend: Backend, lent: Case, model: Model, n_steps: int = 1) -> Model:
    call = backend.prepare("em", model, lent.x, lent.lengths, n_steps, **lent.keywords)
    return checked_model(call.answer(), model)


def _slack(case: Case, log_likelihood: float) -> float:
    """How far rounding may move Q."""
    return TOLERANCES[case.tier].score * score_scale(log_likelihood, len(case.x))


def _referees_updates(lattices: Sequence[Lattice], blocks: Collection[str]) -> list[Blocks]:
    """Those blocks of the right update from each model, up to the first from which none exists."""
    updates = []
    with suppress(referee.NoMaximum, referee.Impossible):
        for lattice in lattices:
            # An emission's maximum can take a long search.
            needs_emission = not lattice.model.emission.blocks().keys().isdisjoint(blocks)
            updated = lattice.updated() if needs_emission else lattice.with_updated_chain()
            updates.append({name: updated.blocks()[name] for name in blocks})
    return updates


def _first_wrong_update(
    backend: Backend,
    case: Case,
    models: list[Model],
    lattices: list[Lattice],
    updates: list[Blocks],
) -> Difference | None:
    """The first update that is clearly wrong, or else the first that is off by mere rounding.

    Rounding may be a known weakness, and must not hide a real fault in a later update.
    """
    tolerance, found = TOLERANCES[case.tier].parameter, None
    for k, right in enumerate(updates[: len(models) - 1], start=1):
        before, theirs = models[k - 1], models[k].parameters()
        error = max(block_errors(theirs, right).values())
        if error > _ROUNDING * tolerance or (error > tolerance and not found):
            verdict, reading = _read_audit(case, lattices, k)
            detail = f"After update {k}, {worst_entry(theirs, right, tolerance)} {reading}"
            hint = hints.for_update(backend, case, before, theirs, right)
            found = Difference("update", verdict, detail, error, tolerance, hint, k)
        if error > _ROUNDING * tolerance:
            break
    return found


def worst_entry(theirs: Blocks, right: Blocks, tolerance: float) -> str:
    errors = block_errors(theirs, right)
    block, *others = sorted((b for b in errors if errors[b] > tolerance), key=lambda b: -errors[b])
    given, wanted = theirs[block], right[block]
    at = np.unravel_index(abs(given - wanted).argmax(), wanted.shape)
    rest = f"so do {' and '.join(others)}" if others else "the other blocks agree"
    return (
        f"{block}[{','.join(map(str, at))}] is {given[at]:.10g} for {wanted[at]:.10g} and differs "
        f"by {errors[block]:.1e} of the block's size; {rest}."
    )


def _read_audit(case: Case, lattices: Sequence[Lattice], k: int) -> tuple[Verdict, str]:
    """The audit's account of update k, and of the first from there on that lowers Q."""
    try:
        table = _audit(lattices[k - 1 :])
    except referee.Impossible:
        return "lowers Q", "It arrives at a model under which the data are impossible."
    gains, shortfall = table["q_gain"].to_numpy(), table["q_shortfall"].iloc[0]
    slack = _slack(case, table["log_likelihood"].iloc[0])
    if gains[0] < -slack:
        return "lowers Q", f"Q falls by {-gains[0]:.3g}, which no EM update allows."
    reading = f"Q rises by {gains[0]:.3g}, and stops {abs(shortfall):.2g} short of its maximum"
    if shortfall < -slack:  # only a mixture emission's update can be beaten
        reading = (
            f"Q rises by {gains[0]:.3g}. That is {-shortfall:.2g} more than in the textbook "
            "update, which for a mixture emission is one inner EM step and no maximum either"
        )
    if (falls := np.flatnonzero(gains < -slack)).size:
        first = falls[0]
        return "lowers Q", f"{reading}; update {k + first} lowers Q by {-gains[first]:.3g}."
    return "short of Q's maximum", f"{reading}."


def _lost_zeros(models: Sequence[Model]) -> Iterator[Difference]:
    first, last = models[0].parameters(), models[-1].parameters()
    for block in ("transition", "start", "weights"):
        if block in first and (grown := last[block] * (first[block] == 0)).any():
            at = ",".join(map(str, np.unravel_index(grown.argmax(), grown.shape)))
            detail = f"{block}[{at}] was 0 and is {grown.max():.3g} after update {len(models) - 1}."
            yield Difference("zeros", "loses a zero", detail, float(grown.max()), 0.0)
            return


def _falls(case: Case, scores: Sequence[float]) -> Iterator[Difference]:
    tolerance = TOLERANCES[case.tier].score
    for k, (before, after) in enumerate(itertools.pairwise(scores), start=1):
        if not after >= before and (error := score_error(after, before, len(case.x))) > tolerance:
            detail = f"Update {k} takes it from {before:.10g} to {after:.10g}."
            yield Difference("update", "lowers the likelihood", detail, error, tolerance, step=k)
            return
    if score_error(scores[-1], scores[0], len(case.x)) <= tolerance:
        detail = "The likelihood does not rise at all, though the start is no optimum."
        yield Difference("update", "short of Q's maximum", detail)


def _wrong_limit(backend: Backend, case: Case, lent: Case) -> Iterator[Difference]:
    """Updates that climb by different steps must still end where the referee's stands still."""
    model, tolerance = lent.model, TOLERANCES["hard"].parameter
    taken = 0
    for n_steps in _SETTLING_STEPS:
        before = case.lattice(model).log_likelihood
        model, taken = _updated(backend, lent, model, n_steps), taken + n_steps
        if not (updates := _referees_updates([case.lattice(model)], model.parameters())):
            return  # a state has collapsed, so there is no maximum to end at
        theirs = _updated(backend, lent, model).parameters()
        if (error := max(block_errors(theirs, updates[0]).values())) <= tolerance:
            return
        if max(block_errors(theirs, model.parameters()).values()) < _SETTLED:
            detail = f"Its updates settle where {worst_entry(theirs, updates[0], tolerance)}"
            hint = hints.for_limit(case, model)
            yield Difference("update", "short of Q's maximum", detail, error, tolerance, hint)
            return
        scored = (model, model.with_parameters(updates[0]))
        reached, onward = (case.lattice(each).log_likelihood for each in scored)
        in_prospect = (reached - before) / n_steps * (sum(_SETTLING_STEPS) - taken)
        if onward - reached > in_prospect + _STALLED:
            break  # At this pace, all its remaining updates would not make up one of the referee's.
    if onward - reached > _STALLED:
        detail = (
            f"After {taken:,} updates, one of the referee's still gains "
            f"{onward - reached:.3g} nats: {worst_entry(theirs, updates[0], tolerance)}"
        )
        yield Difference("update", "short of Q's maximum", detail, error, tolerance)


def reported_scores(case: Case, steps: Sequence[Step], scores: list[float]) -> Iterator[Difference]:
    tolerance = TOLERANCES[case.tier].score
    for k, (step, right) in enumerate(zip(steps, scores, strict=True), start=1):
        theirs = right if step.reported is None else step.reported
        if (error := score_error(theirs, right, len(case.x))) > tolerance:
            detail = f"Before update {k} it reports {theirs:.13g} for {right:.13g}."
            yield Difference("trace", "wrong score", detail, error, tolerance, step=k)
            return


def whole_loop(backend: Backend, case: Case, lent: Case, last: Any) -> Iterator[Difference]:
    """The call that a study times must end where the single updates, all verified, have ended."""
    theirs = _updated(backend, lent, lent.start, case.n_steps).parameters()
    right = last.parameters()
    tolerance = TOLERANCES[case.tier].parameter
    if (error := max(block_errors(theirs, right).values())) > tolerance:
        detail = (
            f"After {case.n_steps} updates in one call, {worst_entry(theirs, right, tolerance)}"
        )
        hint = "Taken one at a time they agree, so look at the loop and the state that it carries."
        is_em = case.method == "em"
        verdict: Verdict = "short of Q's maximum" if is_em else "short of the best ELBO"
        yield Difference("loop", verdict, detail, error, tolerance, hint)

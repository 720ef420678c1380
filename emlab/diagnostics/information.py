"""Standard errors from the observed information, and flags for the entries that have none."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from emlab.compute.arrays import Array, Floats
from emlab.diagnostics.curvature import Curvature, gradient_of, is_resolved
from emlab.diagnostics.entries import Entries
from emlab.diagnostics.identification import redundant
from emlab.diagnostics.normal import INVOLVED, Normal
from emlab.diagnostics.terms import directions_of
from emlab.driver.problem import ModelProblem
from emlab.models import Model, Prepared
from emlab.models.inference import Expectations
from emlab.parameters.spaces import POSITIVE

MAX_PARAMETERS = 5000

_UNSEEN = 1e-4  # Expected observations below which a probability, a rate or a state is nothing.
_NEAR = 0.05  # An entry further than this from its bound is not on its way there.
_NOTABLE = 0.25  # A change in a probability, or in a small rate, that the data should show.
_VAGUE = 1.0  # An error above this many times an entry's scale may come from a ridge.
_SHORT = 0.1  # Nats. A model further below the maximum is reported.
_LISTED = 4  # The most entries that a note names.


@dataclass(frozen=True)
class Precision:
    """What the information says about each entry. Errors are NaN where there is a flag."""

    std_errors: Floats
    flags: Array  # "", "fixed", "boundary", "floored", "separated" or "unidentified".
    notes: list[str]  # Sentences on whatever makes the errors doubtful.
    normal: Normal
    unseen: Array  # Marks the entries that are unidentified in a way that `normal` does not show.


def _notes(entries: Entries, flags: Array, n_flat: int, shortfall: float) -> list[str]:
    """`n_flat` directions are flat or curve upwards, and a Newton step would gain `shortfall`."""
    notes, separated = [], flags == "separated"
    if separated.any():
        notes.append(separation_note(entries.model, list(compress(entries.names(), separated))))
    if n_flat and ("unidentified" in flags or not separated.any()):
        notes.append(
            f"The information matrix is singular or indefinite in {n_flat} direction(s), "
            "so the entries flagged 'unidentified' have no interval; try fewer states, "
            "or continue the fit in case it stopped on a plateau."
        )
    return notes + shortfall_notes(shortfall, "about")


def shortfall_notes(shortfall: float, qualifier: str) -> list[str]:
    """The sentence for a model that is so many nats below the maximum, if that matters."""
    if not shortfall > _SHORT:
        return []
    return [
        f"The model is {qualifier} {shortfall:.2g} nats short of a maximum, "
        "so the intervals are off centre; continue the fit."
    ]


def separation_note(model: Model, names: Sequence[str]) -> str:
    """The sentence about these separated entries; empty if there are none."""
    if not names:
        return ""
    from emlab.diagnostics.table import naming_columns  # It loads pandas.

    terms = dict(zip(Entries(model).names(), naming_columns(model).get("term", ()), strict=False))
    listed = ", ".join(f"{n} (of {terms[n]})" if terms.get(n) else n for n in names[:_LISTED])
    if len(names) > _LISTED:
        listed += f" and {len(names) - _LISTED} more"
    return (
        f"Perfect separation: the likelihood keeps rising as {listed} "
        f"{'runs' if len(names) == 1 else 'run'} to infinity, so the size at which the fit stopped "
        "means nothing; drop the term, or merge rare categories."
    )


def _on_the_way_out(entries: Entries, free: Array, slope: Floats, curvature: Floats) -> Array:
    """Which free entries EM is taking to a bound, or to infinity, without having arrived.

    At an inner maximum the slope vanishes. Towards a bound it does not, and over the distance
    that remains it outweighs the curvature.
    """
    near = (entries.room[free] < _NEAR) & (curvature <= 2 * abs(slope))
    vanishing = (abs(curvature) < 0.01) & (abs(curvature) <= 4 * abs(slope))
    return near | (vanishing & entries.by_space(lambda space, _: space is POSITIVE)[free])


def _share_of_range(entries: Entries) -> Floats:
    """How much of a notable change each entry's direction makes, (E,).

    A probability or a rate near its bound is moved by no more than its room. It curves little over
    so short a way, which does not make it flat.
    """
    return np.minimum(entries.room / _NOTABLE, 1.0)


def _invert(information: Floats, tolerance: Floats) -> tuple[Floats, Floats]:
    """R with R Rᵀ the inverse where the curvature exceeds `tolerance`; a basis of the rest."""
    unit = 1 / np.sqrt(tolerance)
    values, vectors = np.linalg.eigh((information + information.T) / 2 * np.outer(unit, unit))
    vectors, curved = unit[:, None] * vectors, values > 1
    return vectors[:, curved] / np.sqrt(values[curved]), np.linalg.qr(vectors[:, ~curved])[0]


def _move_derived(entries: Entries, directions: Floats, live: Array) -> None:
    """Write into each direction the change that it makes to any derived blocks."""
    if not entries.model.dynamics.derived:
        return
    for direction in directions:
        whole = np.zeros(len(live))
        whole[live] = direction
        changes = entries.split(whole)
        for name, change in entries.model.dynamics.derived_changes(changes).items():
            changes[name][:] = change
        direction[:] = whole[live]


def _evident_flags(
    problem: ModelProblem, entries: Entries, expected: Expectations, fixed: Array, separated: Array
) -> Array:
    """The flags that need no differences, and so save their cost."""
    visits, emission = expected.dynamics.visits, entries.model.emission
    flags, total = np.full(len(fixed), "", object), visits.sum()
    at_limits = entries.join(emission.at_limits(expected.emission, problem.context))
    flags[at_limits & ~separated] = "floored"
    flags[entries.room * max(total, 1.0) < _UNSEEN] = "boundary"
    if not problem.context.prior:
        flags[entries.of_states(visits < _UNSEEN * min(total, 1.0))] = "unidentified"
    flags[fixed] = "fixed"
    return flags


def precision(problem: ModelProblem, model: Model, fixed: Array, fitted: bool = True) -> Precision:
    """Standard errors at `model`. Unless it is `fitted`, its slope is no sign of a boundary."""
    entries, expected = Entries(model), model.expect(problem.data)
    separated = entries.separated(problem, expected)
    flags = _evident_flags(problem, entries, expected, fixed, separated)
    live = flags == ""
    free = entries.free(~live)
    if free.sum() > MAX_PARAMETERS:
        raise ValueError(
            f"the model has {free.sum():,} free parameters, and standard errors are limited to "
            f"{MAX_PARAMETERS:,}; freeze the blocks that are of no interest"
        )
    directions = directions_of(entries, ~live, free, problem.data)
    gradient = entries.join(gradient_of(problem, model, expected))[live]
    slope, curvature = directions @ gradient, Curvature(problem, entries, live)
    information = curvature.forward(directions, gradient)
    if fitted:
        inner = ~_on_the_way_out(entries, free, slope, information.diagonal())
        flags[np.flatnonzero(free)[~inner]] = "boundary"
        directions, slope = directions[inner], slope[inner]
        information = information[np.ix_(inner, inner)]

    share = _share_of_range(entries)[free & (flags == "")]
    rounding = 1e-9 * expected.dynamics.visits.sum() * share
    if not is_resolved(information, 1e3 * rounding):
        information = curvature.central(directions)
    # Just beside a flat ridge, the likelihood curves by about as much as it slopes. So a
    # curvature no larger than the slope that EM has left is taken for none.
    ridge = np.clip(4 * abs(slope / share) * fitted, 1e-5, 0.05) * share**2
    root, flat = _invert(information, ridge + rounding + 1e-7 * abs(information.diagonal()))
    normal = Normal(live, directions, curvature.steps(directions), root, flat)
    _move_derived(entries, directions, live)
    reach = abs(directions).max(axis=0, initial=0.0)
    relative = directions / np.where(reach > 0, reach, 1.0)
    errors, involved = np.zeros((2, len(flags)))
    errors[live] = reach * np.linalg.norm(root.T @ relative, axis=0)
    involved[live] = np.linalg.norm(flat.T @ relative, axis=0)
    # Separated entries stay among the directions, since sums of them may be finite and matter.
    if fitted:
        flags[live & separated] = "separated"
    flags[(involved > INVOLVED) & (flags == "")] = "unidentified"
    n_flat, unseen = flat.shape[1], ~live & (flags == "unidentified")
    if _may_hide_a_ridge(entries, flags, errors, problem.data):
        held = (~live & ~_can_be_released(entries, flags)) | (flags == "separated")
        on_ridge, count = redundant(problem, entries, held)
        if (on_ridge := on_ridge & np.isin(flags, ["", "unidentified"])).any():
            unseen |= on_ridge & ((flags == "") | (count > n_flat))
            flags[on_ridge], n_flat = "unidentified", max(n_flat, count)
    _flag_unmoved(entries, flags, errors == 0)
    notes = _notes(entries, flags, n_flat, float(np.square(slope @ root).sum() / 2))
    return Precision(np.where(flags == "", errors, np.nan), flags, notes, normal, unseen)


def _can_be_released(entries: Entries, flags: Array) -> Array:
    return (flags == "boundary") & entries.are_probabilities


def _may_hide_a_ridge(entries: Entries, flags: Array, errors: Floats, data: Prepared) -> bool:
    """Whether an emission of probabilities has an entry with no error, or with a vague one.

    Such an emission can show only so much, and a model can have more parameters than that. The
    start of one sequence is left out, since it is always on a boundary.
    """
    of_emission = entries.join(dict.fromkeys(entries.model.emission.spaces(), True))
    doubtful = np.isin(flags, ["boundary", "unidentified"]) | (errors > _VAGUE * entries.scales)
    if len(data.offsets) == 2:
        doubtful &= entries.of_states(np.ones(entries.model.n_states, bool))
    return bool((of_emission & entries.are_probabilities).any() and doubtful.any())


def _flag_unmoved(entries: Entries, flags: Array, unmoved: Array) -> None:
    """An entry that flagged ones determine is fixed if they all are, else on the boundary."""
    blocks, dynamics = entries.split(flags), entries.model.dynamics
    for name, still in entries.split(unmoved & (flags == "")).items():
        estimated = (blocks[name] != "fixed").sum(axis=-1, keepdims=True) > 1
        if name in dynamics.derived:
            sources = dynamics.spaces().keys() - dynamics.derived
            estimated &= any((blocks[source] != "fixed").any() for source in sources)
        np.copyto(blocks[name], np.where(estimated, "boundary", "fixed"), where=still)

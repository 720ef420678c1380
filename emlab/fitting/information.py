"""The observed information: the exact score that the E-step gives, differenced once."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from emlab.compute.arrays import Array, Floats
from emlab.emissions.parameters import Kind
from emlab.fitting.entries import Entries
from emlab.fitting.problem import ModelProblem
from emlab.models import HMM, Model
from emlab.models.base import Expectations
from emlab.models.stationary import fundamental_matrix, start_gradient

MAX_PARAMETERS = 5000

_STEP = 1e-5  # As a share of an entry's scale: it balances rounding against truncation.
_UNSEEN = 1e-4  # Expected observations below which a probability, a rate or a state is nothing.
_NEAR = 0.05  # An entry further than this from its bound is not on its way there.
_INVOLVED = 0.01  # The cosine with a flat direction above which an entry is not identified.
_SHORT = 0.1  # Nats. A model further below the maximum is reported.


@dataclass(frozen=True)
class Precision:
    """What the information says about each entry. Errors are NaN where there is a flag."""

    std_errors: Floats
    flags: Array  # "", "fixed", "boundary", "floored" or "unidentified".
    n_flat: int  # Directions in which the likelihood is flat or curves upwards.
    shortfall: float  # What a Newton step would gain.

    @property
    def notes(self) -> list[str]:
        """Sentences on whatever makes the errors doubtful."""
        notes = []
        if self.n_flat:
            notes.append(
                f"The information matrix is singular or indefinite in {self.n_flat} direction(s), "
                "so the entries flagged 'unidentified' have no interval; try fewer states."
            )
        if self.shortfall > _SHORT:
            notes.append(
                f"The model is about {self.shortfall:.2g} nats short of a maximum, "
                "so the intervals are off centre; continue the fit."
            )
        return notes


def score(problem: ModelProblem, model: Model, expected: Expectations) -> dict[str, Floats]:
    """The gradient of the objective by block: by Fisher's identity, that of Q at the same model.

    In a row of probabilities only the differences between entries have a meaning.
    """
    setting = problem.setting
    own = {
        name: setting.probability_score(name, expected.counts(name), getattr(model, name))
        for name in model.own_kinds()
    }
    if problem.stationary and isinstance(model, HMM):
        fundamental = fundamental_matrix(model.transition, model.start)
        own["transition"] += start_gradient(own["start"] * model.start, model.start, fundamental)
    return own | model.emission.score(expected.emission, setting)


def _widened(directions: Floats, live: Array) -> Iterator[Floats]:
    """Each direction over all E entries."""
    for direction in directions:
        whole = np.zeros(len(live))
        whole[live] = direction
        yield whole


def _hessian_rows(
    problem: ModelProblem, entries: Entries, directions: Floats, live: Array
) -> Floats:
    """The score's derivative along each direction, (P, L), at two E-steps each."""
    rows = np.empty_like(directions)
    for row, direction in zip(rows, _widened(directions, live), strict=True):
        # A step that is a power of two is added exactly, even to a mean with a large offset.
        at = abs(direction / np.maximum(entries.scales, 1e-300)).argmax()
        size = max(_STEP * abs(direction[at]), 4 * np.spacing(abs(entries.values[at])))
        step = 2.0 ** np.round(np.log2(size)) / abs(direction[at])
        ends = (problem.admit(entries.moved(sign * step * direction)) for sign in (1, -1))
        up, down = (entries.join(score(problem, m, m.expect(problem.data))) for m in ends)
        row[:] = (up - down)[live] / (2 * step)
    return rows


def _on_the_way_out(entries: Entries, free: Array, slope: Floats, curvature: Floats) -> Array:
    """Which free entries EM is taking to a bound, or to infinity, without having arrived.

    At an inner maximum the slope vanishes. Towards a bound it does not, and over the distance
    that remains it outweighs the curvature.
    """
    near = (entries.room[free] < _NEAR) & (curvature <= 2 * abs(slope))
    vanishing = (abs(curvature) < 0.01) & (abs(curvature) <= 4 * abs(slope))
    return near | (vanishing & entries.of_kind(Kind.POSITIVE)[free])


def _invert(information: Floats, tolerance: Floats) -> tuple[Floats, Floats]:
    """R with R Rᵀ the inverse where the curvature exceeds `tolerance`; a basis of the rest."""
    unit = 1 / np.sqrt(tolerance)
    values, vectors = np.linalg.eigh((information + information.T) / 2 * np.outer(unit, unit))
    vectors, curved = unit[:, None] * vectors, values > 1
    return vectors[:, curved] / np.sqrt(values[curved]), np.linalg.qr(vectors[:, ~curved])[0]


def _move_start(entries: Entries, directions: Floats, live: Array) -> None:
    """Write into each direction the change that it makes to a stationary chain's start."""
    start, transition = entries.blocks["start"], entries.blocks["transition"]
    fundamental = fundamental_matrix(transition, start)
    for direction, whole in zip(directions, _widened(directions, live), strict=True):
        moves = entries.split(whole)
        change = start @ moves["transition"] @ fundamental
        moves["start"][:] = np.where(abs(change) > 1e-12 * start, change, 0.0)
        direction[:] = whole[live]


def _evident_flags(problem: ModelProblem, entries: Entries, visits: Floats, fixed: Array) -> Array:
    """The flags that need no differences, and so save their cost."""
    flags, total = np.full(len(fixed), "", object), visits.sum()
    flags[entries.join(entries.model.emission.at_limits(problem.setting))] = "floored"
    flags[entries.room * max(total, 1.0) < _UNSEEN] = "boundary"
    if not problem.setting.prior:
        flags[entries.of_states(visits < _UNSEEN * min(total, 1.0))] = "unidentified"
    flags[fixed] = "fixed"
    return flags


def precision(problem: ModelProblem, model: Model, fixed: Array, fitted: bool = True) -> Precision:
    """Standard errors at `model`. Unless it is `fitted`, its slope is no sign of a boundary."""
    entries, expected = Entries(model), model.expect(problem.data)
    flags = _evident_flags(problem, entries, expected.visits, fixed)
    live = flags == ""
    free = entries.free(~live, problem.stationary)
    if free.sum() > MAX_PARAMETERS:
        raise ValueError(
            f"the model has {free.sum():,} free parameters, and standard errors are limited to "
            f"{MAX_PARAMETERS:,}; freeze the blocks that are of no interest"
        )
    directions = entries.directions(~live, free)
    slope = directions @ entries.join(score(problem, model, expected))[live]
    information = -_hessian_rows(problem, entries, directions, live) @ directions.T
    if fitted:
        inner = ~_on_the_way_out(entries, free, slope, information.diagonal())
        flags[np.flatnonzero(free)[~inner]] = "boundary"
        directions, slope = directions[inner], slope[inner]
        information = information[np.ix_(inner, inner)]

    # A ridge looks curved, by about the slope that remains, unless one stands exactly on it.
    tolerance = np.clip(4 * abs(slope) * fitted, 1e-5, 0.05)
    noise = 1e-9 * expected.visits.sum() + 1e-7 * abs(information.diagonal())
    root, flat = _invert(information, tolerance + noise)
    if problem.stationary:
        _move_start(entries, directions, live)
    reach = abs(directions).max(axis=0, initial=0.0)
    relative = directions / np.where(reach > 0, reach, 1.0)
    errors, involved = np.zeros((2, len(flags)))
    errors[live] = reach * np.linalg.norm(root.T @ relative, axis=0)
    involved[live] = np.linalg.norm(flat.T @ relative, axis=0)
    flags[(involved > _INVOLVED) & (flags == "")] = "unidentified"
    _flag_unmoved(entries, flags, errors == 0, problem.stationary)
    shortfall = float(np.square(slope @ root).sum() / 2)
    return Precision(np.where(flags == "", errors, np.nan), flags, flat.shape[1], shortfall)


def _flag_unmoved(entries: Entries, flags: Array, unmoved: Array, stationary: bool) -> None:
    """An entry that flagged ones determine is fixed if they all are, else on the boundary."""
    blocks = entries.split(flags)
    for name, still in entries.split(unmoved & (flags == "")).items():
        estimated = (blocks[name] != "fixed").sum(axis=-1, keepdims=True) > 1
        if stationary and name == "start":
            estimated &= (blocks["transition"] != "fixed").any()
        np.copyto(blocks[name], np.where(estimated, "boundary", "fixed"), where=still)

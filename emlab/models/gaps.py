"""The steps of a time grid that have no row, put in as missing rows for a chain to pass through."""

from dataclasses import replace

import numpy as np

from emlab.compute.arrays import Floats, Ints
from emlab.data.spelling import as_options
from emlab.dynamics import Dynamics
from emlab.models.prepared import Prepared

MAX_ABSENT = 20_000_000  # Steps put in, unless the rows given are more.

_ALWAYS_AFFORDABLE = 100_000
_CYCLE = 840  # Gaps shrink by multiples of this, so that a cycle of up to 8 states stays in phase.


def with_absent_steps(prepared: Prepared, dynamics: Dynamics) -> Prepared:
    """The data with a row for every step. `Data.in_given_order` takes the new rows out again."""
    # Whatever is found here is final. A part of these data must not be judged by its own times.
    data, counts = prepared.data.evolve(step="row"), prepared.data.absent_before()
    if counts is None:
        return replace(prepared, data=data)
    filled = data.with_absent(_affordable(counts, dynamics))
    assert filled.absent is not None
    if prepared.values is data.values:
        values = filled.values
    else:
        values = np.full((len(filled), prepared.values.shape[1]), np.nan)
        values[~filled.absent] = prepared.values
    encoded = prepared.encoded._replace(values=values, missing=True)
    return replace(prepared, data=filled, encoded=encoded)


def _affordable(counts: Floats, dynamics: Dynamics) -> Ints:
    """The gaps' lengths, with huge ones cut down to where the chain has forgotten their start.

    In a fit the chain is not known yet. The huge gaps then still share ten times as many steps as
    there are rows, which is longer than any memory that those rows could show.
    """
    share = min(10 * len(counts), MAX_ABSENT // 2)
    if counts.sum() > max(share, _ALWAYS_AFFORDABLE):
        memory = _memory(dynamics.relaxed().fixed_transition(), min(counts.max(), MAX_ABSENT))
        longest = max(memory, share // max(int((counts > memory).sum()), 1))
        counts = np.minimum(counts, longest + (counts - longest) % _CYCLE)
    if counts.sum() > max(MAX_ABSENT, len(counts)):
        raise ValueError(
            f"the gaps in time come to more than {MAX_ABSENT:,} steps that the chain must pass "
            "through; start a new sequence after each long gap, or count one step a row with "
            + as_options(step="row")
        )
    return counts.astype(np.int64)


def _memory(transition: Floats, enough: float) -> int:
    """A number of steps after which further ones change nothing, or else more than `enough`."""
    steps, power = _CYCLE, np.linalg.matrix_power(transition, _CYCLE)
    while steps <= enough:
        doubled = power @ power
        if abs(doubled - power).max() < 1e-10:
            break
        steps, power = 2 * steps, doubled / doubled.sum(axis=1, keepdims=True)
    return steps

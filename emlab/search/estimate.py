"""An emission's estimate when the states, or their probabilities, are given."""

from functools import partial

import numpy as np

from emlab.chain.plain import first_rows
from emlab.chain.segments import Segment
from emlab.compute.arrays import Array, Floats, aligned
from emlab.dynamics import Counts
from emlab.family import Emission
from emlab.models import Model, Prepared
from emlab.models.densities import Densities
from emlab.parameters.context import Context


def first_estimate(template: Emission, data: Prepared, gamma: Array, context: Context) -> Emission:
    """From a family's template, under posteriors (N, K) or states (N,)."""
    if not template.needs_first_guess:
        return improved(template, data, gamma, context)
    shares = gamma if gamma.ndim == 2 else np.eye(template.n_states)[gamma]
    if data.weights is not None:
        shares = shares * data.by_row(data.weights)[:, None]
    _, columns, weights = in_one_segment(data, shares)
    return template.first_guess(columns, data.encoded, weights, context)


def in_one_segment(data: Prepared, weights: Floats) -> tuple[Segment, Floats, Floats]:
    """A segment of all the rows, with their columns and these weights (N, any) packed in it."""
    segment = Segment.of(0, 0, len(data), len(data))
    columns = data.pack(segment, aligned(data.n_columns, segment.width))
    packed = segment.pack(weights, aligned(weights.shape[1], segment.width))
    packed[:, segment.rows(np.arange(segment.width)) >= len(data)] = 0.0  # The padding.
    return segment, columns, packed


def improved(emission: Emission, data: Prepared, gamma: Array, context: Context) -> Emission:
    """One M-step under posteriors (N, K) or states (N,)."""
    statistics = partial(data.statistics, gamma=gamma)
    return emission.update(statistics(emission), context, statistics)


def settled(
    emission: Emission, data: Prepared, gamma: Array, context: Context, passes: int = 2000
) -> Emission:
    """M-steps until the parameters stand still.

    One is enough unless the family hides something of its own, such as a missing coordinate.
    """
    for _ in range(passes):
        before, emission = emission.parameters(), improved(emission, data, gamma, context)
        units = emission.magnitudes()
        if all(
            (abs(block - before[name]) <= 1e-10 * units.get(name, 1.0) + 1e-15 * abs(block)).all()
            for name, block in emission.parameters().items()
        ):
            break
    return emission


def within_states(emission: Emission, data: Prepared) -> Floats:
    """(N, K, M): P(component | state, row), for an emission whose states are mixtures."""
    out, densities = np.empty((len(data), emission.unmixed().n_states)), Densities(data, emission)
    for index, segment in enumerate(data.segments):
        _, (_, evaluated) = densities.logs(index)
        segment.unpack(evaluated.posteriors, out)
    return out.reshape(len(data), emission.n_states, -1)


def unmixed_posteriors(emission: Emission, data: Prepared, gamma: Floats) -> Floats:
    """Given the states' posteriors (N, K), those of the states of `emission.unmixed()`."""
    if emission.unmixed() is emission:
        return gamma
    shares = within_states(emission, data)
    return gamma.repeat(shares.shape[2], axis=1) * shares.reshape(len(gamma), -1)


def part_posteriors(model: Model, data: Prepared) -> Floats:
    """(N, J): those of the model's states or, if they are mixtures, of all their components."""
    return unmixed_posteriors(model.emission, data, model.smooth(data))


def count_states(data: Prepared, states: Array, n_states: int) -> Counts:
    """The weighted counts of first states and of transitions in known states (N,)."""
    weights = None if data.weights is None else data.by_row(data.weights)
    origins = np.roll(states, 1)
    origins[first_rows(data.offsets)] = n_states  # A row for "nowhere".
    counts = np.bincount(origins * n_states + states, weights, (n_states + 1) * n_states)
    table = counts.reshape(n_states + 1, n_states).astype(np.float64)
    return Counts(table[-1], table[:-1])

"""The price of a narrow state whose rows may lie close together by chance.

Among a thousand rows from one smooth density, some five or ten always lie very close. A narrow
state on them gains several nats, which is more than a state that the data hardly show. The narrower
it is than the states around it, the more places there were in which to look for such rows, and the
chance gain grows as the logarithm of their number. So a narrow state pays that much, unless the
evidence for it is far beyond what chance gives.
"""

import numpy as np

from emlab.compute.arrays import Floats
from emlab.family import COVARIANCE, Emission, Nested
from emlab.models import Prepared
from emlab.search.estimate import unmixed_posteriors

_ORDINARY = 3.0  # A state may be this many times narrower than those around it for nothing.
_POINT = 1e4  # So much narrower it is a point, whose width is only that of a floor.
_NATS = 2.0  # For each parameter that places a state, and each further factor of e.


def _width_parameters(emission: Emission) -> int:
    """How many parameters a state's width in one column rests on.

    They are a centre, a spread and, under a covariance matrix, a slope on each other column. In a
    regression the centre takes a coefficient for each term.
    """
    has_matrix = any(space is COVARIANCE for space in emission.spaces().values())
    return max(emission.n_inputs, 1) + 1 + (emission.n_features - 1 if has_matrix else 0)


def fewest_rows(emission: Emission) -> int:
    """How many rows a state needs to have a width of its own: over two for each parameter."""
    return 2 * _width_parameters(emission) + 1


def log_widths(emission: Emission) -> Floats:
    """(K, any): the logarithms of the states' deviations, in the columns that have them."""
    if emission.unmixed() is not emission:
        return np.empty((emission.n_states, 0))
    if isinstance(emission, Nested):
        return np.hstack([log_widths(part) for part, _ in emission.spans()])
    deviations = emission.deviations()
    if deviations is None:
        return np.empty((emission.n_states, 0))
    return np.log(deviations.clip(1e-300, 1e300))


def prices(emission: Emission, surroundings: Floats) -> Floats:
    """(K,): the nats that chance may give each state, among states with these `log_widths`."""
    narrowing = (surroundings - log_widths(emission)).clip(np.log(_ORDINARY), np.log(_POINT))
    return _NATS * _width_parameters(emission) * (narrowing - np.log(_ORDINARY)).sum(axis=1)


def row_weight(data: Prepared) -> float:
    """The weight that counts as one row. A row is still a row if the weights are fractions."""
    if data.weights is None:
        return 1.0
    return min(1.0, float(data.weights[data.weights > 0].mean()))


def unproven(price: Floats, evidence: Floats) -> Floats:
    """What is paid: the whole price for evidence below it, and nothing from twice as much."""
    return (2 * price - evidence).clip(0.0, price)


def evidence_for(gamma: Floats, weights: Floats) -> Floats:
    """(K,): the nats lost if each state were gone, and the others took up its share of the rows."""
    return weights @ (-np.log1p(-gamma.clip(max=1 - 1e-15)) - gamma)


def discounts(emission: Emission, sums: Floats, rows: Floats) -> Floats:
    """(K,): what each state of a fit pays for itself or its components.

    `sums` are its `row_sums`, and `rows` (K,) is how many values each state was fitted to.
    """
    unmixed, evidence, overlaps = emission.unmixed(), sums[0], sums[1:] + 1e-300
    if unmixed is not emission:
        rows = (rows[:, None] * emission.parameters()["mixing"]).ravel()
    # With fewer rows a state's width does not count in the first place, since it is capped.
    has_width = rows >= fewest_rows(unmixed)
    np.fill_diagonal(overlaps, 0.0)
    surroundings = overlaps @ log_widths(unmixed) / overlaps.sum(axis=1, keepdims=True)
    paid = has_width * unproven(prices(unmixed, surroundings), evidence)
    return paid.reshape(emission.n_states, -1).sum(axis=1)


def has_narrow_state(emission: Emission) -> bool:
    """Whether any state or component could have to pay, whichever states surround it."""
    widths = log_widths(emission.unmixed())
    return bool((widths.max(axis=0) - widths.min(axis=0) > np.log(_ORDINARY)).any())


def row_sums(emission: Emission, data: Prepared, weighted: Floats) -> Floats:
    """(1 + J, J) for the J states or components: their evidence, and then how each pair overlaps.

    `weighted` is the states' posteriors (N, K) times the rows' weights.
    """
    weights = weighted.sum(axis=1)
    gamma = unmixed_posteriors(emission, data, weighted / (weights[:, None] + 1e-300))
    return np.vstack([evidence_for(gamma, weights), (gamma.T * weights) @ gamma])

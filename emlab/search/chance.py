"""The price of a narrow state whose rows may lie close together by chance.

Among a thousand rows from one smooth density, some five or ten always lie very close. A narrow
state on them gains several nats, which is more than a state that the data hardly show. The narrower
it is than the states around it, the more places there were in which to look for such rows, and the
chance gain grows as the logarithm of their number. So a narrow state pays that much, unless the
evidence for it is far beyond what chance gives.
"""

import numpy as np

from emlab.compute.arrays import Array, Floats, Ints
from emlab.family import COVARIANCE, Emission, Nested
from emlab.models import Prepared
from emlab.search.estimate import unmixed_posteriors

_ORDINARY = 3.0  # A state may be this many times narrower than those around it for nothing.
_POINT = 1e4  # So much narrower it is a point, whose width is only that of a floor.
_NATS = 2.0  # For each parameter that places a state, and each further factor of e.


def _width_parameters(emission: Emission, n_narrow: Ints) -> Ints:
    """How many parameters each width rests on, in a state that is narrow in so many directions.

    They are a centre, a spread and, under a covariance matrix, a slope on each of the other
    directions. In a regression the centre takes a coefficient for each term.
    """
    matrices = [name for name, space in emission.spaces().items() if space is COVARIANCE]
    n_joint = max((emission.parameters()[name].shape[-1] for name in matrices), default=0)
    slopes = np.maximum(n_joint - n_narrow, 0)
    return max(emission.n_inputs, 1) + 1 + slopes


def fewest_rows(emission: Emission) -> int:
    """How many rows a state needs to have a width of its own: over two for each parameter."""
    return 2 * int(_width_parameters(emission, np.array(1))) + 1


def log_widths(emission: Emission) -> Floats:
    """(K, D): the logarithms of the states' deviations; zero in columns that have none."""
    if emission.unmixed() is emission:
        if isinstance(emission, Nested):
            return np.hstack([log_widths(part) for part, _ in emission.spans()])
        if (deviations := emission.deviations()) is not None:
            return np.log(deviations.clip(1e-300, 1e300))
    return np.zeros((emission.n_states, emission.n_features))


def prices(emission: Emission, narrowing: Floats) -> Floats:
    """(K,): the nats that chance may give each state.

    `narrowing` (K, D) is by how much its `log_widths` lie below those of the states around it.
    """
    excess = narrowing.clip(np.log(_ORDINARY), np.log(_POINT)) - np.log(_ORDINARY)
    # A flat state can be turned to suit its rows, and a round one cannot. So the narrowing is cut
    # into layers: what only the narrowest direction has, what the narrowest two share, and so on.
    layers = np.diff(np.sort(excess, axis=1), axis=1, prepend=0.0)[:, ::-1]
    n_narrow = np.arange(1, emission.n_features + 1)
    return _NATS * layers @ (n_narrow * _width_parameters(emission, n_narrow))


def row_weight(data: Prepared) -> float:
    """The weight that counts as one row. A row is still a row if the weights are fractions."""
    if data.weights is None:
        return 1.0
    return min(1.0, float(data.weights[data.weights > 0].mean()))


def unproven(price: Floats, evidence: Floats) -> Floats:
    """What is paid: the whole price for evidence below it, and nothing from twice as much."""
    return (2 * price - evidence).clip(0.0, price)


def evidence_for(gamma: Floats, rest: Floats, weights: Floats) -> Floats:
    """(K,): the nats lost if each state were gone, and the others took up its share of the rows.

    `rest` is 1 - gamma, which a caller may know to more digits than the subtraction leaves.
    """
    return weights @ (-np.log(rest.clip(1e-300)) - gamma)


def discounts(emission: Emission, sums: Floats, rows: Floats) -> Floats:
    """(K,): what each state of a fit pays for itself or its components.

    `sums` are its `row_sums`, and `rows` (K, D) is how many values each state was fitted to.
    """
    unmixed, evidence, overlaps = emission.unmixed(), sums[0], sums[1:] + 1e-300
    if unmixed is not emission:
        shares = emission.parameters()["mixing"]
        rows = rows.repeat(shares.shape[1], axis=0) * shares.reshape(-1, 1)
    # With fewer rows a state's width does not count in the first place, since it is capped.
    has_width = rows >= fewest_rows(unmixed)
    np.fill_diagonal(overlaps, 0.0)
    widths = log_widths(unmixed)
    surroundings = overlaps @ widths / overlaps.sum(axis=1, keepdims=True)
    paid = unproven(prices(unmixed, has_width * (surroundings - widths)), evidence)
    return paid.reshape(emission.n_states, -1).sum(axis=1)


def narrow_columns(emission: Emission) -> Array:
    """(J, D): where a state or component could have to pay, whichever states surround it."""
    widths = log_widths(emission.unmixed())
    return widths.max(axis=0) - widths > np.log(_ORDINARY)


def row_sums(emission: Emission, data: Prepared, weighted: Floats) -> Floats:
    """(1 + J, J) for the J states or components: their evidence, and then how each pair overlaps.

    `weighted` is the states' posteriors (N, K) times the rows' weights.
    """
    weights = weighted.sum(axis=1)
    gamma = unmixed_posteriors(emission, data, weighted / (weights[:, None] + 1e-300))
    rest = gamma @ (1 - np.eye(gamma.shape[1]))
    # A row may show that a state exists, but shows it to be narrow only by a value in a column
    # where it is so. A gap or a point mass is no such value.
    has_value = ~np.isnan(emission.without_masses(data.values))
    own = gamma
    if not has_value.all():
        is_shown = has_value @ narrow_columns(emission).T
        own, rest = gamma * is_shown, np.where(is_shown, rest, 1.0)
    return np.vstack([evidence_for(own, rest, weights), (own.T * weights) @ gamma])

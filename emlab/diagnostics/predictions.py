"""The states' probabilities at each row without the row itself, from which residuals are made.

A row is predicted from those before it or, with `leave_out`, from all the others.
"""

import numpy as np

from emlab.chain.plain import last_rows
from emlab.chain.tables import FLOOR
from emlab.compute.arrays import Floats
from emlab.models import Model, Prepared

_FILTER_ERROR = 1e-20  # What the fast filter may add to a probability that is in truth far less.


def exact_prediction(model: Model, data: Prepared, leave_out: bool) -> Floats:
    """(N, K), by the log-space route, which keeps the digits of any probability."""
    lattice = model.possible_lattice(data)
    if leave_out:
        return np.exp(lattice.log_left_out)
    return model.one_step_on(data, np.exp(lattice.log_filtered))


def fast_prediction(model: Model, data: Prepared, leave_out: bool) -> tuple[Floats, Floats | float]:
    """The probabilities (N, K), and the most by which they may be off, in each row or in any.

    That error is apart from rounding. It comes from the paths that the fast route invents.
    """
    if not (data.has_neighbours and len(data)):
        return model.predicted(data), 0.0
    filtered = model.filtered(data)
    predicted = model.one_step_on(data, filtered)
    if not leave_out:
        return predicted, _FILTER_ERROR

    # Leaving row t out gives predicted_t(i) β_t(i), and β_t(i) ∝ Σ_j a_ij revision_(t+1)(j), where
    # the revision is γ / predicted. Dividing γ by row t's density would lose the states that an
    # outlier rules out, which are just those that say how far out it is.
    chain, ones = model.chain(data), np.ones(model.n_states)
    lasts, least = last_rows(data.offsets), predicted.min()
    divisor = predicted if least >= FLOOR else np.maximum(predicted, FLOOR)
    revision = model.smooth(data)
    revision /= divisor

    def times_beta(of_next_row: Floats) -> Floats:
        beta = chain.step_back(of_next_row)
        beta[lasts] = 1.0 if chain.ends is None else chain.ends
        return np.multiply(beta, predicted, out=beta)

    joint = times_beta(revision)
    total = np.maximum(joint @ ones, 1e-300)
    joint /= total[:, None]
    # An invented move or density has FLOOR in place of zero. Its posterior is at most that, times
    # what its own row and the later ones can gain by it. An error in γ then goes the way of γ.
    # No gain is above 1 / least, and for most chains that alone shows the error to be negligible.
    if FLOOR * predicted.size <= _FILTER_ERROR * least**3 * total.min():
        return joint, _FILTER_ERROR
    with np.errstate(over="ignore"):
        invented = FLOOR * predicted.size * (filtered / divisor).max() * revision.max()
        error = invented * (times_beta(1 / divisor) @ ones) / total
    return joint, np.minimum(error, 1.0)

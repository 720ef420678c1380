"""One safeguarded Newton step on Q, which is the M-step of every model with coefficients.

For the logit and log links, Q is concave, and its third derivative along a step is at most its
second times the step's *reach*: the most by which the step changes a row's linear predictor. So a
whole step of short reach cannot lower Q, nor can the share log(1 + reach) / reach of any step
(Bach, 2010). A longer share is taken only after a look at Q's slope where it ends.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from emlab.compute.arrays import Array, Floats
from emlab.glm.regressors import Basis

_SHORT_REACH = 1.75  # Up to 1.79, e^r − r − 1 ≤ r², and so the whole step is safe.
_LOOKS = 3

# Added to the curvature, in rows' worth and as a share of it. It stops a coefficient that the data
# push to infinity once it has nothing left to gain, and one that they say nothing about.
_RIDGE, _RELATIVE_RIDGE = 1e-10, 1e-14

_FLAT = 1e-3  # A curvature that leaves a typical row's linear predictor uncertain by thirty.
_FAR = 7.0  # A linear predictor has to be about this large to make its row's curvature so flat.


@dataclass(slots=True)
class Quadratic:
    """Q near some coefficients, as statistics that add and scale.

    The derivatives are in the coefficients of the basis's orthonormal columns.
    """

    centre: Floats  # (G, C, P): coefficients of the terms
    basis: Basis
    gradient: Floats  # (G, C, P)
    curvature: Floats  # (G, C P, C P): minus the Hessian

    @property
    def gradient_on_terms(self) -> Floats:
        """The gradient in `centre`."""
        return self.gradient @ self.basis.triangle

    def about(self, centre: Floats, basis: Basis) -> "Quadratic":
        """The same quadratic, written about other coefficients and in another basis."""
        gradient, curvature = self.gradient, self.curvature
        if basis is not self.basis:
            change = self.basis.triangle @ basis.inverse
            for_all = np.kron(np.eye(gradient.shape[1]), change)
            gradient, curvature = gradient @ change, for_all.T @ curvature @ for_all
        if centre is not self.centre:
            shift = basis.on_rows(centre - self.centre).reshape(len(centre), -1, 1)
            gradient = gradient - (curvature @ shift).reshape(gradient.shape)
        return Quadratic(centre, basis, gradient, curvature)

    def __add__(self, other: "Quadratic") -> "Quadratic":
        other = other.about(self.centre, self.basis)
        gradient, curvature = self.gradient + other.gradient, self.curvature + other.curvature
        return Quadratic(self.centre, self.basis, gradient, curvature)

    def __mul__(self, factor: float) -> "Quadratic":
        return Quadratic(self.centre, self.basis, self.gradient * factor, self.curvature * factor)

    __rmul__ = __mul__


def newton_step(
    quadratic: Quadratic,
    fixed: Array | None = None,
    shared: Array | None = None,
    retake: Callable[[Floats], Quadratic] | None = None,
    is_exact: bool = False,
) -> Floats:
    """Coefficients (G, C, P) at which Q is at least as high as at the quadratic's centre.

    fixed: a mask (G, C, P) of the entries that stay. A logit must fix one outcome in each group.
    shared: a mask (P,) of the terms whose coefficients move alike in all groups.
    retake: gives the statistics about other coefficients, under the same posteriors. Without it,
        a long step is cut to the share that is safe unseen.
    is_exact: Q is this quadratic, as in least squares, so the step goes to its maximum.
    """
    centre, basis = quadratic.centre, quadratic.basis
    projector, curvature = _restricted(quadratic, fixed, shared)
    size = curvature.shape[1]
    scale = np.trace(curvature, axis1=1, axis2=2)[:, None, None]
    identity = np.eye(size)
    ridge = _RELATIVE_RIDGE * scale + (1e-100 if is_exact else _RIDGE)
    system = curvature + (scale + ridge) * (identity - projector) + ridge * identity
    gradient = projector @ quadratic.gradient.reshape(-1, size, 1)
    step = np.linalg.solve(system, gradient).reshape(centre.shape)

    change = basis.on_terms(step)  # Rounding must not loosen the constraints.
    if shared is not None:
        change[:, :, shared] = change[:1, :, shared]
    if fixed is not None:
        change[fixed] = 0.0
    if is_exact:
        return centre + change

    # Groups that share terms are one system, and move by one share.
    def moved(share: Floats) -> Floats:
        return centre + share[:, None, None] * change

    reach = _reach(basis, step).reshape(len(system), -1).max(axis=1)
    long = np.maximum(reach, _SHORT_REACH)
    safe, share = np.where(reach > _SHORT_REACH, np.log1p(long) / long, 1.0), np.ones(len(reach))
    if retake is None or (safe == 1.0).all():
        return moved(safe)
    for look in range(1, _LOOKS + 1):
        with np.errstate(all="ignore"):  # A far step may overflow, and then counts as too far.
            slope = (retake(moved(share)).gradient * step).reshape(len(system), -1).sum(axis=1)
        too_far = ~(slope >= 0) & (share > safe)  # Q is concave, so it has risen if it still rises.
        if not too_far.any():
            break
        share = np.where(too_far, np.sqrt(share * safe) if look < _LOOKS else safe, share)
    return moved(share)


def unbounded(
    quadratic: Quadratic, fixed: Array | None = None, shared: Array | None = None
) -> Array:
    """At the end of a fit, which coefficients (G, C, P) the data would push on without limit.

    They lie along directions in which Q has flattened out, both for a step of ordinary size and
    for one as long as the way that they have come. Q is also flat where no row has any weight, as
    for a category that a state never meets. Such coefficients have been pushed nowhere, which
    tells them apart.
    """
    centre, basis = quadratic.centre, quadratic.basis
    projector, curvature = _restricted(quadratic, fixed, shared)
    size = curvature.shape[1]
    values, vectors = np.linalg.eigh(curvature + np.eye(size) - projector)
    come = (basis.on_rows(centre).reshape(-1, 1, size) @ vectors)[:, 0]
    is_flat = (values < _FLAT) & (values * come**2 < 0.1)
    along_flat = (vectors @ (come * is_flat)[:, :, None]).reshape(centre.shape)
    is_flat &= _reach(basis, along_flat).reshape(len(values), -1).max(axis=1, keepdims=True) > _FAR
    marks = np.zeros((len(values), size), bool)
    sizes = np.hypot.reduce(basis.triangle, axis=0, initial=0.0)
    for system, index in np.argwhere(is_flat):
        direction = basis.on_terms(vectors[system, :, index].reshape(-1, len(sizes)))
        effects = abs(direction * sizes).ravel()
        marks[system] |= effects > 1e-3 * effects.max()
    return marks.reshape(centre.shape)


def _reach(basis: Basis, step: Floats) -> Floats:
    """For each group, a bound on the change in a linear predictor, or in a logit's log-odds."""
    low, high = basis.bounds(step)
    if step.shape[1] == 1:
        return np.maximum(-low, high)[:, 0]
    return high.max(axis=1) - low.min(axis=1)


def _restricted(
    quadratic: Quadratic, fixed: Array | None, shared: Array | None
) -> tuple[Floats, Floats]:
    """The projector onto the steps that are allowed, and the curvature along them.

    There is one of each for each group, or one for all groups together if they share terms.
    """
    basis, curvature, shape = quadratic.basis, quadratic.curvature, quadratic.centre.shape
    if fixed is None:
        fixed = np.zeros(shape, bool)
    if shared is None:
        shared = np.zeros(shape[2], bool)
    if (key := (shape, fixed.tobytes(), shared.tobytes())) not in basis.projectors:
        basis.projectors[key] = _projectors(basis, fixed, shared)
    projector = basis.projectors[key]
    if len(projector) < len(curvature):
        blocks = np.einsum("gh,gij->gihj", np.eye(len(curvature)), curvature)
        curvature = blocks.reshape(projector.shape)
    return projector, projector @ curvature @ projector


def _projectors(basis: Basis, fixed: Array, shared: Array) -> Floats:
    if not shared.any() and (fixed == fixed[:, :, :1]).all():
        # Outcomes that are free or fixed as a whole are so in any basis.
        return np.eye(fixed[0].size) * ~fixed.reshape(len(fixed), 1, -1)
    # Each free entry gets the number of its parameter, which a shared entry takes from group 0.
    numbers = np.arange(fixed.size).reshape(fixed.shape)
    numbers[:, :, shared] = numbers[:1, :, shared]
    numbers[np.isin(numbers, numbers[fixed])] = -1
    projectors = []
    for own in numbers.reshape(1 if shared.any() else len(fixed), -1):
        directions = np.unique(own[own >= 0])[:, None] == own
        on_rows = basis.on_rows(directions.reshape(-1, fixed.shape[2]) * 1.0)
        orthonormal = np.linalg.qr(on_rows.reshape(directions.shape).T)[0]
        projectors.append(orthonormal @ orthonormal.T)
    return np.array(projectors)

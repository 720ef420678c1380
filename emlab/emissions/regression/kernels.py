"""Each family's log-density and its derivatives in the linear predictor η, on one segment.

Observations are columns. A *group* g = k D + d is state k's regression for column d of the data,
and has a row of its own in every array that depends on the parameters. A *law* holds the groups'
other parameters, and its class chooses the formulas when a kernel is compiled.
"""

from typing import Any, NamedTuple

import numpy as np

from emlab.compute.arrays import Floats, Ints
from emlab.compute.elementary import exp
from emlab.compute.jit import by_type, inline, kernel
from emlab.compute.lanes import LANES, Vector, load, maximum, minimum, splat, store, total, where
from emlab.compute.products import inner, mirror
from emlab.compute.special import deviance, factorial_rest, log1p, scalar, stirling, stirling_slope
from emlab.emissions.negative_binomial import kernels as negative_binomial

CHUNK = 264  # Columns at a time. An odd number of cache lines keeps scratch rows apart.

# The passes floor their densities, so a row that a state cannot have emitted keeps a posterior of
# up to 1e-150 in it. With means capped at e**250, about 1e108, such a row adds nothing to the sums.
MAX_EXPONENT = 250.0
_MIN_EXPONENT = -700.0

# ∂ log b / ∂η and minus its derivative, each up to a factor for the group; and two more terms whose
# weighted sums the update of the law needs.
Slopes = tuple[Vector, Vector, Vector, Vector]


class Normal(NamedTuple):
    peaks: Floats  # The log-densities at the means.
    curvatures: Floats  # −1 / (2 σ²)


class Student(NamedTuple):
    peaks: Floats
    inverse_units: Floats  # 1 / (scale √ν)
    powers: Floats  # (ν + 1) / 2


class Poisson(NamedTuple):
    unused: float = 0.0  # This law has no parameters. Only its class counts.


class NegativeBinomial(NamedTuple):
    dispersions: Floats
    stirlings: Floats  # Stirling's remainder at 1 / dispersion,
    stirling_slopes: Floats  # and its derivative.


class Gamma(NamedTuple):
    """Its observations come as logarithms."""

    peaks: Floats  # The log-densities of log y at η.
    shapes: Floats


class Bernoulli(NamedTuple):
    unused: float = 0.0


@inline
def _exp(x: Vector) -> Vector:
    return exp(minimum(maximum(x, _MIN_EXPONENT), MAX_EXPONENT))


def _normal(law: Normal, g: int, y: Vector, eta: Vector) -> Vector:
    r = y - eta
    return law.peaks[g] + r * r * law.curvatures[g]


def _normal_slopes(law: Normal, g: int, y: Vector, eta: Vector) -> Slopes:
    r = y - eta
    return r, splat(1.0), r * r, splat(0.0)


@inline
def _student_square(law: Student, g: int, r: Vector) -> Vector:
    z = r * law.inverse_units[g]
    return minimum(z * z, 1e300)


def _student(law: Student, g: int, y: Vector, eta: Vector) -> Vector:
    return law.peaks[g] - law.powers[g] * log1p(_student_square(law, g, y - eta))


def _student_slopes(law: Student, g: int, y: Vector, eta: Vector) -> Slopes:
    """Those of the tangent bound that the plain family maximises, with its gap."""
    r = y - eta
    square = _student_square(law, g, r)
    weight = 1.0 / (1.0 + square)
    return weight * r, weight, weight * r * r, log1p(square) - weight * square


def _poisson(law: Poisson, g: int, y: Vector, eta: Vector) -> Vector:
    """The first term puts back what y log(mean) loses where `_exp` holds the mean at its least."""
    mean = _exp(eta)
    return y * minimum(eta - _MIN_EXPONENT, 0.0) - deviance(y, mean, y - mean)


def _poisson_slopes(law: Poisson, g: int, y: Vector, eta: Vector) -> Slopes:
    mean = _exp(eta)
    return y - mean, mean, splat(0.0), splat(0.0)


def _negative_binomial(law: NegativeBinomial, g: int, y: Vector, eta: Vector) -> Vector:
    value = negative_binomial.log_probability(y, _exp(eta), law.dispersions[g], law.stirlings[g])
    return y * minimum(eta - _MIN_EXPONENT, 0.0) + value


def _negative_binomial_slopes(law: NegativeBinomial, g: int, y: Vector, eta: Vector) -> Slopes:
    """With ∂ log b / ∂α for the dispersion α."""
    mean, alpha = _exp(eta), law.dispersions[g]
    shrink = 1.0 / (1.0 + alpha * mean)
    up, down = negative_binomial.pulls(y, mean, alpha, law.stirling_slopes[g])
    curvature = (1.0 + alpha * y) * shrink * (mean * shrink)
    return (y - mean) * shrink, curvature, (up - down) / (alpha * alpha), splat(0.0)


@inline
def _beyond_tangent(u: Vector, ratio: Vector) -> Vector:
    """e^u − 1 − u, given ratio = e^u. Near zero it comes from the series, where nothing cancels."""
    rest = 1 / 24 + u * (1 / 120 + u * (1 / 720 + u * (1 / 5040)))
    return where(u * u < 1e-4, u * u * (1 / 2 + u * (1 / 6 + u * rest)), ratio - 1.0 - u)


def _gamma(law: Gamma, g: int, log_y: Vector, eta: Vector) -> Vector:
    u = minimum(log_y - eta, MAX_EXPONENT)
    return law.peaks[g] - log_y - law.shapes[g] * _beyond_tangent(u, _exp(u))


def _gamma_slopes(law: Gamma, g: int, log_y: Vector, eta: Vector) -> Slopes:
    """With the gap from which the shape follows."""
    u = minimum(log_y - eta, MAX_EXPONENT)
    ratio = _exp(u)
    gap = _beyond_tangent(u, ratio)
    return u + gap, ratio, gap, splat(0.0)


def _bernoulli(law: Bernoulli, g: int, y: Vector, eta: Vector) -> Vector:
    towards = where(y > 0.5, eta, 0.0 - eta)  # The log-odds of what was observed.
    return minimum(towards, 0.0) - log1p(_exp(minimum(eta, 0.0 - eta)))


def _bernoulli_slopes(law: Bernoulli, g: int, y: Vector, eta: Vector) -> Slopes:
    odds = _exp(minimum(eta, 0.0 - eta))
    likelier = 1.0 / (1.0 + odds)
    rarer, sign = odds * likelier, 2.0 * y - 1.0
    return sign * where(sign * eta > 0.0, rarer, likelier), rarer * likelier, splat(0.0), splat(0.0)


_log_b = by_type(
    {
        Normal: _normal,
        Student: _student,
        Poisson: _poisson,
        NegativeBinomial: _negative_binomial,
        Gamma: _gamma,
        Bernoulli: _bernoulli,
    }
)
_slopes = by_type(
    {
        Normal: _normal_slopes,
        Student: _student_slopes,
        Poisson: _poisson_slopes,
        NegativeBinomial: _negative_binomial_slopes,
        Gamma: _gamma_slopes,
        Bernoulli: _bernoulli_slopes,
    }
)


@inline
def combine(factors: Floats, x: Floats, begin: int, width: int, out: Floats, row: int) -> None:
    """out[row, :width] = Σ_p factors[p] x[p, begin : begin + width].

    Four vectors are summed at once, so that no addition waits for the one before. At the end of
    the row, some of them are the same vector.
    """
    last = width - LANES
    for c0 in range(0, width, 4 * LANES):
        c1, c2, c3 = min(c0 + LANES, last), min(c0 + 2 * LANES, last), min(c0 + 3 * LANES, last)
        s0 = s1 = s2 = s3 = splat(0.0)
        for p in range(len(x)):
            factor = factors[p]
            s0 += factor * load(x, p, begin + c0)
            s1 += factor * load(x, p, begin + c1)
            s2 += factor * load(x, p, begin + c2)
            s3 += factor * load(x, p, begin + c3)
        store(out, row, c0, s0)
        store(out, row, c1, s1)
        store(out, row, c2, s2)
        store(out, row, c3, s3)


@kernel
def log_density(
    law: Any, y: Floats, inputs: Floats, coefficients: Floats, work: Floats, out: Floats
) -> None:
    """Fill out (K, n) with the sum over the observed columns. Poisson's lacks `factorial_rests`.

    `work` (1, CHUNK) is scratch.
    """
    size = len(y)
    for begin in range(0, y.shape[1], CHUNK):
        width = min(CHUNK, y.shape[1] - begin)
        for g in range(len(coefficients)):
            k, d = g // size, g % size
            combine(coefficients[g], inputs, begin, width, work, 0)
            for c in range(begin, begin + width, LANES):
                value, eta = load(y, d, c), load(work, 0, c - begin)
                seen = value == value
                term = where(seen, _log_b(law, g, where(seen, value, 1.0), eta), 0.0)
                store(out, k, c, load(out, k, c) + term if d else term)


class Sums(NamedTuple):
    """The rows' `Slopes`, weighted by gamma where the row was observed, and added up."""

    gradient: Floats  # (G, P, 1): the first times the regressors
    curvature: Floats  # (G, P, P): the second times their products
    others: Floats  # (3, G): the weights themselves, and the other two


@kernel
def add_slopes(
    law: Any,
    y: Floats,
    inputs: Floats,
    coefficients: Floats,
    gamma: Floats,
    bands: tuple[Ints, Ints],
    work: Floats,
    out: Sums,
) -> None:
    """`bands` are those of a gradient and of a curvature, and `work` (P + 1, CHUNK) is scratch."""
    size, count = len(y), len(work) - 1
    for begin in range(0, y.shape[1], CHUNK):
        width = min(CHUNK, y.shape[1] - begin)
        for g in range(len(coefficients)):
            k, d = g // size, g % size
            combine(coefficients[g], inputs, begin, width, work, count)
            weights = firsts = seconds = splat(0.0)
            for c in range(begin, begin + width, LANES):
                value, eta = load(y, d, c), load(work, count, c - begin)
                seen = value == value
                weight = where(seen, load(gamma, k, c), 0.0)
                slope, curvature, first, second = _slopes(law, g, where(seen, value, 1.0), eta)
                store(work, count, c - begin, weight * slope)
                store(work, 0, c - begin, weight * curvature)
                weights += weight
                firsts += weight * first
                seconds += weight * second
            for p in range(count - 1, -1, -1):  # Row 0 holds the factor, so it comes last.
                for c in range(0, width, LANES):
                    store(work, p, c, load(work, 0, c) * load(inputs, p, begin + c))
            inner(inputs, work[count:], width, begin, bands[0], out.gradient[g])
            inner(inputs, work, width, begin, bands[1], out.curvature[g])
            out.others[0, g] += total(weights)
            out.others[1, g] += total(firsts)
            out.others[2, g] += total(seconds)
    mirror(out.curvature)


@kernel
def factorial_rests(y: Floats, out: Floats) -> None:
    """out (1, n) = Σ_d [log y! − (y log y − y)] over the observed counts."""
    for c in range(0, y.shape[1], LANES):
        sums = splat(0.0)
        for d in range(len(y)):
            sums += factorial_rest(maximum(load(y, d, c), 0.0))
        store(out, 0, c, sums)


def stirling_terms(a: Floats) -> Floats:
    """(2, G): Stirling's remainder at each of a (G,), and its derivative."""
    out = np.empty((2, len(a)))
    _stirling_terms(a, out)
    return out


@kernel
def _stirling_terms(a: Floats, out: Floats) -> None:
    for g in range(len(a)):
        out[0, g] = scalar(stirling(splat(a[g])))
        out[1, g] = scalar(stirling_slope(splat(a[g])))

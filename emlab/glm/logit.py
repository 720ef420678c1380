"""The multinomial logit on one segment, with one observation a column.

Arrays of probabilities or counts are (G C, n): the C outcomes of each group lie together.
"""

import numpy as np

from emlab.compute.arrays import Floats, Ints, scratch
from emlab.compute.bayes import responsibilities
from emlab.compute.jit import kernel
from emlab.compute.lanes import LANES, load, splat, store
from emlab.compute.products import full_bands, inner, product
from emlab.glm.newton import Quadratic
from emlab.glm.regressors import Basis, symmetric


def softmax(
    coefficients: Floats, columns: Floats, out: Floats, offsets: Floats | None = None
) -> Floats:
    """Fill `out` with the probabilities, for coefficients (G, C, P) of the regressors (P, n).

    `offsets` (G, C) are added to the linear predictors; −inf rules an outcome out. Returns the log
    of each group's normaliser (G, n), in scratch memory.
    """
    n_groups, n_outcomes, n_terms = coefficients.shape
    matrix = coefficients.reshape(-1, n_terms).copy()
    product(matrix, full_bands(*matrix.shape), columns, out)
    ones, log_totals = (scratch(name, n_groups, out.shape[1]) for name in ("ones", "normalisers"))
    ones.fill(1.0)
    offsets = np.zeros((n_groups, n_outcomes)) if offsets is None else offsets
    responsibilities(offsets, out, ones, log_totals)
    return log_totals


def logit_sums(
    centre: Floats,
    basis: Basis,
    columns: Floats,
    products: Floats,
    probabilities: Floats,
    counts: Floats,
) -> Quadratic:
    """Σ counts × log probabilities near `centre`, the coefficients that gave those probabilities.

    `products` are `products_of(columns)`. With w for a column's total count, the curvature is
    Σ w π_c π_d (e_c − e_d)(e_c − e_d)ᵀ ⊗ z zᵀ over the pairs of outcomes, in which nothing cancels.
    """
    n_groups, n_outcomes, n_terms = centre.shape
    gradient = np.zeros(centre.shape)
    pairs = np.zeros((n_groups, n_outcomes, n_outcomes, len(products)))
    work = scratch("logit", n_outcomes + 1, columns.shape[1])
    bands = full_bands(n_outcomes, n_terms), full_bands(n_outcomes, len(products))
    _sums(columns, products, probabilities, counts, *bands, work, gradient, pairs)
    blocks = -(pairs + pairs.swapaxes(1, 2))
    outcomes = np.arange(n_outcomes)
    blocks[:, outcomes, outcomes] = -blocks.sum(axis=2)
    curvature = symmetric(blocks, n_terms).swapaxes(2, 3)
    size = n_outcomes * n_terms
    return Quadratic(centre, basis, gradient, curvature.reshape(n_groups, size, size))


@kernel
def _sums(
    columns: Floats,
    products: Floats,
    probabilities: Floats,
    counts: Floats,
    column_bands: Ints,
    product_bands: Ints,
    work: Floats,
    gradient: Floats,
    pairs: Floats,
) -> None:
    """Fill the gradient, and pairs[g, c, d] = Σ w π_c π_d z zᵀ for d < c."""
    size, width = gradient.shape[1], columns.shape[1]
    for group in range(len(gradient)):
        first = group * size
        for at in range(0, width, LANES):
            weight = splat(0.0)
            for c in range(size):
                weight += load(counts, first + c, at)
            store(work, size, at, weight)
            for c in range(size):
                expected = weight * load(probabilities, first + c, at)
                store(work, c, at, load(counts, first + c, at) - expected)
        inner(work, columns, width, 0, column_bands, gradient[group])
        for c in range(1, size):
            for at in range(0, width, LANES):
                expected = load(work, size, at) * load(probabilities, first + c, at)
                for d in range(c):
                    store(work, d, at, expected * load(probabilities, first + d, at))
            inner(work, products, width, 0, product_bands, pairs[group, c, :c])

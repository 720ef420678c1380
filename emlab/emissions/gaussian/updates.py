"""The plain M-step in one call, from the same compiled formulas that `Moments` applies to arrays.

On small data the general step's NumPy calls take longer than the E-step. Frozen blocks, floors and
covariances that are pooled are left to it.
"""

from emlab.compute.jit import brief_kernel
from emlab.emissions.gaussian.kernels import curvature_and_peak
from emlab.family import Floats
from emlab.parameters.statistics import NO_WEIGHT, mean_of, moved_scatter

# The weight, first and scatter of `Moments`, and the counts by which the scatter is divided. Those
# are the weights too, unless there are priors.
Sums = tuple[Floats, Floats, Floats, Floats]

_COARSE = 1e-20  # Variances. A mean's squared rounding error above this may lower the likelihood.
_FAR = 1e4  # Variances. A squared move of a mean by more costs the scatter digits.


@brief_kernel
def diagonal_update(
    centre: Floats,
    weight: Floats,
    first: Floats,
    scatter: Floats,
    counts: Floats,
    floor: Floats,
    out: Floats,
) -> bool:
    """Fill out (4, K, D) with the variances and the `Diagonal` that these `Sums` give.

    Returns False if a state has no weight or meets the floor (D,).
    """
    for k in range(len(centre)):
        for d in range(centre.shape[1]):
            total, own, count = weight[k, d], first[k, d], counts[k, d]
            mean = mean_of(centre[k, d], total, own)
            shift = mean - centre[k, d]
            variance = moved_scatter(scatter[k, d], total, own, shift, own, shift) / count
            if not (min(total, count) > NO_WEIGHT and variance >= floor[d]):
                return False
            out[0, k, d], out[1, k, d] = variance, mean
            out[2, k, d], out[3, k, d] = curvature_and_peak(variance)
    return True


@brief_kernel
def full_update(
    centre: Floats,
    weight: Floats,
    first: Floats,
    scatter: Floats,
    counts: Floats,
    means: Floats,
    covariances: Floats,
) -> bool:
    """Fill in the means and the matrices (K, D, D) that these `Sums` give.

    Returns False if a state has no weight, or has a mean that is coarsely rounded.
    """
    for k in range(len(centre)):
        total, count = weight[k, 0], counts[k, 0]
        if min(total, count) <= NO_WEIGHT:
            return False
        for i in range(centre.shape[1]):
            means[k, i] = mean_of(centre[k, i], total, first[k, i])
            shift = means[k, i] - centre[k, i]
            for j in range(i + 1):
                other = means[k, j] - centre[k, j]
                about = moved_scatter(
                    scatter[k, i, j], total, first[k, i], shift, first[k, j], other
                )
                covariances[k, i, j] = covariances[k, j, i] = about / count
            if (shift - first[k, i] / total) ** 2 > _COARSE * covariances[k, i, i]:
                return False
    return True


@brief_kernel
def moved_far(means: Floats, previous: Floats, variances: Floats) -> bool:
    """`Emission.moved_far`, for arrays (K, D)."""
    for k in range(len(means)):
        for d in range(means.shape[1]):
            if (means[k, d] - previous[k, d]) ** 2 > _FAR * variances[k, d]:
                return True
    return False

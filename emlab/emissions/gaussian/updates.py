"""The plain M-step as kernels, which give the very numbers of `Gaussian.maximize`.

On small data its NumPy calls take longer than the E-step. Priors, frozen blocks, floors and
covariances that are pooled are left to it.
"""

from emlab.compute.jit import brief_kernel
from emlab.emissions.gaussian.kernels import curvature_and_peak
from emlab.family import Floats
from emlab.parameters.statistics import NO_WEIGHT, compiled_shifted

FAR = 1e4  # Variances. A squared move of a mean by more costs the scatter digits.


@brief_kernel
def diagonal_update(
    centre: Floats, weight: Floats, first: Floats, scatter: Floats, floor: Floats, out: Floats
) -> bool:
    """Fill out (4, K, D) with the variances and the `Diagonal` that these `Moments` give.

    Returns False if a state has no weight, meets the floor (D,) or has moved far.
    """
    for k in range(len(centre)):
        for d in range(centre.shape[1]):
            mean = centre[k, d] + first[k, d] / weight[k, d]
            shift = mean - centre[k, d]
            both = compiled_shifted(weight[k, d], first[k, d], shift)[1]
            variance = (scatter[k, d] - shift * both) / weight[k, d]
            if not (weight[k, d] > NO_WEIGHT and variance >= floor[d]) or shift**2 > FAR * variance:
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
    means: Floats,
    covariances: Floats,
) -> bool:
    """Fill in the means and the matrices (K, D, D) that these `Moments` give.

    Returns False if a state has no weight or has moved far.
    """
    for k in range(len(centre)):
        for i in range(centre.shape[1]):
            means[k, i] = centre[k, i] + first[k, i] / weight[k, 0]
            shift = means[k, i] - centre[k, i]
            both = compiled_shifted(weight[k, 0], first[k, i], shift)[1]
            for j in range(i + 1):
                other = means[k, j] - centre[k, j]
                lost = shift * compiled_shifted(weight[k, 0], first[k, j], other)[1] + other * both
                covariance = (scatter[k, i, j] - lost / 2) / weight[k, 0]
                covariances[k, i, j] = covariances[k, j, i] = covariance
            if not (weight[k, 0] > NO_WEIGHT and shift**2 <= FAR * covariances[k, i, i]):
                return False
    return True

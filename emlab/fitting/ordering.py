"""The order in which a default fit numbers its states."""

import numpy as np

from emlab.compute.arrays import Ints
from emlab.data.scale import Scale
from emlab.models import Model


def by_ascending_mean(model: Model, scale: Scale) -> Ints:
    """The states (K,). The first column decides, unless only rounding errors part its means."""
    means = np.round((model.emission.mean() - scale.centre) / scale.spread, 6)
    return np.lexsort(means.T[::-1])

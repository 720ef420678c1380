"""Core cases whose sequences end by themselves."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from emlab.check.case import Case
from emlab.check.core import N_STEPS, generator
from emlab.family import draw_of
from emlab.models import HMM
from emlab.models.perturbing import perturbed

_SEQUENCES = 40

# about, start, and each state's moves followed by its end
_CHAINS = {
    "any-state": (
        "A sequence can end in any state.",
        [0.5, 0.3, 0.2],
        [[0.7, 0.15, 0.1, 0.05], [0.2, 0.55, 0.1, 0.15], [0.05, 0.25, 0.6, 0.1]],
    ),
    "last-state": (
        "A chain from left to right, whose sequences can end only in its last state.",
        [1.0, 0.0, 0.0],
        [[0.7, 0.2, 0.1, 0.0], [0.0, 0.8, 0.2, 0.0], [0.0, 0.0, 0.75, 0.25]],
    ),
}
_FAMILIES: dict[str, tuple[int, dict[str, Any]]] = {
    "categorical": (1, {}),
    "gaussian": (2, {"covariance_type": "diag"}),
    "poisson": (2, {}),
}


def ending_cases(seed: int) -> Iterator[Case]:
    for layout, (about, start, rows) in _CHAINS.items():
        for family, (n_features, options) in _FAMILIES.items():
            name = f"ends/{family}/{layout}"
            rng, table = generator(seed, name), np.array(rows)
            emission = draw_of(family, rng, len(start), n_features, 2.0, options=options)
            truth = HMM(start, table[:, :-1], emission, ends=table[:, -1])
            x, _, lengths = truth.sample_sequences(_SEQUENCES, rng)
            yield Case(name, "core", about, perturbed(truth, rng), x, lengths, N_STEPS)

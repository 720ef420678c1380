"""Core cases whose sequences end by themselves."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from emlab.check.case import Case, Planned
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


def ending_cases(seed: int) -> Iterator[Planned]:
    for layout in _CHAINS:
        for family in _FAMILIES:
            name = f"ends/{family}/{layout}"
            yield name, partial(_case, seed, name, family, layout)


def _case(seed: int, name: str, family: str, layout: str) -> Case:
    (about, start, rows), (n_features, options) = _CHAINS[layout], _FAMILIES[family]
    rng, table = generator(seed, name), np.array(rows)
    emission = draw_of(family, rng, len(start), n_features, 2.0, options=options)
    truth = HMM(start, table[:, :-1], emission, ends=table[:, -1])
    x, _, lengths = truth.sample_sequences(_SEQUENCES, rng)
    return Case(name, "core", about, perturbed(truth, rng), x, lengths, N_STEPS)

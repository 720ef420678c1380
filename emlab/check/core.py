"""The first tier: ordinary problems of every family, with overlapping states and no symmetry."""

import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from emlab import referee
from emlab.check.case import Case, Planned
from emlab.family import families
from emlab.models import HMM, Mixture
from emlab.models.perturbing import perturbed

N_STEPS = 10
_SEPARATION = 2.0

# The options under which a family is checked. One that is not here is checked with its defaults.
_VARIANTS: dict[str, list[dict[str, Any]]] = {
    "gaussian": [{"covariance_type": kind} for kind in ("full", "diag", "spherical", "tied")],
    "mixture": [
        *({"covariance_type": kind} for kind in ("full", "diag", "spherical")),
        {"components": "poisson"},
    ],
    "inflated": [{"base": "gamma"}, {"base": "poisson"}, {"base": "beta", "one_mass": True}],
}

# Beyond those that every family gets: (family, options, layout).
_EXTRAS: list[tuple[str, dict[str, Any], str]] = [
    ("categorical", {}, "zeros"),
    ("gaussian", {"covariance_type": "diag"}, "zeros"),
    ("poisson", {}, "zeros"),
    ("categorical", {}, "long"),
    ("gaussian", {"covariance_type": "full"}, "long"),
    ("poisson", {}, "long"),
    ("gaussian", {"covariance_type": "diag"}, "many-states"),
    ("gaussian", {"covariance_type": "full"}, "many-columns"),
]

# states, columns, lengths, steps, description
_LAYOUTS: dict[str, tuple[int, int, list[int], int, str]] = {
    "equal": (2, 3, [40] * 6, N_STEPS, "Sequences of equal length."),
    "ragged": (3, 2, [70, 2, 45, 120, 45, 18], N_STEPS, "Sequences of unequal length."),
    "rows": (3, 2, [300], N_STEPS, "Independent rows."),
    "zeros": (3, 2, [40] * 6, 3, "A start and transitions with zeros, which must stay zero."),
    "long": (2, 3, [1200], 1, "One sequence whose probability is too small for a double."),
    "many-states": (11, 2, [20] * 40, 2, "Eleven states in forty short sequences."),
    "many-columns": (2, 9, [50] * 6, 2, "Nine columns."),
    "one-column": (2, 1, [40] * 6, 3, "A single column."),
    "one-column-ragged": (2, 1, [70, 2, 45, 123], 3, "A single column, in unequal sequences."),
    "one-column-rows": (2, 1, [240], 3, "A single column of independent rows."),
}


def generator(seed: int, name: str) -> np.random.Generator:
    """A stream for one case, so that adding a case changes no other."""
    return np.random.default_rng([seed, zlib.crc32(name.encode())])


def core_cases(seed: int) -> Iterator[Planned]:
    for family, cls in families().items():
        layouts = ["equal", "ragged", "rows"]
        # A multinomial has a column for each outcome, and so at least two.
        if cls.fixed_features is None and family != "multinomial":
            layouts += ["one-column", "one-column-ragged", "one-column-rows"]
        for options in _VARIANTS.get(family, [{}]):
            for layout in layouts:
                yield plan_core_case(seed, family, options, layout)
    for family, options, layout in _EXTRAS:
        yield plan_core_case(seed, family, options, layout)


def plan_core_case(seed: int, family: str, options: dict[str, Any], layout: str) -> Planned:
    label = _label(family, options)
    if layout.endswith("rows"):
        name = f"mixture/{label}/{layout}".removesuffix("/rows").removesuffix("-rows")
    else:
        name = f"hmm/{label}/{layout}"
    return name, partial(_case, name, seed, family, options, layout)


def _label(family: str, options: dict[str, Any]) -> str:
    match family:
        case "gaussian":
            return f"gaussian/{options['covariance_type']}"
        case "mixture":
            return f"mixture/{_label(options.get('components', 'gaussian'), options)}"
        case "inflated":
            return f"inflated/{options['base']}"
    return family


def _case(name: str, seed: int, family: str, options: dict[str, Any], layout: str) -> Case:
    k, d, sizes, n_steps, about = _LAYOUTS[layout]
    rng = generator(seed, f"{family} {options} {layout}")
    cls = families()[family]
    emission = cls.draw(rng, k, cls.fixed_features or d, _SEPARATION, **options)
    start = rng.dirichlet(np.full(k, 10.0))
    transition = rng.dirichlet(np.full(k, 3.0), k) + np.eye(k)
    if layout == "zeros":  # a cycle that runs one way, so that every state is still visited
        start[-1] = 0.0
        transition[np.arange(k), np.arange(k) - 1] = 0.0
    start, transition = start / start.sum(), transition / transition.sum(axis=1, keepdims=True)
    truth = (
        Mixture(start, emission) if layout.endswith("rows") else HMM(start, transition, emission)
    )
    x, _ = truth.sample(sizes, int(rng.integers(2**31)))
    model = perturbed(truth, rng)
    if family == "student_t" and layout != "equal":  # some libraries take only whole numbers
        model = model.with_parameters({"dof": np.ceil(model.parameters()["dof"])})
    unique = referee.has_unique_update(model, x)
    return Case(name, "core", about, model, x, np.array(sizes), n_steps, unique)

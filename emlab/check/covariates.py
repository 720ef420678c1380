"""The cases of both tiers that have covariates or lags."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from emlab import referee
from emlab.check.case import Case, Planned, Tier
from emlab.check.core import generator
from emlab.data.design import Design
from emlab.models import Model
from emlab.models.perturbing import perturbed
from emlab.study.covariates import Covariate, draw_covariates, reference_covariates
from emlab.study.truths import draw_truth

# A covariate that changes from row to row shows a slip of one row, as a smooth one would not.
_COVARIATES = (
    ("u", Covariate(draw="normal")),
    ("v", Covariate(draw="uniform", low=1, high=4)),
    ("site", Covariate(draw="categories", levels=("a", "b", "c"))),
    ("year", Covariate(draw="uniform", low=1990, high=2030)),
    ("tiny", Covariate(draw="normal", sd=1e-6)),
)
# Distinct states, and enough rows for each logit to have a finite optimum that EM soon reaches.
_SEPARATION, _STAY, _EFFECT = 3.0, 0.65, 0.7
_N_STEPS = 5
_EQUAL, _RAGGED, _ONE, _MANY = (100,) * 5, (170, 4, 95, 210, 95, 26), (500,), (5,) * 160
_MISSING = 0.15

_DIAGONAL = {"covariance_type": "diag"}
_GLMS = ("student_t", "poisson", "negative_binomial", "gamma", "bernoulli", "categorical")


@dataclass(frozen=True)
class _Recipe:
    name: str
    about: str
    keywords: dict[str, Any] = field(hash=False)  # as for `fit_hmm` or `fit_mixture`
    family: str = "gaussian"
    model: str = "hmm"
    states: int = 2
    features: int = 1
    lengths: tuple[int, ...] = _EQUAL
    stay: float = _STAY
    band: int | None = None
    has_gaps: bool = False


def _chains() -> Iterator[_Recipe]:
    about, moves = "Covariates on the transitions.", {"transition": "~ u + v"}
    yield _Recipe("transition/gaussian/equal", about, moves | _DIAGONAL)
    yield _Recipe("transition/gaussian/single", about, moves | _DIAGONAL, lengths=_ONE)
    # With two states, staying is state 0 or the only other, and a wrong reference can hide.
    three = {"transition": "~ u"} | _DIAGONAL
    yield _Recipe("transition/gaussian/three-states", about, three, states=3, lengths=(900,))
    yield _Recipe("transition/poisson/ragged", about, moves, "poisson", lengths=_RAGGED)
    yield _Recipe(
        "transition/categories", about, {"transition": "~ u * site"} | _DIAGONAL, lengths=(200,) * 5
    )
    barred = "Covariates on the transitions, some of which are not allowed."
    yield _Recipe("transition/zeros", barred, three, states=3, lengths=(150,) * 5, band=1)
    first = {"start": "~ u"} | _DIAGONAL
    yield _Recipe("start/gaussian", "Covariates on the start.", first, states=3, lengths=_MANY)
    both = "Covariates on the start and the transitions."
    yield _Recipe("start/with-transition", both, first | moves, lengths=_MANY)
    about = "Covariates on a mixture's membership."
    rows: dict[str, Any] = {"model": "mixture", "lengths": _ONE}
    yield _Recipe(
        "membership/gaussian", about, {"membership": "~ u + v"}, states=3, features=2, **rows
    )
    yield _Recipe("membership/poisson", about, {"membership": "~ u + site"}, "poisson", **rows)


def _regressions() -> Iterator[_Recipe]:
    about, lines = "A regression in each state.", {"regression": "~ u + v"}
    for kind in ("full", "diag", "spherical", "tied"):
        keywords = lines | {"covariance_type": kind}
        yield _Recipe(f"regression/gaussian/{kind}", about, keywords, states=3, features=2)
    yield _Recipe("regression/gaussian/single", about, lines, lengths=_ONE)
    levels = {"regression": "~ u + site"} | _DIAGONAL
    yield _Recipe("regression/gaussian/ragged", about, levels, lengths=_RAGGED)
    for family in ("gaussian", *_GLMS):
        # One bit a row cannot tell the states apart, so Bernoulli gets several.
        shape: dict[str, Any] = {"family": family, "features": 6 if family == "bernoulli" else 1}
        if family == "categorical":  # One symbol a row tells states apart only if they last.
            shape["stay"] = 0.9
        if family != "gaussian":
            yield _Recipe(f"regression/{family}", about, {"regression": "~ u"}, **shape)
        if family != "categorical":  # A mixture of one column of symbols is not identified.
            name = f"regression/{family}/mixture"
            yield _Recipe(
                name, about, {"regression": "~ u"}, model="mixture", lengths=_ONE, **shape
            )
    about, counts = "Counts in proportion to an exposure.", {"regression": "~ u", "exposure": "v"}
    yield _Recipe("regression/poisson/exposure", about, counts, "poisson")
    about, shared = "A term that the states share.", lines | {"shared": ["v"]}
    yield _Recipe("shared/gaussian/tied", about, shared | {"covariance_type": "tied"}, lengths=_ONE)
    yield _Recipe("shared/gaussian/diag", about, shared | _DIAGONAL, lengths=_ONE)
    yield _Recipe("shared/poisson", about, shared, "poisson")
    about = "A regression in each state, and covariates on the transitions."
    yield _Recipe("regression/with-transition", about, lines | {"transition": "~ u"}, lengths=_ONE)


def _autoregressions() -> Iterator[_Recipe]:
    about = "Each row's mean is linear in the rows before it, within its sequence."
    yield _Recipe("lags/gaussian/single", about, {"lags": 2}, lengths=_ONE)
    yield _Recipe("lags/gaussian/equal", about, {"lags": 2}, features=2)
    yield _Recipe("lags/gaussian/ragged", about, {"lags": 1, "regression": "~ u"}, lengths=_RAGGED)
    shared = {"lags": 2, "shared": ["lags"], "covariance_type": "tied"}
    yield _Recipe("lags/gaussian/shared", about, shared, lengths=_ONE)
    yield _Recipe("lags/student_t", about, {"lags": 1}, "student_t")
    yield _Recipe("lags/with-transition", about, {"lags": 1, "transition": "~ u"})


def _hard() -> Iterator[_Recipe]:
    about = "A covariate near 2000, which is almost the intercept, and one in units of 1e-6."
    yield _Recipe("transition-units", about, {"transition": "~ year + tiny"} | _DIAGONAL)
    yield _Recipe("regression-units", about, {"regression": "~ year + tiny"})
    about = "Sequences of one step, which have a start and no move."
    short = (1, 150, 1, 1, 247)
    yield _Recipe("transition-length-one", about, {"transition": "~ u"} | _DIAGONAL, lengths=short)
    about = "Sequences that are no longer than the lags, and so explain no row."
    yield _Recipe("lags-short-sequences", about, {"lags": 2}, lengths=(2, 150, 1, 3, 144))
    about = "Observations are missing, and their rows' covariates still govern the moves."
    yield _Recipe("transition-missing", about, {"transition": "~ u"} | _DIAGONAL, has_gaps=True)
    about = "Observations are missing, so the row after each has no lag and no density."
    yield _Recipe("lags-missing", about, {"lags": 1}, has_gaps=True)


def covariate_cases(seed: int, tier: Tier) -> Iterator[Planned]:
    recipes = _hard() if tier == "hard" else [*_chains(), *_regressions(), *_autoregressions()]
    for recipe in recipes:
        name = f"{'hard/' if tier == 'hard' else ''}covariates/{recipe.name}"
        yield name, partial(_case, seed, name, tier, recipe)


def _case(seed: int, name: str, tier: Tier, recipe: _Recipe) -> Case:
    rng, lengths = generator(seed, name), np.array(recipe.lengths)
    truth = _truth(recipe, rng)
    read = {variable for design in truth.designs for variable in design.variables}
    drawn = tuple(item for item in _COVARIATES if item[0] in read)
    frame: pd.DataFrame | None = draw_covariates(drawn, lengths, seed, name)
    x = truth.sample(lengths, rng, frame)[0]
    if recipe.has_gaps:
        x = np.where(rng.random(x.shape) < _MISSING, np.nan, x)
    # In odd units a nudge to one coefficient would have to be undone by the intercept's.
    model = truth if tier == "hard" else perturbed(truth, rng, size=0.2)
    unique = referee.has_unique_update(model, x)
    return Case(name, tier, recipe.about, model, x, lengths, _N_STEPS, unique, frame)


def _truth(recipe: _Recipe, rng: np.random.Generator) -> Model:
    reference = reference_covariates(_COVARIATES)
    keywords = {
        key: Design.of(value, reference) if str(value).startswith("~") else value
        for key, value in recipe.keywords.items()
    }
    shape = recipe.model, recipe.family, recipe.states, recipe.features
    return draw_truth(
        rng, *shape, _SEPARATION, recipe.stay, recipe.band, keywords, _EFFECT, _COVARIATES
    )

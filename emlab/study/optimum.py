"""The search for a problem's best likelihood, against which every backend's fit is held.

Backends that share a start end at the same local optimum, so their own fits cannot show that it is
the best. The search uses emlab's engine only to propose models, on seeds that no trial has. The
referee scores them, and a report raises the best wherever a backend does better.
"""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import emlab as em
from emlab.backends.native import default_fit
from emlab.models import Model
from emlab.search.multistart import SAME
from emlab.study.collapse import collapsed
from emlab.study.data import Dataset
from emlab.study.seeds import seed_of

OWN_STARTS = 24
RANDOM_STARTS = 8
_TOL = 1e-4  # nats; far finer than the distance at which a fit has reached the best


def search(
    data: Dataset,
    truth: Model | None,
    random_start: Callable[[int], Model],
    name: str,
    stationary: bool = False,
    structure: Any = None,
) -> float | None:
    """The highest log-likelihood found without a collapsed state; None if there is none.

    `truth` is given if it has the fitted shape. `random_start` draws a model of that shape from a
    seed, and `name` fixes the seeds.
    """
    seeds = (seed_of(name, "search", i) for i in itertools.count())
    shape = truth or random_start(next(seeds))

    def climb(start: Model) -> Model:
        x, lengths = data.arguments
        return em.run_em(start, x, lengths, tol=_TOL, accelerate=True, stationary=stationary).model

    def from_random_start() -> Model:
        return climb(random_start(next(seeds)))

    def from_own_starts(n_starts: int | None = None) -> Model:
        (x, lengths), seed = data.arguments, next(seeds)
        return default_fit(
            shape, x, lengths, seed, stationary, structure, n_starts=n_starts, tol=_TOL
        ).maximum

    # If two unrelated routes end at one height, that is taken for the top. Otherwise the problem
    # has several optima, and gets more starts of both kinds.
    scores = [_score(data, from_own_starts), _score(data, partial(climb, shape))]
    if not abs(scores[0] - scores[1]) <= SAME:
        scores.append(_score(data, partial(from_own_starts, OWN_STARTS)))
        scores += [_score(data, from_random_start) for _ in range(RANDOM_STARTS)]
    return max(filter(math.isfinite, scores), default=None)


def _score(data: Dataset, propose: Callable[[], Model]) -> float:
    """The referee's log-likelihood of a proposed model; NaN if it cannot count."""
    try:
        model = propose()
        lattice = data.lattice(model)
        return math.nan if collapsed(model, lattice) else float(lattice.log_likelihood)
    except (ValueError, ArithmeticError):  # a start that fails is no fault of the trial's backend
        return math.nan

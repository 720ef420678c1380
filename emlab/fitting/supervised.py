"""The estimate when the states are known."""

from typing import Any

import numpy as np

from emlab.arguments import whole
from emlab.data import Data
from emlab.data.dataset import MAX_STATES, check_states
from emlab.driver.options import pose
from emlab.driver.run import MAX_ITER, TOL, Run
from emlab.dynamics import Dynamics
from emlab.fitting.fit import Fit
from emlab.fitting.from_start import warn_of_separation
from emlab.models import Model
from emlab.models.building import blank_model, data_for, with_formulas
from emlab.parameters.spaces import SIMPLEX
from emlab.search.estimate import count_states, first_estimate, settled


def fit_supervised(
    x: Any,
    states: Any = None,
    emission: str = "categorical",
    lengths: Any = None,
    *,
    n_states: int | None = None,
    model: str = "hmm",
    transition: str | None = None,
    start: str | None = None,
    membership: str | None = None,
    weights: Any = None,
    prior: Any = None,
    **options: Any,
) -> Model:
    """Relative frequencies of first states and transitions, and each state's own estimate.

    `states` is arranged like `x`, unless `x` is a Data that has them. A state that is never left
    gets uniform transitions, and one that is never seen gets the estimate from all the data. With
    model="mixture" the result is a Mixture. `options` go to the family, such as covariance_type
    or n_symbols. Across steps that are absent from a time grid, EM shares out the transitions.
    With a formula, as in `fit_hmm` and `fit_mixture`, those probabilities are a multinomial logit.
    """
    data = data_for(model, emission, x, lengths, weights, states)
    if data.states is None:
        raise ValueError("states is missing; give one for each row")
    check_states(
        data, MAX_STATES if n_states is None else whole("n_states", n_states, 1, MAX_STATES)
    )
    path = data.states[:, 0].astype(np.int64)
    if path.min() < 0:
        row = data.in_given_order(path).argmin()
        raise ValueError(
            f"states[{row}] is unknown; give them all, or use fit_hmm(..., states=states)"
        )
    count = int(path.max()) + 1 if n_states is None else n_states
    blank = blank_model(model, emission, data, count, options)
    problem, _ = pose(blank, data.evolve(states=None), prior=prior)
    prepared, context = problem.data.without_absent(), problem.context
    if prepared.data.whole is not None:
        path = path[prepared.data.kept]
    counts = count_states(prepared, path, count)
    first = path if counts.visits.all() else np.ones((len(path), count))
    fitted = settled(
        first_estimate(blank.emission, prepared, first, context), prepared, path, context
    )
    counted = blank.evolve(dynamics=blank.dynamics.maximize(counts, context), emission=fitted)
    formed = with_formulas(blank, data, start=start, transition=transition, membership=membership)
    if formed is blank and problem.data.data.absent is None:
        return counted
    return _chain_by_em(counted, formed.dynamics, data, prior)


def _chain_by_em(counted: Model, form: Dynamics, data: Data, prior: Any) -> Model:
    """The chain of this form, where counting the moves from row to row is only a first guess."""
    guess = counted.dynamics
    if counted.is_chain:  # A gap may hide any move.
        guess = guess.with_parameters({"transition": SIMPLEX.widened(guess.fixed_transition())})
    start = counted.evolve(dynamics=form.constrain(guess))
    problem, start = pose(start, data, frozen="emission", prior=prior)
    run = Run(problem, start, accelerate=True).advance(MAX_ITER, TOL)
    warn_of_separation(Fit.of(run), stacklevel=4)
    return run.point.model

"""The estimate when the states are known."""

from typing import Any

import numpy as np

from emlab.compute.arrays import Array, Floats
from emlab.emissions import Emission, Setting, family
from emlab.emissions.base import check_arguments
from emlab.fitting.problem import problem_of
from emlab.models import HMM, Mixture, Model, Observations
from emlab.models.base import Expectations, whole
from emlab.models.observations import MAX_STATES, known_states, placing
from emlab.models.table import Table, read

_MAX_PASSES = 2000


def read_for(x: Any, lengths: Any, emission: str, model: str) -> Table:
    """Read data for a model that does not exist yet."""
    if model not in ("hmm", "mixture"):
        raise ValueError(f"model is {model!r}; choose 'hmm' or 'mixture'")
    table = read(x, lengths, family(emission).fixed_features, chain=model == "hmm")
    if not len(table.raw):
        raise ValueError("x has no observations; give at least one to fit")
    return table


def blank_model(
    table: Table, n_states: int, emission: str, model: str, options: dict[str, Any]
) -> Model:
    """A model of the right shape for the data, with uniform probabilities and nothing fitted."""
    cls = family(emission)
    check_arguments(cls.template, options, f"a {emission} emission", skip=2)
    count = whole("n_states" if model == "hmm" else "n_components", n_states, 1, MAX_STATES)
    template, uniform = placing(table, cls.template, count, **options), np.full(count, 1 / count)
    if model == "mixture":
        return Mixture(uniform, template, table.columns)
    return HMM(uniform, np.tile(uniform, (count, 1)), template, table.columns)


def estimate_emission(
    emission: Emission, data: Observations, gamma: Array, setting: Setting, passes: int
) -> Emission:
    """Maximise under fixed posteriors (N, K) or states (N,), in at most `passes` M-steps.

    One is enough unless the family hides something of its own, such as a missing coordinate.
    """
    while True:
        previous, passes = emission, passes - 1
        emission = previous.maximize(data.statistics(previous, gamma), setting)
        if passes > 0 and not _settled(previous, emission):
            continue
        if passes < -1 or not emission.moved_far(previous):
            return emission


def _settled(previous: Emission, emission: Emission) -> bool:
    scales, before = emission.magnitudes(), previous.parameters()
    return all(
        (abs(block - before[name]) <= 1e-10 * scales.get(name, 1.0) + 1e-15 * abs(block)).all()
        for name, block in emission.parameters().items()
    )


def count_states(data: Observations, states: Array, n_states: int) -> tuple[Floats, Floats]:
    """The weighted counts of first states (K,) and of transitions (K, K) in known states (N,)."""
    weights = None if data.weights is None else np.repeat(data.weights, np.diff(data.offsets))
    origins = np.roll(states, 1)
    origins[data.offsets[:-1][np.diff(data.offsets) > 0]] = n_states  # A row for "nowhere".
    counts = np.bincount(origins * n_states + states, weights, (n_states + 1) * n_states)
    table = counts.reshape(n_states + 1, n_states).astype(np.float64)
    return table[-1], table[:-1]


def fit_supervised(
    x: Any,
    states: Any,
    emission: str = "categorical",
    lengths: Any = None,
    *,
    n_states: int | None = None,
    model: str = "hmm",
    weights: Any = None,
    prior: Any = None,
    **options: Any,
) -> Model:
    """Relative frequencies of first states and transitions, and each state's own estimate.

    `states` is arranged like `x`. A state that is never left gets uniform transitions, and one
    that is never seen gets the estimate from all the data. With model="mixture" the result is a
    Mixture. `options` go to the family, such as covariance_type or n_symbols.
    """
    table = read_for(x, lengths, emission, model)
    path = known_states(states, len(table.raw), n_states)[:, 0].astype(np.int64)
    if path.min() < 0:
        raise ValueError(
            f"states[{path.argmin()}] is unknown; give them all, or use fit_hmm(..., states=states)"
        )
    count = int(path.max()) + 1 if n_states is None else n_states
    blank = blank_model(table, count, emission, model, options)
    data = Observations.of(table, blank.emission, blank.is_chain, weights, keep=True)
    setting, fitted = problem_of(blank, data, prior=prior).setting, blank.emission
    expected = Expectations(np.nan, *count_states(data, path, count), None)
    if not expected.visits.all():
        fitted = estimate_emission(fitted, data, np.ones((len(data), count)), setting, 1)
    return blank.maximize(
        expected, estimate_emission(fitted, data, path, setting, _MAX_PASSES), setting
    )

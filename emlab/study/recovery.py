"""How near an estimate is to the truth, once its arbitrary state labels are matched."""

import itertools
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from emlab.diagnostics.entries import Entries
from emlab.emissions.mixture import MixtureEmission
from emlab.family import Emission
from emlab.models import Model

Blocks = dict[str, np.ndarray]

START_BLOCKS = ("start", "start.coefficients")  # Longer sequences say no more about these.


class Counted:
    """The entries of a truth that count towards an error or a coverage.

    A logit's reference is zero in any estimate and would flatter it. A term that the states share
    counts once.
    """

    def __init__(self, truth: Model) -> None:
        self._entries = Entries(truth)
        copies = self._entries.shared.copy()
        for block in self._entries.split(copies).values():
            block[0] = False
        self.mask = ~(copies | self._entries.join(truth.fixed_entries()))

    def names(self) -> list[str]:
        return list(itertools.compress(self._entries.names(), self.mask))

    def values(self, model: Model) -> np.ndarray:
        return Entries(model).values[self.mask]

    def blocks(self, blocks: Blocks) -> Blocks:
        """Those of each block, for the blocks that have any."""
        masks = self._entries.split(self.mask).items()
        return {name: blocks[name][mask] for name, mask in masks if mask.any()}


def match_states(estimate: Model, truth: Model, shared_rows: np.ndarray | None = None) -> Model:
    """`estimate` with its states in the order that puts their emissions nearest the truth's.

    With `shared_rows` (estimated state, true state), it is the order in which they share the most.
    Regressions need that: the same line over the data can have very different coefficients, as
    when a covariate lies far from zero.

    Its angles are written within half a turn of the truth's, so that they can be subtracted.
    """
    if shared_rows is None:
        matched = _in_order(estimate, truth)
    else:
        matched = estimate.permute(linear_sum_assignment(shared_rows.T, maximize=True)[1])
    return matched.evolve(emission=matched.emission.written_near(truth.emission))


def _in_order(estimate: Model, truth: Model) -> Model:
    found, true = estimate.emission, truth.emission
    if not (isinstance(found, MixtureEmission) and isinstance(true, MixtureEmission)):
        return estimate.permute(linear_sum_assignment(_distances(found, true))[1])

    # The labels of a state's components are arbitrary too: match them for each pair of states.
    k, m = true.mixing.shape
    pairs = _distances(found.components, true.components).reshape(k, m, k, m).swapaxes(1, 2)
    orders = np.array([[linear_sum_assignment(cost)[1] for cost in row] for row in pairs])
    costs = np.take_along_axis(pairs, orders[..., None], -1).sum((2, 3))
    states = linear_sum_assignment(costs)[1]
    rows = (m * states[:, None] + orders[np.arange(k), states]).ravel()
    matched = MixtureEmission(found.mixing.ravel()[rows].reshape(k, m), found.components.take(rows))
    return estimate.permute(states).with_parameters(matched.parameters())


def _distances(found: Emission, true: Emission) -> np.ndarray:
    """(K, K): how far the parameters of each found state lie from those of each true one.

    Differences count in units of a notable change, so that the data's own units do not matter,
    and only linearly once large, so that a runaway shape parameter cannot outvote the means.
    """
    k, magnitudes, estimates = true.n_states, true.magnitudes(), found.parameters()
    distances = np.zeros((k, k))
    for name, block in true.parameters().items():
        if name in true.shared():
            continue
        unit = np.broadcast_to(magnitudes.get(name, true.spaces()[name].unit(block)), block.shape)
        unit = unit.reshape(k, -1).mean(0)
        unit[unit == 0] = 1.0
        for state, row in enumerate(block.reshape(k, -1)):
            near = true.spaces()[name].nearest(estimates[name].reshape(k, -1), row)
            distances[state] += np.hypot(1, (near - row) / unit).sum(1)
    return distances


def errors(found: Blocks, truth: Blocks) -> tuple[float, dict[str, float]]:
    """The root mean square error of matched parameters: overall, and of each block."""
    squares = {name: np.square(found[name] - true) for name, true in truth.items()}
    return overall(squares), {name: float(np.sqrt(s.mean())) for name, s in squares.items()}


def estimates(names: list[str], truth: np.ndarray, found: np.ndarray) -> dict[str, list[Any]]:
    """The first columns of `Details.estimates`."""
    return {
        "parameter": names,
        "block": [name.rpartition("[")[0] or name for name in names],
        "truth": truth.tolist(),
        "estimate": found.tolist(),
    }


def overall(squares: dict[str, np.ndarray]) -> float:
    """The root of the mean over all blocks but the start's."""
    pooled = np.concatenate(
        [np.ravel(s) for name, s in squares.items() if name not in START_BLOCKS]
    )
    return float(np.sqrt(pooled.mean()))


def accuracy(states: np.ndarray, decoded: np.ndarray) -> float:
    """The share of steps decoded rightly, under the best one-to-one matching of the labels."""
    confusion = np.zeros((states.max() + 1, decoded.max() + 1))
    np.add.at(confusion, (states, decoded), 1)
    return float(confusion[linear_sum_assignment(confusion, maximize=True)].sum() / len(states))

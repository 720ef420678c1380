"""How near an estimate is to the truth, once its arbitrary state labels are matched."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from emlab.models import Model


def match_states(estimate: Model, truth: Model) -> Model:
    """`estimate` with its states in the order that puts their emissions nearest the truth's."""
    true, found = _state_vectors(truth), _state_vectors(estimate)
    cost = [np.square(found - vector).sum(1) for vector in true]
    return estimate.permute(linear_sum_assignment(np.nan_to_num(cost, posinf=1e300))[1])


def _state_vectors(model: Model) -> np.ndarray:
    """(K, any): each state's own emission parameters."""
    emission = model.emission
    own = [block for name, block in emission.parameters().items() if name not in emission.shared()]
    return np.hstack([np.reshape(block, (model.n_states, -1)) for block in own])


def errors(estimate: Model, truth: Model) -> tuple[float, dict[str, float]]:
    """The root mean square error of matched parameters: overall, and of each block."""
    found = estimate.parameters()
    squares = {name: np.square(found[name] - true) for name, true in truth.parameters().items()}
    return overall(squares), {name: float(np.sqrt(s.mean())) for name, s in squares.items()}


def overall(squares: dict[str, np.ndarray]) -> float:
    """The root of the mean over all blocks but `start`, which longer sequences do not improve."""
    pooled = np.concatenate([np.ravel(s) for name, s in squares.items() if name != "start"])
    return float(np.sqrt(pooled.mean()))


def accuracy(states: np.ndarray, decoded: np.ndarray) -> float:
    """The share of steps decoded rightly, under the best one-to-one matching of the labels."""
    confusion = np.zeros((states.max() + 1, decoded.max() + 1))
    np.add.at(confusion, (states, decoded), 1)
    return float(confusion[linear_sum_assignment(confusion, maximize=True)].sum() / len(states))


def entries(model: Model) -> dict[str, float]:
    """Every parameter under its name, as in "transition[0,1]"."""
    return {
        f"{name}[{','.join(map(str, index))}]": float(value)
        for name, block in model.parameters().items()
        for index, value in np.ndenumerate(block)
    }

"""The stationary distribution of a transition matrix, and how it changes with the matrix.

All of it rests on one factorisation of I − A, by Grassmann, Taksar and Heyman's elimination, which
never subtracts and so suits tiny entries. States are eliminated until only the *root* is left,
which every state must be able to reach. In the `factors` (K, K), the root has changed places with
state 0, and the diagonal holds each state's chance of moving to a lower one.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from emlab.compute.arrays import Floats
from emlab.compute.jit import inline, kernel

RARE = 1e-300


@dataclass(slots=True)
class Equilibrium:
    """The π (K,) with π A = π, and the factors from which its derivatives follow."""

    distribution: Floats
    factors: Floats
    root: int  # The derivatives keep most digits if this state is a common one.

    @classmethod
    def of(cls, transition: Floats, root: int) -> Self:
        found = cls(np.empty(len(transition)), transition.copy(), root)
        _eliminate(found.factors, root, found.distribution)
        return found

    def change(self, of_transition: Floats) -> Floats:
        """dπ (K,), for a small change dA (K, K) that keeps the rows' sums."""
        change = self.distribution @ of_transition
        spread(self.factors, self.root, self.distribution, change)
        return change

    def gradient(self, in_distribution: Floats) -> Floats:
        """A function's gradient in A (K, K), up to a constant in each row, from that in π."""
        worth = in_distribution.copy()
        accumulate(self.factors, self.root, self.distribution, worth)
        return np.outer(self.distribution, worth)


def stationary_distribution(transition: Floats) -> Floats:
    """The π (K,) with π A = π, or an error if there are several."""
    found = Equilibrium.of(transition, 0)
    if found.factors.diagonal()[1:].all():  # Then every state reaches state 0.
        return found.distribution
    return Equilibrium.of(transition, _reached_by_all(transition)).distribution


def stationary_distributions(matrices: Floats) -> Floats:
    """`stationary_distribution` of each of the matrices (n, K, K), as (n, K)."""
    factors, found = matrices.copy(), np.empty(matrices.shape[:2])
    _eliminate_each(factors, found)
    for row in np.flatnonzero(~factors.diagonal(0, 1, 2)[:, 1:].all(axis=1)):
        found[row] = stationary_distribution(matrices[row])  # State 0 will not do as the root.
    return found


def _reached_by_all(transition: Floats) -> int:
    from scipy.sparse.csgraph import connected_components

    count, classes = connected_components(transition > 0, connection="strong")
    leaves = ((transition > 0) & (classes[:, None] != classes)).any(axis=1)
    if count - len(set(classes[leaves])) > 1:
        raise ValueError(
            "transition has groups of states that never reach each other, so there is no "
            "single stationary distribution; allow a transition between them"
        )
    return int(np.isin(classes, classes[leaves]).argmin())


@inline
def _swap_root(vector: Floats, root: int) -> None:
    vector[0], vector[root] = vector[root], vector[0]


@kernel
def _eliminate(chain: Floats, root: int, distribution: Floats) -> None:
    """Turn the transitions into their factors, and fill in π."""
    size = len(chain)
    for i in range(size):
        chain[i, 0], chain[i, root] = chain[i, root], chain[i, 0]
    for j in range(size):
        chain[0, j], chain[root, j] = chain[root, j], chain[0, j]
    for k in range(size - 1, 0, -1):
        leaving = 0.0
        for j in range(k):
            leaving += chain[k, j]
        chain[k, k] = leaving
        for i in range(k):
            chain[i, k] = share = chain[i, k] / max(leaving, RARE)
            if share > 0:
                for j in range(np.uint64(k)):  # With no negative index, the loop is vectorised.
                    chain[i, j] += share * chain[k, j]
    distribution[0] = 1.0
    for k in range(1, size):
        entering = 0.0
        for i in range(k):
            entering += distribution[i] * chain[i, k]
        distribution[k] = entering
        for i in range(k + 1):
            distribution[i] /= 1.0 + entering
    _swap_root(distribution, root)


@kernel
def _eliminate_each(chains: Floats, distributions: Floats) -> None:
    for row in range(len(chains)):
        _eliminate(chains[row], np.int64(0), distributions[row])


@kernel
def accumulate(factors: Floats, root: int, distribution: Floats, reward: Floats) -> None:
    """Replace a reward r (K,) by the h with (I − A) h = r − π·r, which is zero at the root.

    h_i is how much more than the average a chain collects in the long run if it starts in i.
    """
    size, average = len(reward), 0.0
    for i in range(size):
        average += distribution[i] * reward[i]
    for i in range(size):
        reward[i] -= average
    _swap_root(reward, root)
    for k in range(size - 1, 0, -1):
        for i in range(k):
            reward[i] += factors[i, k] * reward[k]
    reward[0] = 0.0
    for k in range(1, size):
        for j in range(k):
            reward[k] += factors[k, j] * reward[j]
        reward[k] /= max(factors[k, k], RARE)
    _swap_root(reward, root)


@kernel
def spread(factors: Floats, root: int, distribution: Floats, inflow: Floats) -> None:
    """Replace an inflow b (K,), which sums to zero, by the x with x (I − A) = b that does too."""
    size = len(inflow)
    _swap_root(inflow, root)
    for k in range(size - 1, 0, -1):
        inflow[k] /= max(factors[k, k], RARE)
        for j in range(k):
            inflow[j] += inflow[k] * factors[k, j]
    inflow[0], total = 0.0, 0.0
    for k in range(1, size):
        for i in range(k):
            inflow[k] += inflow[i] * factors[i, k]
        total += inflow[k]
    _swap_root(inflow, root)
    for k in range(size):
        inflow[k] -= total * distribution[k]

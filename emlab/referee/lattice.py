"""One model on one data set: the likelihood, the posteriors, Q, H and the EM update."""

from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from emlab.referee import recursions
from emlab.referee.families.base import log, proportions
from emlab.referee.logit import Logit
from emlab.referee.model import Model, read_model
from emlab.referee.sequences import Sequences


class Impossible(ValueError):
    """No path of the model can produce the data, so there is no posterior."""

    def __init__(self, row: int) -> None:
        super().__init__(row)
        self.row = row

    def __str__(self) -> str:
        return f"The model gives row {self.row} of the data probability zero."


class Lattice:
    """Each quantity is computed when first read. docs/method.md defines them."""

    def __init__(self, model: Model, data: Sequences) -> None:
        self.model, self.data = model, data
        self.log_b = model.emission.log_density(data.x)
        n_states = self.log_b.shape[1]
        self.log_start = _logs(model.start, data.z.get("start"))  # (1 or N, K)
        # A mixture's sequences make no move, so any matrix will do for it.
        transition = np.ones((n_states,) * 2) if model.transition is None else model.transition
        self.log_a = _logs(transition, data.z.get("transition"))  # (1 or N, K, K)
        if model.ends is not None:  # The end is one more factor of each last row's density.
            self.log_b = self.log_b.copy()
            self.log_b[data.lasts] += log(model.ends)
        if data.states is not None:
            known = data.states[:, None]
            allowed = (known < 0) | (known == np.arange(n_states))
            self.log_b = np.where(allowed, self.log_b, -np.inf)

    @cached_property
    def _peak(self) -> np.ndarray:
        """Each row's largest log-density, (N,), or 0 where no state can emit it."""
        peak = _row_maxima(self.log_b)
        return np.where(peak == -np.inf, 0.0, peak)

    @cached_property
    def _relative_b(self) -> np.ndarray:
        """log b less the row's largest, so that an outlier does not round the transitions away."""
        return np.ascontiguousarray(self.log_b - self._peak[:, None])

    @cached_property
    def _forward(self) -> tuple[np.ndarray, np.ndarray]:
        return recursions.forward(self.log_start, self.log_a, self._relative_b, self.data.bounds)

    @cached_property
    def log_likelihood(self) -> float:
        """log P(O) = Σ_t log c_t, over all sequences; -inf if one is impossible."""
        return expectation(self.data.row_weights, self._forward[1] + self._peak, negligible=0.0)

    def _require_possible(self) -> None:
        if (impossible := self._forward[1] == -np.inf).any():
            raise Impossible(int(impossible.argmax()))

    @property
    def filtered(self) -> np.ndarray:
        """P(i_t | o_1 … o_t), (N, K). It does not know where a sequence ends."""
        if self.model.ends is not None:
            return Lattice(replace(self.model, ends=None), self.data).filtered
        self._require_possible()
        return self.data.for_rows_given(np.exp(self._forward[0]))

    @cached_property
    def _log_beta(self) -> np.ndarray:
        self._require_possible()
        return recursions.backward(self.log_a, self._relative_b, self._forward[1], self.data.bounds)

    @cached_property
    def _log_past(self) -> np.ndarray:
        """The scaled α, corrected for the rounding that keeps Σ_i α_t(i) β_t(i) from being 1."""
        product = self._forward[0] + self._log_beta
        peak = _row_maxima(product)[:, None]
        return self._forward[0] - peak - np.log(_row_sums(np.exp(product - peak)))[:, None]

    @cached_property
    def _log_future(self) -> np.ndarray:
        """b_j(o_t) β_t(j) / c_t, the part of ξ_(t−1)(i, j) that lies ahead."""
        return self._relative_b - self._forward[1][:, None] + self._log_beta

    @cached_property
    def gamma(self) -> np.ndarray:
        """γ_t(i) = α_t(i) β_t(i), (N, K)."""
        return self.data.for_rows_given(self._gamma)

    @cached_property
    def _gamma(self) -> np.ndarray:
        return np.exp(self._log_past + self._log_beta)

    @cached_property
    def _weighted_gamma(self) -> np.ndarray:
        return self._gamma * self.data.row_weights[:, None]

    @cached_property
    def expected_starts(self) -> np.ndarray:
        """Σ γ_1 over the sequences, (K,)."""
        return self._weighted_gamma[self.data.firsts].sum(axis=0)

    @cached_property
    def _moves(self) -> np.ndarray:
        """Σξ for each matrix of `log_a`."""
        return recursions.count_transitions(
            self.log_a, self._log_past, self._log_future, self.data.bounds, self.data.weights
        )

    @cached_property
    def expected_transitions(self) -> np.ndarray:
        """Σ_t ξ_t(i, j), (K, K)."""
        return self._moves.sum(axis=0)

    def _first_logs(self) -> np.ndarray:
        """log π for each sequence that has rows."""
        return np.broadcast_to(self.log_start, self.log_b.shape)[self.data.firsts]

    def best_path(self) -> np.ndarray:
        """Viterbi's path, (N,)."""
        path = recursions.viterbi(self.log_start, self.log_a, self._relative_b, self.data.bounds)
        path = self.data.for_rows_given(path)
        if self.path_score(path) == -np.inf:
            self._require_possible()
        return path

    def path_score(self, path: np.ndarray) -> float:
        """log P(O, path), with every sequence counted once."""
        n_rows, n_states = len(self.data.is_kept), self.log_b.shape[1]
        if path.shape != (n_rows,) or not np.isin(path, range(n_states)).all():
            raise ValueError(f"the path should be {n_rows} states, numbered from 0")
        path, firsts = path.astype(np.int64)[self.data.is_kept], self.data.firsts
        rows = np.arange(len(path))
        moves = self.log_a[rows if len(self.log_a) > 1 else 0, np.roll(path, 1), path]
        moves[firsts] = self._first_logs()[np.arange(len(firsts)), path[firsts]]
        return float((moves + self.log_b[rows, path]).sum())

    def q(self, other: "Lattice") -> float:
        """Q(other, self): the other's log P(O, path), averaged over this posterior."""
        return (
            expectation(self._weighted_gamma[self.data.firsts], other._first_logs())
            + expectation(self._moves, other.log_a)
            + expectation(self._weighted_gamma, other.log_b)
        )

    def h(self, other: "Lattice") -> float:
        """H(other, self): the other's log P(path | O), averaged over this posterior.

        A posterior is a Markov chain. It starts from γ_1, and moves by ξ_t(i, j) / γ_t(i), which
        is a_ij future_(t+1)(j) / β_t(i). The last β of a sequence is 1, so it may stay in the sum.
        """
        gamma, firsts, log_beta = self._weighted_gamma, self.data.firsts, other._log_beta
        arriving = gamma.copy()
        arriving[firsts] = 0.0
        return (
            expectation(gamma[firsts], other._log_past[firsts] + log_beta[firsts])
            + expectation(self._moves, other.log_a)
            + expectation(arriving, other._log_future)
            # Where β is zero so is every move out of the state, which is counted above.
            - expectation(gamma, np.where(log_beta == -np.inf, 0.0, log_beta))
        )

    def updated(self) -> Model:
        """The M-step: π ∝ Σ γ_1, a_ij ∝ Σ ξ, and the emission fitted with γ as weights."""
        return self._updated

    @cached_property
    def _updated(self) -> Model:
        emission = self.model.emission.maximize(self.data.x, self._weighted_gamma)
        return replace(self.with_updated_chain(), emission=emission)

    def with_updated_chain(self) -> Model:
        """The M-step for all but the emission, whose term of Q is a separate one."""
        model, data = self.model, self.data
        start, transition, ends = model.start, model.transition, model.ends
        if isinstance(start, Logit):
            start = start.maximize(data.z["start"][data.firsts], self._weighted_gamma[data.firsts])
        else:
            start = proportions(self.expected_starts, start)
        if isinstance(transition, Logit):
            z = data.z["transition"]
            transition = transition.maximize(z[data.laters], self._moves[data.laters])
        elif ends is not None:
            counts = np.c_[self.expected_transitions, self._weighted_gamma[data.lasts].sum(axis=0)]
            rows = proportions(counts, np.c_[transition, ends])
            transition, ends = rows[:, :-1], rows[:, -1]
        elif transition is not None:
            transition = proportions(self.expected_transitions, transition)
        return Model(start, transition, model.emission, ends)


def _logs(block: np.ndarray | Logit, z: Any) -> np.ndarray:
    """The log-probabilities for each row, or once for all of them."""
    return np.ascontiguousarray(block.logs(z) if isinstance(block, Logit) else log(block)[None])


def lattice_of(
    model: Any,
    x: Any,
    lengths: Any = None,
    weights: Any = None,
    states: Any = None,
    covariates: Any = None,
) -> Lattice:
    """The lattice of an HMM or a mixture. `weights` and `states` are as in `em.run_em`."""
    parameters = read_model(model)
    return Lattice(parameters, Sequences.of(parameters, x, lengths, weights, states, covariates))


def expectation(weights: np.ndarray, logs: np.ndarray, negligible: float = 1e-15) -> float:
    """Σ weights × logs, with 0 log 0 = 0.

    A `negligible` weight counts as zero there, since an update may have rounded it away.
    """
    if (never := logs == -np.inf).any():
        logs = np.where(never & (weights <= negligible), 0.0, logs)
    return float((weights * logs).sum())


# NumPy reduces a short last axis slowly, so these two go column by column.
def _row_maxima(rows: np.ndarray) -> np.ndarray:
    return reduce(np.maximum, rows.T)


def _row_sums(rows: np.ndarray) -> np.ndarray:
    return reduce(np.add, rows.T)

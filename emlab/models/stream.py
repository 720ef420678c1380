"""Filtering a sequence as its rows arrive.

A stream keeps the logarithm of the filter, so a state that has become very unlikely is still there
when an outlier calls for it. Single rows and small batches take the plain route's steps. A large
batch takes the fast route, if that can vouch for every prediction.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from emlab.arguments import whole
from emlab.chain.logspace import correct, predict
from emlab.chain.passes import Filtered
from emlab.chain.plain import Chain, row_stretches
from emlab.chain.tables import FLOOR
from emlab.compute.arrays import Floats, Ints, log_or_never
from emlab.compute.jit import brief_kernel
from emlab.data import Data
from emlab.models.continuing import (
    AnyModel,
    last_rows,
    prepared_after,
    read_batch,
    refuse_ends,
    starting_from,
    with_any_start,
)
from emlab.models.densities import Densities
from emlab.models.forecast import Forecast
from emlab.models.prepared import ImpossibleDataError, Prepared
from emlab.models.rows import RowDensity, single_row
from emlab.models.steps import Steps, filter_steps

MAX_LAG = 10_000

_FAST_ROWS = 256  # Fewer do not repay the fast route's set-up.


class _Found(NamedTuple):
    """What a batch adds to a stream."""

    result: Floats  # (n, K), filtered or smoothed
    log_likelihood: float
    steps: Steps  # As many of its last as are remembered, or more.
    impossible: int | None = None  # The first step that no path can reach.


class Stream:
    """One sequence under a fixed model, in constant memory. `model.stream(lag)` makes one.

    A batch that raises an error leaves the stream as it was.
    """

    def __init__(self, model: AnyModel, lag: int = 0) -> None:
        refuse_ends(model)
        self._model, self._lag = model, whole("lag", lag, 0, MAX_LAG)
        self.log_likelihood = 0.0  # Of all rows so far.
        self.n_steps = 0
        # The log filters of the last lag + 1 steps, with step t at t modulo the length. The spare
        # place takes a row until it is known to be possible.
        size, length = model.n_states, self._lag + 2
        self._history = np.zeros((length, size))
        # Likewise the logs of the moves into those steps, if they depend on covariates.
        self._moves = np.zeros((length, size, size)) if model.dynamics.designs else None
        self._last_rows: Data | None = None
        self._bind()

    def _bind(self) -> None:
        """Set up what follows from the model, and is not pickled."""
        model = self._model
        self._n_features, self._row_shape = model.emission.n_features, (1, model.n_states)
        self._reads_inputs = bool(model.designs or model.emission.lags)
        if not model.dynamics.designs:
            log_start, log_transition = map(log_or_never, model.dynamics.as_markov())
            self._log_chain = np.vstack([log_transition.T, log_start]).copy(order="C")
        if not self._reads_inputs:
            self._row_density = RowDensity(model.emission)

    def __getstate__(self) -> dict[str, Any]:
        names = ("_model", "_lag", "log_likelihood", "n_steps", "_history", "_moves", "_last_rows")
        return {name: vars(self)[name] for name in names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # These are written in place, so a copy of a stream needs its own.
        self._history = self._history.copy()
        self._moves = None if self._moves is None else self._moves.copy()
        self._bind()

    def __repr__(self) -> str:
        facts = f"lag={self._lag}, n_steps={self.n_steps}, log_likelihood={self.log_likelihood:.6g}"
        return f"Stream({type(self._model).__name__}, {facts})"

    @property
    def model(self) -> AnyModel:
        """The model, which stays as it is."""
        return self._model

    @property
    def lag(self) -> int:
        """How many steps back `smooth` looks."""
        return self._lag

    def update(self, rows: Any) -> Any:
        """Take the next rows, and return P(state | the rows up to it) for each, (n, K).

        `rows` is what `model.filter` takes for one sequence, or a single row: a value, (D,), or a
        record with the model's columns.
        """
        if self._reads_inputs or (row := single_row(rows, self._n_features)) is None:
            return self._update_batch(rows, smoothed=False)
        density, out = self._row_density, np.empty(self._row_shape)
        try:
            density.fill(row)
            gain = _step(density.terms, self._log_chain, self._history, self.n_steps, out)
        except (ValueError, TypeError, OverflowError):
            gain = math.nan
        if not gain > -math.inf:  # A batch's errors say what is wrong.
            return self._update_batch(rows, smoothed=False)
        self.log_likelihood += gain
        self.n_steps += 1
        self._last_rows = None
        return out

    def smooth(self, rows: Any) -> Any:
        """`update`, but returning for each row t P(state at t − lag | the rows up to t), (n, K).

        It is NaN for the first `lag` steps of the stream, which have no such state.
        """
        return self._update_batch(rows, smoothed=True)

    @property
    def recent(self) -> Floats:
        """P(state | all rows so far) for the last lag + 1 steps, or as many as there are."""
        return self._remembered(self._lag + 1).smoothed()

    def forecast(self, steps: int, covariates: Any = None) -> Forecast:
        """The distribution of the next `steps` states and observations, as `model.forecast`'s."""
        model, seen = self._model, self._last_rows
        filters, log_moves = self._remembered(2)
        if not self._reads_inputs or seen is None:
            # A missing row stands for all that were seen, and the chain starts from their filter.
            if self.n_steps and model.is_chain:
                model = starting_from(model, np.exp(filters[-1]))
            nothing = np.full((min(self.n_steps, 1), self._n_features), np.nan)
            return model.forecast(nothing, steps, covariates=covariates)
        # The last row is an input of what follows. So the chain starts from its prediction.
        if self.n_steps > 1 and model.is_chain:
            into_last = log_moves if log_moves.ndim == 2 else log_moves[-1]
            model = starting_from(model, np.exp(filters[0]) @ np.exp(into_last))
        filled = model.prepare(seen).data
        filled = filled if filled.whole is None else filled.whole
        rows = np.arange(len(filled))[-model.emission.lags - 1 :]
        seen = filled.take(rows).evolve(step="row", absent=None)
        return model.forecast(seen, steps, covariates=covariates)

    def _remembered(self, count: int) -> Steps:
        """Up to so many of the last steps."""
        places = np.arange(max(self.n_steps - count, 0), self.n_steps) % (self._lag + 2)
        moves = self._log_chain[:-1].T if self._moves is None else self._moves[places]
        return Steps(self._history[places], moves)

    def _remember(self, steps: Steps, n_new: int) -> None:
        """Count so many more steps, of which these are the last."""
        self.n_steps += n_new
        count = min(len(steps.log_filtered), self._lag + 2)
        places = np.arange(self.n_steps - count, self.n_steps) % (self._lag + 2)
        self._history[places] = steps.log_filtered[-count:]
        if self._moves is not None:
            self._moves[places] = steps.log_moves[-count:]

    def _update_batch(self, rows: Any, smoothed: bool) -> Any:
        model = self._model
        batch, lags = read_batch(model, rows), model.emission.lags
        is_sequence = bool(model.is_chain or lags)
        if batch.weights is not None or (is_sequence and batch.n_sequences > 1):
            raise ValueError(
                "a stream follows one sequence, with no weights; give each sequence its own stream"
            )
        if not len(batch):
            return batch.present(np.empty((0, model.n_states)))
        if self.n_steps and model.dynamics.designs:
            model = with_any_start(model)
        before = self._last_rows if is_sequence else None
        both, prepared, first = prepared_after(model, before, batch)
        is_given = np.ones(len(prepared), bool) if (gaps := prepared.data.absent) is None else ~gaps
        only_lags = prepared.data.whole is not None and len(prepared.data.whole) <= lags
        if first:
            prepared, is_given = prepared.take(np.arange(first, len(prepared))), is_given[first:]

        found = None if smoothed else self._fast(model, prepared)
        found = found or self._plain(model, prepared, smoothed)
        n_leading = len(batch) - int(is_given.sum())  # Rows that only supply the first lags.
        if found.impossible is not None:
            row_given = n_leading + int(is_given[: found.impossible].sum())
            raise Prepared.of(batch, model.emission, model.is_chain).impossible(row_given)
        result = found.result
        if not only_lags:
            self._remember(found.steps, len(prepared))
            self.log_likelihood += found.log_likelihood
        is_timed = batch.times is not None or batch.index is not None
        self._last_rows = last_rows(both, lags) if is_timed or self._reads_inputs else None
        if n_leading or gaps is not None:
            result = np.vstack([result[:1].repeat(n_leading, axis=0), result[is_given]])
        return batch.present(result)

    def _log_moves(self, chain: Chain, rows: Ints) -> Floats:
        return self._log_chain[:-1].T if self._moves is None else chain.log_transition(rows)

    def _plain(self, model: AnyModel, prepared: Prepared, smoothed: bool) -> _Found:
        """The batch in log space. Where the moves vary, only a stretch of them exists at a time."""
        chain, log_density = model.chain(prepared), prepared.log_density(model.emission)
        lag, result, log_likelihood = self._lag, np.empty(log_density.shape), 0.0
        steps = self._remembered(lag + 1 if smoothed else 1)
        n_rows, n_states, is_fixed = len(prepared), model.n_states, self._moves is None
        for rows in [np.arange(n_rows)] if is_fixed else row_stretches(n_rows, n_states):
            is_start = not len(steps.log_filtered)
            before = chain.log_start(rows[:1])[0] if is_start else steps.log_filtered[-1]
            log_moves = self._log_moves(chain, rows)
            new, gains = filter_steps(before, is_start, log_moves, log_density[rows])
            if gains.min() == -np.inf:
                return _Found(result, -np.inf, steps, int(rows[gains.argmin()]))
            steps = steps.last(lag + 1).followed_by(new)
            if smoothed:
                result[rows] = steps.last(lag + len(rows)).lagged(lag)[-len(rows) :]
            else:
                result[rows] = np.exp(new.log_filtered)
            log_likelihood += float(gains.sum())
        return _Found(result, log_likelihood, steps)

    def _fast(self, model: AnyModel, prepared: Prepared) -> _Found | None:
        """The batch on the fast route; None if it is too short, or needs log space."""
        n_rows, n_last = len(prepared), self._lag + 2
        if n_rows < _FAST_ROWS + n_last:
            return None
        filtered = np.empty((n_rows, model.n_states))
        if model.is_chain:
            if self.n_steps:
                first_move = model.chain(prepared).transition(np.array([0]))[0]
                latest = np.exp(self._remembered(1).log_filtered[0])
                model = starting_from(model, latest @ first_move)
            passes = model.dynamics.passes(prepared.inputs)
            out = Filtered(filtered, np.empty((n_rows, 1)))
            densities = Densities(prepared, model.emission)
            log_likelihood, is_exact = passes.forward(densities, FLOOR, out)
            if not is_exact:
                return None
        else:
            try:
                log_likelihood, filtered = model.scored_posterior(prepared)
            except ImpossibleDataError:
                return None
        # A filter's least entries may be floors, but the predictions made from them are exact. So
        # the steps that are remembered are done again in logs, from the filter before them.
        rows = np.arange(n_rows - n_last, n_rows)
        log_moves = self._log_moves(model.chain(prepared), rows)
        log_density = prepared.take(rows).log_density(model.emission)
        steps, _ = filter_steps(log_or_never(filtered[-n_last - 1]), False, log_moves, log_density)
        return _Found(filtered, log_likelihood, steps)


@brief_kernel
def _step(terms: Floats, log_chain: Floats, history: Floats, step: int, out: Floats) -> float:
    """Enter a row in the history, fill out (1, K) with its filter, and return log P(row | past).

    `terms` are a `RowDensity`'s. `log_chain` has the moves into each state, and then the start.
    """
    n_states, length = terms.shape[1], len(history)
    alpha, log_b = history[step % length], out[0]  # The filter replaces the densities in `out`.
    peak = -math.inf
    for k in range(n_states):
        log_b[k] = 0.0
        for part in range(len(terms)):
            log_b[k] += terms[part, k, 0]
        peak = max(peak, log_b[k])
    for k in range(n_states):
        log_b[k] -= peak  # Or an outlier's density would swamp the digits of the prediction.
        alpha[k] = log_chain[n_states, k]
    if step > 0:
        predict(history[(step - 1) % length], log_chain, alpha)
    gain = correct(alpha, log_b) + peak
    for k in range(n_states):
        out[0, k] = math.exp(alpha[k])
    return gain

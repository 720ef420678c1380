"""Stepwise EM with averaging, on prepared rows.

Two sums of statistics are kept. The *recent* one forgets over a window of rows, and its M-step
gives the working model, under which the next E-step is taken. The window grows as the root of the
rows seen, which makes the step size fall as n^(−1/2). That is quick but noisy. The *overall* sum
counts all rows alike, apart from the earliest, and its M-step gives the estimate.

The working model may settle late, as when it leaves a saddle point, and the statistics from before
would then spoil the estimate. So the overall sum is kept in *eras*, and the older ones are left out
while that clearly explains a sample of all the rows better.
"""

import math
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, Self

import numpy as np

from emlab.compute.arrays import Floats
from emlab.data import Data
from emlab.driver.problem import Point
from emlab.dynamics.covariates import LogitCounts
from emlab.family import Emission
from emlab.models import Model, Prepared
from emlab.models.continuing import has_ends, starting_from, with_first_row_hidden
from emlab.models.inference import Expectations
from emlab.online.caution import damped, kept_open
from emlab.online.witnesses import Jury, Witnesses
from emlab.parameters.context import Context
from emlab.parameters.statistics import add_up

_WINDOW = 3.0  # Times the root of the number of rows; more for a model with many parameters.
_LEAST_WINDOW, _ROWS_A_PARAMETER = 128, 8
_STEPS_A_WINDOW = 2
# Before so many rows, plus so many least windows, the working model is poor. Those count for less.
_BURN_IN_ROWS, _BURN_IN_WINDOWS = 4500, 4
_ANCHOR = 0.15  # The overall sum's weight beside the recent one. It holds states that are away.
_ERAS, _ERA_GROWTH = 8, 1.4  # An era ends when the rows seen have grown by this factor.
_REVIEW_GROWTH = 1.2  # Likewise, for choosing the eras that count.
_OPEN_ROWS = 1000  # Beyond so many rows, the estimate keeps ever less room for the unseen.


@dataclass(frozen=True)
class Sum:
    """Statistics, and how many rows' worth they are."""

    expected: Any = None
    rows: float = 0.0

    def __add__(self, other: "Sum") -> "Sum":
        if self.expected is None or other.expected is None:
            return other if self.expected is None else self
        return Sum(self.expected + other.expected, self.rows + other.rows)

    def __mul__(self, factor: float) -> "Sum":
        return self if self.expected is None else Sum(self.expected * factor, self.rows * factor)

    def worth(self, rows: float) -> "Sum":
        """Scaled to so many rows."""
        return self * (rows / self.rows) if self.rows else self


@dataclass(frozen=True, eq=False)
class Stepwise:
    """All that has been learnt. It is a value, so a batch that fails midway changes nothing."""

    initial: Model
    working: Model
    least_window: int
    memory: int | None  # If given, the window grows no further, and nothing older counts.
    context: Context
    recent: Sum = Sum()
    eras: tuple[Sum, ...] = (Sum(),)  # The newest first.
    n_left_out: int = 0  # Of the oldest eras.
    is_reviewed: bool = True  # Not if there are rows that no witness speaks for.
    starts_cold: bool = True  # Not if it goes on from a fit, which needs no burn-in.
    era_began: int = 0  # At this number of rows,
    reviewed: int = 0  # and `n_left_out` was chosen at this.
    witnesses: Witnesses = field(default_factory=Witnesses)
    n_rows: int = 0
    unused_rows: int = 0  # Since the last M-step.
    filtered: Floats | None = None  # (K,): at the last row, for a sequence that goes on

    @classmethod
    def of(cls, model: Model, memory: int | None, context: Context) -> Self:
        size = sum(block.size for block in model.parameters().values())
        # Only whole sequences could be witnesses for a model with ends.
        is_reviewed = not memory and not has_ends(model)
        return cls(
            model,
            model,
            max(_LEAST_WINDOW, _ROWS_A_PARAMETER * size),
            memory,
            context,
            is_reviewed=is_reviewed,
        )

    @property
    def window(self) -> float:
        """About how many rows the recent sum holds."""
        rows = _WINDOW * math.sqrt(self.n_rows * self.least_window / _LEAST_WINDOW)
        return min(max(self.least_window, rows), self.memory or math.inf)

    @property
    def _burn_in(self) -> float:
        return _BURN_IN_ROWS + _BURN_IN_WINDOWS * self.least_window

    @property
    def overall(self) -> Sum:
        """The eras that count. Like any sum here, it has the centres of its newest part."""
        return add_up(self.eras[: len(self.eras) - self.n_left_out])

    @property
    def step_rows(self) -> int:
        """How many rows an M-step waits for."""
        return math.ceil(self.window / _STEPS_A_WINDOW)

    def after(self, data: Prepared, begin: int) -> Self:
        """Having learnt from the rows from `begin` on, in pieces that suit the window.

        If `begin` is inside a sequence, the row before it is the last that was learnt from.
        """
        state, offsets = self, data.offsets
        while begin < len(data):
            size = state.step_rows - state.unused_rows
            end = min(begin + max(size, 1), len(data))
            # A sequence is cut only if its end is far, since its future is lost to the E-step.
            bound = int(offsets[offsets.searchsorted(end)])
            if bound <= end + state.step_rows or has_ends(self.initial):
                end = bound
            state, begin = state._after_piece(data, begin, end)._reviewed_if_due(), end
        return state

    def inheriting(self, expected: Expectations) -> Self:
        """As if the rows behind these statistics had been learnt from."""
        total = Sum(expected, float(expected.dynamics.visits.sum()))
        state = replace(self, eras=(total,), n_rows=round(total.rows), is_reviewed=False)
        return replace(state, recent=total.worth(state.window), starts_cold=False)

    def witnessing(self, batch: Data, continues: bool) -> Self:
        """With this batch's share of the witnesses. It comes before the batch is learnt from."""
        witnesses = self.witnesses.with_rows(batch, continues, self.initial.emission)
        context = self.context
        if witnesses.stretches is not self.witnesses.stretches:
            context = replace(context, scale=witnesses.scale)
        return replace(self, witnesses=witnesses, context=context)

    def _reviewed_if_due(self) -> Self:
        """With the eras that count chosen anew, and perhaps a new era or a better optimum."""
        if not self.is_reviewed or self.n_rows < max(self._burn_in, _REVIEW_GROWTH * self.reviewed):
            return self
        jury, sums = Jury(self.witnesses, self.working, self.context), list(accumulate(self.eras))
        models = [self._estimate_from(total) for total in reversed(sums)]
        n_left_out = jury.best_of(models)
        state, eras = replace(self, n_left_out=n_left_out, reviewed=self.n_rows), self.eras
        if self.n_rows < _ERA_GROWTH * self.era_began:
            return state
        if better := jury.better_than(models[n_left_out], self.initial, self.n_rows):
            return state._restarted(better)
        if len(eras) == _ERAS:
            eras, n_left_out = (*eras[:-2], eras[-2] + eras[-1]), n_left_out - (n_left_out > 1)
        return replace(state, eras=(Sum(), *eras), n_left_out=n_left_out, era_began=self.n_rows)

    def _restarted(self, point: Point) -> Self:
        """From a fit to the witnesses, whose statistics then stand for all the rows so far."""
        model, rows = point.model, point.statistics.dynamics.visits.sum()
        total, filtered = Sum(point.statistics, rows), self.filtered
        if model.is_chain:
            total = Sum(self._without_start(point.statistics), rows)
            filtered = model.dynamics.start + 1e-300
            dynamics = self.initial.dynamics.evolve(transition=model.dynamics.transition)
            model = model.evolve(dynamics=dynamics)
        return replace(
            self,
            working=kept_open(model, self.initial, self.context, 1.0),
            recent=total.worth(self.window),
            eras=(Sum(), total.worth(self.n_rows - self._burn_in / 2)),
            n_left_out=0,
            era_began=self.n_rows,
            filtered=filtered,
        )

    def _without_start(self, expected: Expectations) -> Expectations:
        """For rows that do not begin a sequence, and were given a start that is not the model's."""
        found, counts = expected.dynamics, self.recent.expected.dynamics * 0.0
        counts.transitions = found.transitions
        if isinstance(found, LogitCounts):
            counts.logits = counts.logits | found.logits
        return replace(expected, dynamics=counts)

    def _after_piece(self, data: Prepared, begin: int, end: int) -> Self:
        parts, offsets = self._parts(data, begin, end), data.offsets

        def expect(about: Emission | None = None) -> Sum:
            found = [model.expect(rows, about) for model, rows in parts]
            if parts[0][0] is not self.working:
                found[0] = self._without_start(found[0])
            return Sum(add_up(found), end - begin)

        new, n_rows = expect(), self.n_rows + end - begin
        older = self.recent * max(1 - new.rows / self.window, 0.0)
        weight = 1 / (1 + (self._burn_in / n_rows) ** 2) if self.starts_cold else 1.0
        state = replace(
            self,
            recent=new + older,
            eras=self.eras if self.memory else (new * weight + self.eras[0], *self.eras[1:]),
            n_rows=n_rows,
            unused_rows=self.unused_rows + end - begin,
        )
        if self.working.is_chain and (end == len(data) or offsets[offsets.searchsorted(end)] > end):
            model, rows = parts[-1]
            # A state whose probability underflows must stay within reach.
            state = replace(state, filtered=np.maximum(model.filtered(rows)[-1], 1e-300))
        if state.unused_rows < self.step_rows:
            return state

        older += self.overall.worth(_ANCHOR * self.window)
        both = new + older

        def retake(emission: Emission) -> Any:
            return (expect(emission) + older).worth(n_rows).expected.emission

        working = state._maximized(both, retake, share=1.0)
        return replace(state, working=working, unused_rows=0)

    def _parts(self, data: Prepared, begin: int, end: int) -> list[tuple[Model, Prepared]]:
        """The rest of a sequence that goes on, and the new sequences, each with its model."""
        parts = []
        if (bound := min(int(data.offsets[data.offsets.searchsorted(begin)]), end)) > begin:
            assert self.filtered is not None
            rows = with_first_row_hidden(data.take(np.arange(begin - 1, bound)))
            parts.append((starting_from(self.working, self.filtered), rows))
        if bound < end:
            parts.append((self.working, data.take(np.arange(bound, end))))
        return parts

    def _maximized(self, total: Sum, retake: Any, share: float) -> Model:
        """The cautious M-step. A prior is weighed against all rows, however few the sum holds."""
        working, context, expected = self.working, self.context, total.worth(self.n_rows).expected
        if retake is None:
            emission = working.emission.maximize(expected.emission, context)
            emission = context.keeping_frozen(working.emission, emission)
        else:
            emission = working.emission.update(expected.emission, context, retake)
        model = working.evolve(
            dynamics=working.dynamics.maximize(expected.dynamics, context),
            emission=damped(working.emission, emission, total.expected.dynamics.visits),
        )
        return kept_open(model, self.initial, context, share)

    def _estimate_from(self, total: Sum) -> Model:
        rows = min(self.n_rows, self.memory or self.n_rows)
        return self._maximized(total.worth(rows), None, share=min(_OPEN_ROWS / rows, 1.0))

    def estimate(self) -> Model:
        """The best guess at the batch fit of all rows so far, with a start for new sequences."""
        total = self.recent if self.memory else self.overall.worth(self.n_rows)
        model, counts = self._estimate_from(total), total.expected.dynamics
        dynamics = model.dynamics.for_new_data(counts, self.context, self.initial.dynamics)
        return model.evolve(dynamics=dynamics)

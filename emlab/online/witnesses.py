"""A fixed number of short stretches of the rows, spread evenly over all that have been seen.

They give the floors their scale, judge between estimates, and show if the learner is stuck.
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from emlab.compute.arrays import Array, Floats
from emlab.data import Data
from emlab.data.scale import Scale
from emlab.driver.problem import ModelProblem, Point
from emlab.driver.run import Run
from emlab.family import Emission
from emlab.models import Model, Prepared
from emlab.models.continuing import stacked, starting_from, with_any_start
from emlab.models.perturbing import perturbed
from emlab.models.scores import scores_by_sequence
from emlab.parameters.context import Context

# Fewer rows would not show the last thousandths of a nat that stepwise EM is slow to gain.
_COUNT, _ROWS = 192, 96
_GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples, modulo one, spread evenly.
_DOUBT = 2.0  # Standard errors by which an estimate must lead another.
_UPDATES, _TOL = 150, 0.01  # For a fit to the witnesses.


class _Stretch(NamedTuple):
    rows: Data  # As they were given.
    values: Array  # Encoded.


@dataclass(frozen=True, eq=False)
class Witnesses:
    """Stretch i begins at row i × _ROWS. Those with the least i × _GOLDEN modulo one are kept."""

    stretches: dict[int, _Stretch] = field(default_factory=dict)
    n_offered: int = 0

    def with_rows(self, batch: Data, continues: bool, emission: Emission) -> Self:
        """With this batch's rows of the stretches that are kept."""
        before, after = self.n_offered, self.n_offered + len(batch)
        new = np.arange(-(-before // _ROWS), -(-after // _ROWS))
        numbers = np.append(np.fromiter(self.stretches, np.int64), new)
        kept = np.sort(numbers[np.argsort((numbers + 1) * _GOLDEN % 1)[:_COUNT]]).tolist()
        if kept[-1] < before // _ROWS:
            return replace(self, n_offered=after)

        def stretch(number: int) -> _Stretch:
            first, earlier = number * _ROWS - before, self.stretches.get(number)
            if earlier is not None and first + _ROWS <= 0:
                return earlier
            rows = batch.take(np.arange(max(first, 0), min(first + _ROWS, len(batch))))
            rows = rows.evolve(index=None, times=None, step=None, weights=None, states=None)
            if earlier is not None:  # It began in the batch before.
                rows = stacked([earlier.rows, rows])
                if continues:
                    rows.offsets = np.delete(rows.offsets, earlier.rows.n_sequences)
            return _Stretch(rows, emission.encode(rows.values).values)

        return replace(self, stretches={n: stretch(n) for n in kept}, n_offered=after)

    @property
    def scale(self) -> Scale:
        return Scale(np.vstack([stretch.values for stretch in self.stretches.values()]))


class Jury:
    """The witnesses, prepared for models of one shape."""

    def __init__(self, witnesses: Witnesses, shape: Model, context: Context) -> None:
        rows = stacked([stretch.rows for stretch in witnesses.stretches.values()])
        self.data: Prepared = with_any_start(shape).prepare(rows, keep=True)
        frozen = context.frozen | {"start"}
        self.problem = ModelProblem(self.data, replace(context, frozen=frozen))

    def _start_for(self, model: Model) -> Floats:
        """Stretches begin anywhere in a sequence, so a chain needs a start (K,) that suits them."""
        starts = with_any_start(model).expect(self.data).dynamics.starts
        return starts / starts.sum()

    def _started(self, model: Model) -> Model:
        return starting_from(model, self._start_for(model)) if model.is_chain else model

    def best_of(self, models: list[Model]) -> int:
        """The number of the model that is clearly better than the first; else 0.

        They go from one extreme to the other, so a start between those two's suits them all.
        """
        if len(models) == 1:
            return 0
        if models[0].is_chain:
            start = (self._start_for(models[0]) + self._start_for(models[-1])) / 2
            models = [starting_from(model, start) for model in models]
        return int(np.argmax(self._sure_gains(models)))

    def _sure_gains(self, models: list[Model]) -> Floats:
        """How far each model's log-likelihood surely exceeds the first's."""
        # Neighbouring rows are alike, even for a mixture, so the error comes from whole stretches.
        data = self.data
        if not data.has_neighbours:  # Each row then has a score of its own.
            data = data.take(np.arange(len(data)))
        groups = data.offsets[:-1] // _ROWS
        scores = np.array([np.bincount(groups, scores_by_sequence(m, data)) for m in models])
        gains = scores - scores[0]
        return gains.sum(axis=1) - _DOUBT * gains.std(axis=1) * math.sqrt(gains.shape[1])

    def _shaken(self, estimate: Model, initial: Model, seed: int) -> Model:
        """The estimate's states, each moved at random, in the initial chain.

        From a poor start, chance decides which optimum EM reaches. This gives it another chance.
        """
        context, model = self.problem.context, estimate.evolve(dynamics=initial.dynamics)
        spared = {*context.frozen, *context.held, *initial.dynamics.parameters()}
        return perturbed(model, np.random.default_rng(seed), 1.0, spared)

    def better_than(self, estimate: Model, initial: Model, seed: int) -> Point | None:
        """The best end of batch EM from three starts, if it gains more than overfitting would."""
        models = estimate, initial, self._shaken(estimate, initial, seed)
        starts = [self._started(model) for model in models]
        size = sum(block.size for block in estimate.parameters().values())
        best, lead = None, self.problem.e_step(starts[0]).objective + 0.75 * size + 3
        for start in starts:
            point = Run(self.problem, start, accelerate=True).advance(_UPDATES, _TOL).point
            floored = point.model.emission.floored(point.statistics.emission, self.problem.context)
            if (
                point.objective > lead
                and not floored.any()
                and self._sure_gains([starts[0], point.model])[1] > 0
            ):
                best, lead = point, point.objective + 1
        return best
